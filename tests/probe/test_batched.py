"""Batched envs: copies that finish at different times, mistakes, and twins of plain envs."""

import numpy as np
import pytest
import support
from gymnasium.spaces import Box, Discrete
from run_envs import Cue

from runner import Fault
from runner.training.advice import time_spent


class Countdown:
    """Each copy lasts one to four steps, and shows what is left, with noise."""

    possible_agents = ["a"]

    def __init__(self, num_envs):
        self.left = np.zeros(num_envs)

    def observation_space(self, agent):
        return Box(0, 5, (1,))

    def action_space(self, agent):
        return Discrete(2)

    def show(self):
        return {"a": (self.left + self.rng.random(len(self.left)))[:, None]}

    def reset(self, seed, options):
        self.rng = np.random.default_rng(seed)
        fresh = self.rng.integers(1, 5, len(self.left))
        self.left = np.where(options["reset_mask"] if options else True, fresh, self.left)
        return self.show(), {}

    def step(self, actions):
        self.left -= 1
        return self.show(), {"a": np.ones_like(self.left)}, self.left == 0, self.left < 0, {}


class IgnoresTheMask(Countdown):
    def reset(self, seed, options):
        return super().reset(seed, None)


class EndsByAgent(Countdown):
    def step(self, actions):
        seen, rewards, ended, cut, infos = super().step(actions)
        return seen, rewards, {"a": ended}, cut, infos


@pytest.mark.parametrize(
    ("env", "codes"), [(Countdown, []), (IgnoresTheMask, ["reset-mask-ignored"])]
)
def test_a_reset_must_keep_to_its_mask(env, codes):
    assert [finding.code for finding in support.plan(env).findings] == codes


class Timed(Countdown):
    """Truncated when it has counted down from 4. It also shows a level, which begins at random."""

    restarts = False

    def observation_space(self, agent):
        return Box(-9, 9, (2,))

    def show(self):
        return {"a": np.stack([self.left, self.level], 1).astype(np.float32)}

    def reset(self, seed, options):
        self.rng = np.random.default_rng(seed)
        self.left, self.level = np.full(len(self.left), 4), self.rng.random(len(self.left))
        return self.show(), {}

    def step(self, actions):
        self.left -= 1
        over = self.left == 0
        if self.restarts and over.all():
            self.reset(self.rng.integers(99), None)
        return self.show(), {"a": np.ones(len(over))}, *self.flags(over), {}

    def flags(self, over):
        return over & False, over


class RestartsItself(Timed):
    restarts = True


class RestartsWhereNothingFollows(RestartsItself):
    def flags(self, over):
        return over, over & False


class ShowsNoClock(Timed):
    def show(self):
        return {"a": super().show()["a"] * [0, 1]}


class ShowsWhoseTurn(Timed):
    def show(self):
        return {"a": np.stack([self.left % 2, self.level], 1)}


class RestartsAtRest(RestartsItself):
    """Instead of the clock it shows a speed, which is always 0 in the first copy."""

    def show(self):
        return {"a": np.stack([(4 - self.left) * np.arange(len(self.left)) / 9, self.level], 1)}


@pytest.mark.parametrize(
    "env",
    [
        Timed,
        RestartsItself,
        RestartsWhereNothingFollows,
        ShowsNoClock,
        ShowsWhoseTurn,
        RestartsAtRest,
    ],
)
def test_a_reset_inside_step_is_noticed_where_it_does_harm(env):
    codes = [finding.code for finding in support.plan(env).findings]
    assert codes == ["resets-in-step"] * (env in (RestartsItself, RestartsAtRest))


def test_flags_by_agent_are_explained():
    with pytest.raises(Fault, match=r"shape \(num_envs,\)"):
        support.plan(EndsByAgent)


def test_each_step_is_paid_once_though_copies_restart_apart(tmp_path):
    for row in support.train(tmp_path, Countdown).history:
        assert 1 < row["episode/return"] == pytest.approx(row["episode/length"])


@pytest.mark.parametrize("spoil", [np.transpose, lambda x: x[0], lambda x: x[1:]])
def test_an_observation_without_a_row_for_each_copy_is_explained(spoil):
    class Spoilt(Countdown):
        def show(self):
            return {"a": spoil(super().show()["a"] + [0, 0])}

        def observation_space(self, agent):
            return Box(0, 5, (2,))

    with pytest.raises(Fault, match=r"(?s)expected: shape \(7, 2\).*first axis"):
        support.plan(Spoilt)


def test_a_twin_with_other_agents_or_spaces_is_refused():
    class Plain(Cue):
        possible_agents, batched_form = ["a"], Countdown

    with pytest.raises(Fault, match=r"(?s)differ.*Discrete\(3\).*Discrete\(2\).*stands in"):
        support.plan(Plain)


def peek(observation, env):
    return env.action_space("bidder_0").sample()


def test_a_script_that_takes_the_env_never_gets_a_batched_one():
    script = f"policy.script={__name__}.peek"
    assert support.plan().env.call.endswith("the batched_form of Auction")
    assert support.plan(None, script).env.api == "parallel"
    with pytest.raises(Fault, match="all copies at once"):
        support.plan(Countdown, script)


@pytest.mark.parametrize(
    ("override", "advice"),
    [
        ("resources.envs_per_worker=4", "a larger resources.envs_per_worker"),
        ("resources.envs_per_worker=auto", "a smaller model.hidden"),
        (f"+policies.bidder_0.script={__name__}.peek", "a faster script"),
    ],
)
def test_the_advice_on_slow_acting_can_be_followed(override, advice):
    spent = {"env": 1, "acting": 2, "waiting": 0, "update": 1}
    assert advice in time_spent(support.plan(None, override), spent)
