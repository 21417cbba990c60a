"""Short ways to compose, resolve and train in tests."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import runner
from runner.api import _compose
from runner.data.schema import typed
from runner.resolver.resolve import resolve

TESTS = Path(__file__).resolve().parent
# One process, the probe included, and two tiny batches.
QUICK = [
    "resources=debug",
    "resources.envs_per_worker=4",
    "check.steps=40",
    "train.batch_size=64",
    "train.total_steps=128",
    "policy.epochs=1",
    "policy.minibatches=2",
    "eval.episodes=4",
]


@functools.cache
def _config(overrides, custom):
    return _compose(object if custom else None, list(overrides), None, ())[0]


def settings(env=None, *overrides):
    """Typed settings for an env class or function (None for what the overrides choose)."""
    config = _config((*QUICK, *overrides), env is not None)
    return typed(config if env is None else {**config, "env": {**config["env"], "_target_": env}})


def plan(env=None, *overrides):
    return resolve(settings(env, *overrides), report=lambda finding: None)


def train(folder, env=None, *overrides, **callables):
    return runner.train(env, [*QUICK, f"hydra.run.dir={folder}", *overrides], **callables)


def cli(*arguments, cwd, timeout=300):
    """`python -m runner` as a process, able to import the modules in tests/."""
    return subprocess.run(
        [sys.executable, "-m", "runner", *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "PYTHONPATH": str(TESTS), "PYTHONUTF8": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=timeout,
        check=False,
    )
