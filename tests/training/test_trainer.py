"""The Trainer seam, with no run folder around it."""

import random
import signal

import numpy as np
import pytest
import support
import torch
from run_envs import Cue, Unseeded, untimed


def history(trainer, iterations):
    steps = [trainer.step() for _ in range(iterations)]
    return [{tag: x for tag, x in tags.items() if not tag.startswith("time/")} for tags in steps]


def test_it_logs_what_a_whole_run_does(tmp_path):
    logged = untimed(support.train(tmp_path, Cue).dir)
    trainer = support.trainer(Cue)
    first, second = history(trainer, 2)
    evaluated = trainer.evaluate().tags()
    assert logged[-1].pop("baseline/return/left") != logged[-1].pop("baseline/return/right")
    assert [{"steps": 64, **first}, {"steps": 128, **second, **evaluated}] == logged


@pytest.mark.parametrize("model", ["mlp", "gru"])
def test_two_that_take_turns_do_not_disturb_each_other(model):
    """The env draws from the global generator."""
    alone = history(support.trainer(Unseeded, f"model={model}"), 2)
    first, second = (support.trainer(Unseeded, f"model={model}", f"seed={n}") for n in (0, 1))
    in_turns = []
    for _ in range(2):
        in_turns += history(first, 1)
        second.step()
        first.evaluate()
        np.random.seed(5)
    assert in_turns == alone


def test_it_leaves_the_process_as_it_was(tmp_path, monkeypatch, capfd):
    def process():
        generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state()
        handlers = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
        return *generators[:2], generators[2].tolist(), torch.get_num_threads(), handlers

    monkeypatch.chdir(tmp_path)
    before = process()
    trainer = support.trainer(Unseeded, "model=gru", "resources.threads=3")
    trainer.step()
    trainer.evaluate()
    assert process() == before
    trainer.close()
    assert (capfd.readouterr().out, list(tmp_path.iterdir())) == ("", [])


def test_a_state_stays_as_it_was_and_is_enough_to_go_on():
    trainer = support.trainer(Cue, "model=gru")
    trainer.step()
    state = trainer.state()
    expected = history(trainer, 1)
    for _ in range(2):
        assert history(support.trainer(Cue, "model=gru", state=state), 1) == expected


def test_with_a_probes_facts_it_builds_only_the_copies_that_it_trains_in():
    built = []

    def env():
        built.append(Cue())
        return built[-1]

    probed = support.trainer(env)
    expected = history(probed, 1)
    built.clear()
    assert history(support.trainer(env, facts=probed.plan.env), 1) == expected
    assert len(built) == 4
