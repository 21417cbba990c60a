"""Short ways to compose, resolve, play and train in tests."""

import contextlib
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
from runner.usercode.targets import locate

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


def quick(overrides, learner=None):
    """Without PPO's keys, for another learner."""
    chosen = tuple(each for each in overrides if each.startswith(("policy=", "policy._target_=")))
    with contextlib.suppress(Fault):  # which the test is then about
        learner = learner or locate(_config(chosen, False)["policy"]["_target_"], "")
    is_ppo = not isinstance(learner, type) or issubclass(learner, runner.PPO)
    return [each for each in QUICK if is_ppo or not each.startswith("policy.")]


def settings(env=None, *overrides, learner=None):
    """Typed settings for an env class or function (None for what the overrides choose)."""
    own = ["policy._target_=to.come"] if learner else []
    config = _config((*quick(overrides, learner), *overrides, *own), env is not None)
    config = Objects(env).put_into(config)
    if learner:
        config = config | {"policy": config["policy"] | {"_target_": learner}}
    return read_settings(config)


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


def trainer(env=None, *overrides, learner=None, state=None, facts=None, matchmaker=None):
    asked = settings(env, *overrides, learner=learner)
    resolved = resolve(asked, ignore, facts=facts, matchmaker=matchmaker)
    return Trainer(resolved, ignore, state, matchmaker=matchmaker)


def trainer_with_copies(resolved, copies):
    """For a plan that was checked with another number of env copies."""
    resources = replace(resolved.settings.resources, envs_per_worker=copies)
    changed = replace(resolved.settings, resources=resources)
    return Trainer(replace(resolved, settings=changed), ignore)


def play(trainer, until, **request):
    """What the trainer's pool makes of a request for its policies. A number counts steps."""
    until = Steps(until) if isinstance(until, int) else until
    request = {"weights": trainer.state().actors, **request}
    assigner = trainer.matchmaker.assigner()
    request = PlayRequest(assigner=assigner, until=until, **request)
    if not isinstance(until, Steps):
        return trainer.pool.play(request)
    trainer.pool.submit(request)
    (result,) = trainer.pool.result()
    return result


def train(folder, env=None, *overrides, **callables):
    return runner.train(
        env, [*quick(overrides), f"hydra.run.dir={folder}", *overrides], **callables
    )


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


def learner(trainer):
    """What trains the only stack of a trainer's PPO or DQN."""
    (algorithm,) = trainer.updater.algorithms
    (found,) = getattr(algorithm, "ppo", algorithm).learners.values()
    return found


def update(trainer, batches, progress):
    """From a batch for each stack that learns."""
    names = [stack.id for stack in trainer.policy_set.learning_stacks]
    return trainer.updater.update(dict(zip(names, batches, strict=True)), progress)
