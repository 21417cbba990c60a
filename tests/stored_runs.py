"""The runs in fixtures/: how they were written, and what is compared when they are opened.

To write the fixtures of a release, run this file with that release first on the import path:

    PYTHONPATH=RELEASE:tests python tests/stored_runs.py tests/fixtures/format_N

N chooses the table of runs below.
Fixtures that exist are never written again: they stand for what users have on their disks.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import torch

import runner
from runner.envs.job_queue import JobQueue
from runner.wrappers import pad_and_mask

SMALL = [
    *("resources.workers=0", "resources.envs_per_worker=2", "resources.threads=1"),
    *("train.batch_size=62", "train.total_steps=124", "checkpoint.best=null", "check.steps=40"),
    *("model.hidden=[4]", "model.memory=2", "eval.episodes=4"),
]
HARBOUR = ["env=custom", "env._target_=stored_runs.Harbour"]
ADAM = "policy.lr=0.02"
FIRST_RUNS = {
    "workers": [*HARBOUR, "resources.workers=2", "+metrics.waiting.reduce=sum"],
    "memory": [*HARBOUR, "model=lstm", "+policies.tug.model.kind=gru"],
    "central_critic": [*HARBOUR, "policy=mappo", "+schedules.fee=[[0,0.0],[200,1.0]]"],
    "self_play": [*HARBOUR, "mapping=self_play", "mapping.every=62", "mapping.versions=4"],
    "convolution": [*HARBOUR, "model=cnn", "model.channels=[2]", "mapping=shared"],
    "users_model": [
        *(*HARBOUR, "mapping=shared", "model._target_=stored_runs.Network", "+env.discrete=true"),
        "model.distribution={_target_:stored_runs.Softmax}",
    ],
    "batched": ["env=auction", "env.bidders=2", "env.units=1", "env.rounds=7"],
    "padded": ["env=job_queue", "env.jobs=7", "checkpoint.best=episode/return"],
    "export": [*HARBOUR, "mapping=shared", "checkpoint.best=episode/return"],
}
RUNS = {
    "format_1": {name: [ADAM, *overrides] for name, overrides in FIRST_RUNS.items()},
    "format_2": {
        "soap": [
            *HARBOUR,
            "+env.discrete=true",
            "mapping=shared",
            "checkpoint.best=episode/return",
        ],
        "adam": [*HARBOUR, "mapping=shared", ADAM],
        "memory": [*HARBOUR, "mapping=shared", "model=gru"],
        "lists": ["env=job_list", "env.jobs=7"],
        "self_play": FIRST_RUNS["self_play"],
        "nash": [*HARBOUR, "mapping=shared", "policy=nash"],
        "constraint": [*HARBOUR, "mapping=shared", "+constraints.waiting.at_most=3"],
        "warm_start": [
            *(*HARBOUR, "mapping=shared", "+env.discrete=true"),
            *("policy.imitate=stored_runs.free_berth", "policy.imitate_steps=62"),
        ],
        "batched": FIRST_RUNS["batched"],
        "export": FIRST_RUNS["export"],
    },
}
LONGER = ["train.total_steps=248"]


class Harbour:
    """Two ships see a chart and a tide, and choose a berth, a speed and a heading, seven times."""

    possible_agents = ["ferry", "tug"]
    fee = 0.0

    def __init__(self, discrete=False):
        self.discrete = discrete

    def observation_space(self, agent):
        spaces = gymnasium.spaces
        chart = spaces.Box(0, 255, (8, 8), np.uint8)
        return spaces.Dict(chart=chart, tide=spaces.Box(-9, 9, (2,)), free=spaces.Discrete(3))

    def action_space(self, agent):
        spaces = gymnasium.spaces
        reals = spaces.Box(np.float32([0, -np.inf]), np.float32([5, np.inf]))
        berth = spaces.Discrete(3)
        return berth if self.discrete else spaces.Dict(berth=berth, course=reals)

    def reset(self, seed=None, options=None):
        self.rng, self.time = np.random.default_rng(seed), 0
        self.agents = list(self.possible_agents)
        return self.observe()

    def observe(self):
        self.free = int(self.rng.integers(3))
        seen = {
            agent: {
                "chart": self.rng.integers(256, size=(8, 8), dtype=np.uint8),
                "tide": self.rng.uniform(-9, 9, 2).astype(np.float32),
                "free": self.free,
            }
            for agent in self.possible_agents
        }
        info = {"action_mask": np.arange(3) != (self.free + 1) % 3, "waiting": self.time}
        return seen, dict.fromkeys(seen, info)

    def pay(self, action):
        if self.discrete:
            return float(action == self.free)
        return float(action["berth"] == self.free) - 0.1 * float(action["course"].sum()) - self.fee

    def step(self, actions):
        self.time += 1
        rewards = {agent: self.pay(action) for agent, action in actions.items()}
        over = dict.fromkeys(actions, self.time == 7)
        self.agents = [] if self.time == 7 else self.agents
        seen, infos = self.observe()
        return seen, rewards, dict.fromkeys(actions, False), over, infos


def free_berth(observation):
    return observation["free"]


class Network(torch.nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.register_buffer("shift", torch.randn(outputs))

    def forward(self, x):
        return super().forward(x) + self.shift


class Softmax(torch.nn.Module):
    def __init__(self, choices):
        super().__init__()
        self.inputs, self.sharpness = choices[0], torch.nn.Parameter(torch.ones(()))

    def forward(self, outputs, mask):
        logits = (outputs * self.sharpness).masked_fill(~mask, -1e9)
        return torch.distributions.Categorical(logits=logits)


def actions(folder):
    """The numbers in the greedy actions that the run's policies take in a few fixed states."""
    policies = runner.load(folder, mapping="learner" if folder.name == "self_play" else None)
    if folder.name == "batched":
        states = [({"bidder_0": np.float32([price])}, {}) for price in range(3)]
    elif folder.name == "padded":
        queue = pad_and_mask(JobQueue(), key="jobs", size=15)
        states = [({"agent": queue.reset(seed=seed)[0]}, {}) for seed in range(3)]
    elif folder.name == "lists":
        states = [({"agent": JobQueue().reset(seed=seed)[0]}, {}) for seed in range(3)]
    else:
        states = [Harbour().reset(seed) for seed in range(3)]
    chosen = [action for state in states for action in policies.act(*state, greedy=True).values()]
    parts = [list(each.values()) if isinstance(each, dict) else [each] for each in chosen]
    return np.concatenate([np.ravel(part) for action in parts for part in action]).tolist()


