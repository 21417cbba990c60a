"""Short ways to compose, resolve, play and train in tests."""

import functools
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import runner
from runner.config.compose import Composer
from runner.config.objects import Objects
from runner.core.findings import Fault
from runner.resolver.resolve import read_settings, resolve
from runner.rollout.request import PlayRequest, Steps
from runner.training.trainer import Trainer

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
LONGER = ["train.total_steps=384", "checkpoint.every=128", "model.hidden=[8]"]


@functools.cache
def _config(overrides, custom):
    return Composer().command(overrides, Objects(object if custom else None)).config()


def settings(env=None, *overrides):
    """Typed settings for an env class or function (None for what the overrides choose)."""
    config = _config((*QUICK, *overrides), env is not None)
    return read_settings(Objects(env).put_into(config))


def ignore(finding):
    pass


def plan(env=None, *overrides):
    return resolve(settings(env, *overrides), ignore)


def findings(env, *overrides):
    """All that the resolver says of an env, whether it refuses it or not."""
    try:
        return list(plan(env, *overrides).findings)
    except Fault as refusal:
        return list(refusal.findings)


def trainer(env=None, *overrides, **seams):
    return Trainer.from_settings(settings(env, *overrides), ignore, **seams)


def trainer_with_copies(resolved, copies):
    """For a plan that was checked with another number of env copies."""
    resources = replace(resolved.settings.resources, envs_per_worker=copies)
    changed = replace(resolved.settings, resources=resources)
    return Trainer(replace(resolved, settings=changed), ignore)


def play(trainer, until, **request):
    """What the trainer's pool makes of a request for its policies. A number counts steps."""
    until = Steps(until) if isinstance(until, int) else until
    request = {"actors": trainer.state().actors, **request}
    assigner = trainer.matchmaker.assigner()
    (result,) = trainer.pool.play(PlayRequest(assigner=assigner, until=until, **request))
    return result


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
