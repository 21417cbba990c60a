"""Users' callbacks: what they see, what they can do, and that their state survives a resume."""

import collections
from collections import defaultdict
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import support
from run_envs import summary, untimed, weights

import runner
from runner.core import secrets
from runner.core.callback import RunState
from runner.core.progress import Progress
from runner.core.settings import Call
from runner.training.callbacks import UsersCallbacks

CURRICULUM = ["callbacks.c._target_=extensions.Curriculum", "callbacks.c.window=20"]


class Stairs(gymnasium.Env):
    """Four steps, each of which pays the level. Every episode below level 3 is a success."""

    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)

    def __init__(self, level=1):
        self.level = level

    def reset(self, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        info = {"is_success": self.level < 3} if self.time == 4 else {}
        return 0, float(self.level), self.time == 4, False, info


def levels(history):
    return [(line["episode/return"] / 4, line["curriculum/level"]) for line in history]


def test_a_curriculum_follows_the_successes_and_a_resume_changes_nothing(tmp_path):
    """A batch has 16 episodes, so the window is full after every second one."""
    own = [Stairs, *CURRICULUM, "policy.anneal=false"]
    whole = support.train(tmp_path / "whole", *own, "train.total_steps=448")
    assert levels(whole.history) == [(1, 1), (1, 2), (2, 2), (2, 3), (3, 3), (3, 3), (3, 3)]
    assert whole.metrics["eval/episode/return"] == 12
    part = support.train(tmp_path / "part", *own, "train.total_steps=192")
    assert runner.evaluate(part).metrics["eval/episode/return"] == 8
    assert runner.evaluate(part, ["+env.level=7"]).metrics["eval/episode/return"] == 28
    runner.resume(part, ["train.total_steps=448"])
    assert weights(part.dir) == weights(whole.dir)
    assert untimed(part.dir)[3:] == untimed(whole.dir)[3:]


def test_a_stop_ends_the_run_with_its_evaluation_and_a_resume_asks_again(tmp_path, capsys):
    run = support.train(tmp_path, Stairs, *CURRICULUM, "callbacks.c.top=1", "train.total_steps=999")
    assert (summary(run.dir)["reason"], summary(run.dir)["steps"]) == ("callbacks.c", 128)
    assert run.history[-1]["eval/episode/return"] == 4
    assert "callbacks.c has stopped the run at step 128" in capsys.readouterr().out
    history = runner.resume(run, ["callbacks.c.top=2"]).history
    assert levels(history)[2:] == [(1, 1), (1, 2), (2, 2), (2, 2)]


def test_what_a_callback_has_set_goes_with_it(tmp_path):
    run = support.train(tmp_path, Stairs, *CURRICULUM, "train.total_steps=192")
    assert run.history[-1]["episode/return"] == 8
    last = runner.resume(run, ["~callbacks.c", "train.total_steps=256"]).history[-1]
    assert last["episode/return"] == last["eval/episode/return"] == 4


class Watcher(runner.Callback):
    tags = ("twice",)

    def after_evaluation(self, run):
        run.log("twice", 2 * run.tags["eval/episode/return"])
        if run.steps == 128:
            run.stop()


class Misspelt(Watcher):
    def after_eval(self, run):
        run.stop()


def test_what_is_logged_after_an_evaluation_joins_its_line(tmp_path):
    own = ["eval.every=128", "train.total_steps=999", "checkpoint.best=twice"]
    run = support.train(tmp_path, Stairs, f"callbacks.w._target_={__file__}:Watcher", *own)
    assert [line.get("twice") for line in run.history] == [None, 8]
    assert "baseline/return/agent" in run.history[-1]
    assert (tmp_path / "checkpoints" / "best.pt").exists()


def built(cls, **arguments):
    settings = support.settings(Stairs)
    return UsersCallbacks(
        replace(settings, callbacks={"c": Call("callbacks.c", cls, (), arguments)})
    )


def test_counters_keep_their_kind_and_secrets_stay_out_of_the_state(tmp_path, monkeypatch):
    class Tally(runner.Callback):
        def __init__(self):
            self.seen, self.best = defaultdict(lambda: 10), collections.Counter(a=1)

        def after_update(self, run):
            self.seen["a"] += 1
            self.best["a"] += 1
            self.headers = {"Authorization": "Bearer open-sesame"}
            run.set_env("key", "open-sesame")

    monkeypatch.setenv("KEY", "open-sesame")
    monkeypatch.setenv(secrets.NAMES, "KEY")
    first, second, run = built(Tally), built(Tally), RunState(tmp_path, Progress())
    first.after_update(run)
    assert "sesame" not in repr((first.state(), run.progress))
    second.load_state(first.state())
    again = second.each["callbacks.c"]
    assert (again.seen["a"], again.seen["b"], again.best.most_common()) == (11, 10, [("a", 2)])
    assert again.headers == {"Authorization": "Bearer open-sesame"}


def test_only_attributes_that_have_changed_are_stored(tmp_path):
    class Counter(runner.Callback):
        def __init__(self, file, step):
            self.file, self.step, self.counts = file.open("a"), step, np.zeros(2)

        def after_update(self, run):
            self.counts += self.step

    users = built(Counter, file=tmp_path / "a.txt", step=2)
    users.after_update(RunState(tmp_path, Progress()))
    users.each["callbacks.c"].file.close()
    assert repr(users.state()) == repr({"callbacks.c": {"counts": np.full(2, 2.0)}})


@pytest.mark.parametrize(
    ("act", "words"),
    [
        (
            lambda self, run: run.metrics["nothing"],
            r"(?s)callbacks.c raised KeyError.*test_callbacks",
        ),
        (lambda self, run: run.log("steps", 1), "cannot log under the tag 'steps'"),
        (lambda self, run: run.set_env("level", object()), "sets level to"),
        (lambda self, run: setattr(self, "rng", np.random.default_rng()), "type Generator"),
    ],
)
def test_a_mistake_is_named(tmp_path, act, words):
    users = built(type("Mistaken", (runner.Callback,), {"after_update": act}))
    with pytest.raises(runner.Fault, match=words):
        users.after_update(RunState(tmp_path, Progress()))
        users.state()


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["callbacks.c._target_=run_envs.Cue"], "must be a subclass of runner.Callback"),
        ([*CURRICULUM, "callbacks.c.goall=1"], "did you mean goal"),
        ([f"callbacks.c._target_={__file__}:Misspelt"], "did you mean after_evaluation"),
        (["callbacks.c._target_=runner.Callback"], "has no hook"),
        (["callbacks.c=a.B"], r"write callbacks\.c\._target_=a\.B"),
        (["callbacks.c.goal=1"], r"callbacks\.c\._target_ needs a value"),
    ],
)
def test_a_wrong_section_is_refused_in_the_check(overrides, words):
    with pytest.raises(runner.Fault, match=words):
        support.plan(Stairs, *overrides)
