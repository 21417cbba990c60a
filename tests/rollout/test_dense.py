"""The dense rollout, held to the general one."""

import math
import sys

import homemade_envs
import numpy as np
import pytest
import support
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from run_envs import weights
from waits import Waits

import runner
from runner.models.beta import Beta
from runner.rollout.dense import DenseCollector

SPACES = {
    "a": Discrete(3, start=1),
    "b": Box(-50, 200, (2,)),
    "c": Discrete(3, start=1),
    "d": Box(-np.inf, np.inf, (1,)),
    "e": MultiDiscrete([2, 3]),
}
DENSE = "resources.dense=true"
NO_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="no cuda")


class Walk:
    """Copies end at random and by a limit. It writes each result over the last."""

    possible_agents, state_space = list(SPACES), Box(-np.inf, np.inf, (2,))
    fault, saw_nan = None, []

    def __init__(self, num_envs, ending=0.1, device="cpu"):
        self.ending, self.generator = ending, torch.Generator(device)
        self.now, self.paid = torch.zeros(2, num_envs, 2, device=device)

    def observation_space(self, agent):
        return self.state_space

    def action_space(self, agent):
        return SPACES[agent]

    def state(self):
        return self.now

    def draw(self):
        return torch.rand(len(self.now), generator=self.generator, device=self.now.device)

    def reset(self, seed=None, options=None):
        self.generator.manual_seed(seed)
        fresh = torch.stack([self.draw(), 0 * self.draw()], 1)
        self.now[:] = fresh.where(options["reset_mask"][:, None], self.now) if options else fresh
        return dict.fromkeys(SPACES, self.now), {}

    def step(self, actions):
        assert actions["a"].dtype == torch.int64 and actions["b"].shape == self.now.shape
        self.saw_nan.append(actions["d"].isnan().any())
        self.paid[:, 0] = actions["a"] + actions["d"][:, 0] + actions["e"][:, 1]
        self.paid[:, 1] = actions["c"] + actions["b"].sum(1) / 100
        self.now[:, 0] += self.paid.sum(1) / 10
        self.now[:, 1] += 1
        if self.fault and self.now[0, 1] == 3:
            self.fault()
        rewards = {agent: self.paid[:, n % 2] for n, agent in enumerate(SPACES)}
        flags = self.draw() < self.ending, self.now[:, 1] >= 9
        return dict.fromkeys(SPACES, self.now), rewards, *flags, {"a": {"place": self.now[:, 0]}}


def assert_alike(env, *overrides):
    trainers = [support.trainer(env, *overrides, f"resources.dense={d}") for d in (True, False)]
    for _ in range(2):
        dense, general = (support.play(trainer, 13) for trainer in trainers)
        assert dense.totals.episodes == general.totals.episodes > 0
        assert dense.totals.means() == pytest.approx(general.totals.means(), rel=1e-4, abs=1e-4)
        assert dense.batches.keys() == general.batches.keys()
        for name, batch in general.batches.items():
            for column, values in batch.arrays().items():
                if values.size:
                    got = dense.batches[name].arrays()[column]
                    np.testing.assert_allclose(got, values, 1e-4, 1e-4, err_msg=column)


@pytest.mark.parametrize(
    ("env", "overrides"),
    [
        (Walk, []),
        (Walk, ["policy=mappo", "adapter.max_episode_steps=4"]),
        (Walk, ["+env.ending=0"]),
        (homemade_envs.DirectMARLEnv, ["+env.copies=4", "+env.final=true", "policy=mappo"]),
        (None, ["env=vmas", "env.scenario=navigation", "env.max_steps=5", "mapping=shared"]),
        pytest.param(Walk, ["+env.device=cuda", "resources.device=cuda"], marks=NO_CUDA),
    ],
)
def test_its_batches_and_metrics_are_those_of_the_general_rollout(env, overrides):
    assert_alike(env, *overrides)


def test_the_host_waits_for_one_number_a_step(monkeypatch):
    waits, play_ahead, played = Waits(), DenseCollector._play_ahead, []

    def counted(*arguments):
        with waits:
            played.append(len(decided := play_ahead(*arguments)))
        return decided

    monkeypatch.setattr(DenseCollector, "_play_ahead", counted)
    monkeypatch.setattr(Beta, "sample", Beta.sample_on_device)
    support.play(support.trainer(Walk, DENSE, "policy=mappo", "+env.ending=0.3"), 20)
    assert waits.count == sum(played) == 20 and max(played) > 9


def test_a_beta_that_is_drawn_on_the_device_has_the_right_moments():
    beta = Beta(torch.tensor([1.5, -0.5]).expand(1, 20_000, 2))
    a, b = (beta.above[:, 0, 0, 0] + 1).tolist()
    drawn, again = (beta.sample_on_device(np.random.default_rng(0)) for _ in range(2))
    assert drawn.shape == (1, 20_000, 1) and torch.equal(drawn, again)
    assert float(drawn.mean()) == pytest.approx(a / (a + b), abs=0.003)
    assert float(drawn.var()) == pytest.approx(a * b / (a + b) ** 2 / (a + b + 1), rel=0.04)


@pytest.mark.parametrize(
    "fault",
    [lambda env: 1 / 0, lambda env: sys.exit(), lambda env: env.now[0, :1].fill_(math.nan)],
    ids=["raises", "exits", "nan"],
)
def test_a_fault_is_reported_at_the_step_where_it_arose(monkeypatch, fault):
    trainers = [support.trainer(Walk, f"resources.dense={dense}") for dense in (True, False)]
    monkeypatch.setattr(Walk, "fault", fault)
    findings = []
    for trainer in trainers:
        with pytest.raises(runner.Fault) as caught:
            support.play(trainer, 30)
        findings.append([(f.code, f.where, f.when, f.agents) for f in caught.value.findings])
    assert findings[0] == findings[1] and not any(Walk.saw_nan)


def test_it_resumes_exactly(tmp_path):
    whole, first = (
        support.train(tmp_path / str(n), Walk, DENSE, f"train.stop.iterations={n}") for n in (2, 1)
    )
    assert weights(runner.resume(first.dir, ["train.stop.iterations=2"]).dir) == weights(whole.dir)


@pytest.mark.parametrize(
    ("env", "override", "words"),
    [
        (Walk, "model=gru", "memories"),
        (Walk, "adapter.moving_bounds=true", "bounds that change"),
        (None, "env=auction", "tensors are not where"),
    ],
)
def test_asking_for_it_where_it_cannot_work_is_refused(env, override, words):
    with pytest.raises(runner.Fault, match=words):
        support.play(support.trainer(env, override, DENSE), 2)


def test_it_does_not_sample_for_policies_that_must_play_greedily():
    with pytest.raises(runner.Fault, match="greedy policies"):
        support.play(support.trainer(Walk, DENSE), 2, greedy=True)


def test_a_mask_that_comes_late_is_not_played_past(monkeypatch):
    trainer, step = support.trainer(Walk, DENSE), Walk.step
    masks = {"a": {"action_mask": torch.tensor([1, 0, 1]).expand(4, 3)}}
    monkeypatch.setattr(Walk, "step", lambda *arguments: (*step(*arguments)[:4], masks))
    with pytest.raises(runner.Fault, match="mask has come"):
        support.play(trainer, 5)
