"""Teams that take turns, steps of unequal length, and episodes that share a seed."""

import gymnasium
import numpy as np
import pytest
import support
from gymnasium.spaces import Discrete
from numpy.testing import assert_allclose
from run_envs import untimed, weights

import runner
from runner.core.batch import TERMINAL
from runner.core.moments import Moments
from runner.core.progress import Progress


class Relay:
    """Agents a, b, c, a and b move in turn. Step n takes n hours, and pays n to all."""

    possible_agents, observation_space, action_space = list("abc"), Discrete(5), Discrete(2)

    def __init__(self, unfair_from=None, hours=None):
        self.unfair_from, self.hours = unfair_from, hours

    def reset(self, seed=None, options=None):
        self.n = 0
        return {"a": 0}, {}

    def step(self, actions):
        self.n += 1
        rewards = dict.fromkeys("abc", float(self.n))
        rewards["c"] += self.unfair_from is not None and self.n >= self.unfair_from
        seen = {} if self.n == 5 else {"abc"[self.n % 3]: self.n}
        infos = {agent: {"hours": self.hours or self.n} for agent in actions}
        return seen, rewards, {"__all__": self.n == 5}, {"__all__": False}, infos


def first_episode(*overrides, **request):
    trainer = support.trainer(Relay, "resources.envs_per_worker=1", *overrides)
    (batch,) = support.play(trainer, 5, **request).batches.values()
    return batch.select(np.arange(5))


@pytest.mark.parametrize("mapping", ["shared", "independent"])
def test_a_teams_decision_leads_to_the_teams_next(mapping):
    batch = first_episode(f"mapping={mapping}")
    assert (batch.next.tolist(), batch.reward.tolist()) == ([1, 2, 3, 4, TERMINAL], [1, 2, 3, 4, 5])


@pytest.mark.parametrize("overrides", [["+env.unfair_from=5"], ["model=gru"]])
def test_rivals_and_memories_keep_their_own_links(overrides):
    batch = first_episode("mapping=shared", *overrides)
    assert (batch.next[:2].tolist(), batch.reward[:2].tolist()) == ([3, 4], [6, 9])


def test_a_team_that_is_later_paid_unequally_is_no_longer_followed():
    batch = first_episode("mapping=shared", attributes={"unfair_from": 1})
    assert (batch.next[:2].tolist(), batch.reward[:2].tolist()) == ([3, 4], [6, 9])


def test_rewards_and_values_are_discounted_by_the_hours_before_them():
    batch = first_episode(
        "mapping=shared", "model=gru", "adapter.duration=hours", "policy.gamma=0.5"
    )
    assert batch.duration.tolist() == [6, 9, 12, 9, 5]
    starts = np.array([0, 1, 3, 6, 10])
    from_each_step = [
        (np.arange(1, 6) * 0.5 ** (starts - t))[n:].sum() for n, t in enumerate(starts)
    ]
    assert_allclose(batch.returns(0.5), from_each_step)


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["adapter.duration=hour"], "did you mean hours"),
        (["adapter.duration=hours", "+env.hours=-1"], "negative"),
    ],
)
def test_a_bad_duration_is_refused(overrides, words):
    with pytest.raises(runner.Fault, match=words):
        support.plan(Relay, *overrides)


def test_a_key_that_looks_like_a_duration_is_suggested():
    found = support.findings(None, "env=job_shop")
    assert [f.help.split()[-1] for f in found if f.code == "uneven-steps"] == [
        "adapter.duration=hours"
    ]


class Gusts(gymnasium.Env):
    """Each of eight steps pays its action, and a gust."""

    observation_space, action_space = Discrete(1), Discrete(2)

    def __init__(self, gusts=1000.0):
        self.gusts = gusts

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.n = 0
        return 0, {}

    def step(self, action):
        self.n += 1
        return 0, action + self.gusts * self.np_random.normal(), self.n == 8, False, {"a": action}


@pytest.mark.parametrize(("gusts", "seeds"), [(1000, 4), (0.01, 16)])
def test_episodes_share_seeds_only_where_luck_outweighs_the_actions(gusts, seeds):
    trainer = support.trainer(
        Gusts, "check.steps=100", f"+env.gusts={gusts}", "train.batch_size=128"
    )
    trainer.step(keep_episodes=True)
    assert len({episode.seed for episode in trainer.last_episodes}) == seeds


def test_luck_that_is_a_thousand_times_the_signal_cancels():
    trainer = support.trainer(Gusts, "check.steps=100", "train.total_steps=2000", "policy.lr=0.01")
    assert [trainer.step() for _ in range(20)][-1]["env/a"] > 0.9


def test_a_team_with_shared_seeds_resumes_exactly(tmp_path):
    own = [None, "env=job_shop", "check.steps=150", "policy.anneal=false", "adapter.duration=hours"]
    own += ["env.jobs=8", "model.hidden=[8]"]
    whole = support.train(tmp_path / "whole", *own, "train.total_steps=256")
    part = runner.resume(support.train(tmp_path / "part", *own), ["train.total_steps=256"])
    plan = (part.dir / "plan.txt").read_text(encoding="utf-8")
    assert "team's next" in plan and "share each seed" in plan
    assert (weights(part.dir), untimed(part.dir)[-1]) == (
        weights(whole.dir),
        untimed(whole.dir)[-1],
    )


def test_episodes_of_one_seed_count_as_one_in_a_margin():
    alone, shared, returns = Progress(), Progress(), np.arange(30.0)[:, None]
    alone.add_episodes("tag", Moments.of(returns))
    shared.add_episodes("tag", Moments.of(returns.repeat(4, 0)), twins=4)
    assert_allclose(shared.settled["tag"], alone.settled["tag"])
