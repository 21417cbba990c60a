"""Check the public registries' envs and train each for two tiny batches; print a Markdown table.

python benchmarks/compatibility.py [WORD...]    only the families and ids that hold one of the words
"""

from __future__ import annotations

import contextlib
import importlib.util
import io
import os
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator

import gymnasium
import pettingzoo

import runner
from runner.core.findings import Fault, Finding

LARGE_IMAGE = 50_000  # numbers in an observation; such envs are only checked
TINY = [
    "resources=debug",
    "resources.envs_per_worker=2",
    "check.steps=20",
    "train.batch_size=32",
    "train.total_steps=64",
    "policy.epochs=1",
    "policy.minibatches=2",
    "eval.episodes=2",
    "eval.max_steps=20",
]
# lbforaging registers one class under 1,920 ids. These hold each option's extremes.
FORAGING = ["5x5-2p-1f", "8x8-2p-2f-coop", "2s-10x10-3p-3f", "2s-19x19-9p-4f-coop"]
RLCARD = "env._target_=rlcard.make"
CARD_GAMES = ["blackjack", "leduc-holdem", "limit-holdem", "no-limit-holdem", "uno", "gin-rummy"]
OPENSPIEL = ["kuhn_poker", "tic_tac_toe", "backgammon", "goofspiel", "markov_soccer", "matrix_rps"]
JAXMARL = [
    "MPE_simple_spread_v3",
    "MPE_simple_tag_v3",
    "HeuristicEnemySMAX",
    "hanabi",
    "overcooked",
]
# Tried in turn, for as long as `check` refuses the plan for its size.
SMALLER = [[], ["model=cnn", "mapping=shared", "train.batch_size=256"]]


def envs() -> Iterator[tuple[str, list[str]]]:
    """Each env's family, and the overrides that choose it."""
    importlib.import_module("mpe2")
    for name in pettingzoo.aec_registry:
        if (family := name.partition("/")[0]) != "atari":
            yield family, ["env=pettingzoo", f"env.id={name}"]
    for name in FORAGING:
        yield "lbforaging", ["env=gymnasium", f"env.id=lbforaging:Foraging-{name}-v3"]
    for name, spec in gymnasium.registry.items():
        for family in ("classic_control", "toy_text"):
            if f"gymnasium.envs.{family}." in str(spec.entry_point):
                yield family, ["env=gymnasium", f"env.id={name}"]
    yield from other_conventions()


def other_conventions() -> Iterator[tuple[str, list[str]]]:
    """A few envs of each further convention, if its package is installed."""
    families = {
        "rlcard": [["env=custom", f"+env.env_id={name}", RLCARD] for name in CARD_GAMES],
        "pyspiel": [["env=openspiel", f"env.id={name}"] for name in OPENSPIEL],
        "jaxmarl": [["env=jaxmarl", f"env.id={name}"] for name in JAXMARL],
    }
    for package, members in families.items():
        if importlib.util.find_spec(package):
            yield from ((package, chosen) for chosen in members)
    vector = ["env=custom", "+env.id=CartPole-v1", "env._target_=gymnasium.make_vec"]
    yield "VectorEnv", vector
    for mode in ("NextStep", "SameStep", "Disabled"):
        options = ["+env.vectorization_mode=sync", f"+env.vector_kwargs.autoreset_mode={mode}"]
        yield "VectorEnv", [*vector, *options]


def attempt(chosen: list[str]) -> tuple[str, list[Finding]]:
    """How far the env got, and what was said on the way."""
    said: list[Finding] = []
    for smaller in SMALLER:
        try:
            plan = runner.check(None, [*chosen, *smaller])
            break
        except Fault as refusal:
            said += refusal.findings
            if {finding.code for finding in refusal.findings} != {"too-large"}:
                return "refused", said
    else:
        return "refused", said
    said += [finding for finding in plan.findings if finding.level != "note"]
    sizes = [sum(leaf.size for _, leaf in role.observation.leaves()) for role in plan.env.roles]
    if max(sizes) > LARGE_IMAGE:
        return " ".join(["checked", *smaller]), said
    with tempfile.TemporaryDirectory() as folder:
        try:
            run = runner.train(None, [*chosen, *TINY, f"hydra.run.dir={folder}"])
        except Fault as refusal:
            return "failed in training", [*said, *refusal.findings]
    return f"trained {len(run.history)} batches", said


def main(words: list[str]) -> None:
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    warnings.simplefilter("ignore")
    counts, details = Counter[tuple[str, str]](), []
    print("| Env | Result | Findings |\n| --- | --- | --- |")
    for family, chosen in list(envs()):
        name = chosen[1].partition("=")[2]
        if words and not any(word in f"{family} {name}" for word in words):
            continue
        with contextlib.redirect_stdout(io.StringIO()):
            result, said = attempt(chosen)
        counts[family, result] += 1
        details += [f"{name}\n{finding}" for finding in said]
        codes = ", ".join(dict.fromkeys(f"{f.level}[{f.code}]" for f in said))
        print(f"| {name} | {result} | {codes} |", flush=True)
    for (family, result), count in counts.items():
        print(f"{family}: {count} {result}")
    print("", *details, sep="\n\n")


if __name__ == "__main__":
    main(sys.argv[1:])