def resumed(folder, *overrides):
    """The run's last metrics after two more iterations."""
    metrics = runner.resume(folder, [*LONGER, *overrides]).metrics
    return {tag: value for tag, value in metrics.items() if not tag.startswith("time/")}


def remove_machine_paths():
    for file in [*Path().rglob("provenance.json"), Path("sweep/sweep.json")]:
        text = re.sub(r'(_folder": )".*"', r'\1""', file.read_text(encoding="utf-8"))
        text = re.sub(r'"/.*/(\w+\.py)"', r'"\1"', text)  # among the inputs
        file.write_text(text, encoding="utf-8")
    Path("export/export/shared/policy.onnx").unlink()
    program = torch.export.load(file := "export/export/shared/policy.pt2")
    for node in program.graph.nodes:
        for key in ("stack_trace", "from_node"):
            node.meta.pop(key, None)
    torch.export.save(program, file)


def write(destination):
    def command(*arguments):
        subprocess.run([sys.executable, "-m", "runner", *arguments], check=True)

    os.chdir(destination)
    expected, runs = {}, RUNS[Path(destination).name]
    for name, overrides in runs.items():
        command(*SMALL, *overrides, f"hydra.run.dir={name}")
        with tempfile.TemporaryDirectory() as scratch:
            copy = shutil.copytree(name, Path(scratch, name))
            evaluated = runner.evaluate(copy).metrics
            expected[name] = {"actions": actions(copy), "evaluated": evaluated}
            expected[name]["resumed"] = resumed(copy)
    command("export", "export")
    command("-m", *SMALL, *runs["batched"], "seed=0,1", "hydra.sweep.dir=sweep")
    shutil.rmtree("sweep/seed-1")  # a job that has yet to start
    for pattern in ("run.log", ".lock", "multirun.yaml"):
        for file in Path().rglob(pattern):
            file.unlink()
    for folder in list(Path().rglob(".checks")):
        shutil.rmtree(folder)
    remove_machine_paths()
    Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    write(sys.argv[1])
