"""Graph networks on `env=routing`: how they carry over to larger maps, and what size costs.

    python benchmarks/graphs.py carry      trains on 20 towns, and evaluates on 60
    python benchmarks/graphs.py scale      a forward and backward pass, by the size of the graphs

The flat MLP gets the same maps as a table and a matrix, padded to 60 towns.
"""

import contextlib
import io
import sys
import tempfile
import time
import timeit

import numpy as np
import torch

import runner
from runner.core.batch import Inputs
from runner.core.findings import ignore
from runner.envs.routing import Routing
from runner.models.stack import Tensors
from runner.models.starting import start_policies

ONE_THREAD = ["env=routing", "resources.workers=0", "resources.threads=1"]
MODELS = {
    "graph": ["train.total_steps=20000", "eval.baseline=runner.envs.routing.heuristic"],
    "flat": ["train.total_steps=100000", "env.pad=60", "adapter.pick=null"],
}
LARGER, ROWS = ["+eval.env.towns=60", "eval.episodes=300", "eval.greedy=true"], 64


def carry():
    for name, own in MODELS.items():
        for seed in range(3):
            with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
                start, place = time.perf_counter(), f"hydra.run.dir={folder}"
                overrides = [*ONE_THREAD, *own, *LARGER, f"seed={seed}", place]
                found = runner.train(overrides=overrides).metrics
            print(
                f"{name}, seed {seed}: {found['eval/episode/return']:.2f}",
                f"rule {found.get('baseline/script/agent', np.nan):.2f}",
                f"best {-found['eval/env/unavoidable']:.2f}",
                f"arrived {found['eval/env/arrived']:.2f}",
                f"{time.perf_counter() - start:.0f} s",
                sep=", ",
                flush=True,
            )


def cost(stack, reader, towns):
    """The edges of a graph, the seconds of a pass, and the bytes that it keeps for its way back."""
    seen = [Routing(towns).reset(seed=seed)[0] for seed in range(ROWS)]
    encoded = reader.pack([reader.take_one(each, ignore) for each in seen], ROWS, ignore)
    inputs = Inputs(*encoded, np.ones((ROWS, 1), bool), np.zeros((ROWS, 0)), np.zeros(ROWS, int))
    columns, kept = [x if x is None else x[None] for x in stack.columns(inputs)], {}

    def both_ways():
        distribution, _ = stack.distribution(Tensors.of(columns), torch.zeros(0))
        stack.weights.gradient(distribution.entropy().sum())

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        both_ways()
    edges = np.mean([len(each["roads"].edge_links) for each in seen])
    return edges, min(timeit.repeat(both_ways, number=1, repeat=7)), sum(kept.values())


def scale():
    torch.set_num_threads(1)
    with contextlib.redirect_stdout(io.StringIO()):
        policies, _ = start_policies(runner.check(overrides=ONE_THREAD))
    for towns in (20, 60, 200):
        edges, seconds, size = cost(policies.stacks[0], policies.codecs.observation[0], towns)
        print(f"{towns} nodes, {edges:.0f} edges: {seconds * 1e3:.1f} ms, {size / 1e6:.1f} MB")


if __name__ == "__main__":
    {"carry": carry, "scale": scale}[sys.argv[1]]()
