"""Batched envs: copies that finish at different times, mistakes, and twins of plain envs."""

import numpy as np
import pytest
import support
import torch
from gymnasium.spaces import Box, Discrete
from run_envs import Cue

from runner import Fault
from runner.training.time_advice import time_spent


def played(env, *overrides):
    """The metrics of one batch."""
    return support.play(support.trainer(env, *overrides), 16).totals.means()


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
    assert [finding.code for finding in support.findings(env)] == codes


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


class RestartsOnTermination(RestartsItself):
    def flags(self, over):
        return over, over & False


class RestartsApart(Countdown):
    """Some episodes terminate early; the others are truncated after four steps."""

    restarts, age = True, 0

    def reset(self, seed, options):
        self.age = np.where(options["reset_mask"], 0, self.age) if options else 0 * self.left
        return super().reset(seed, options)

    def step(self, actions):
        self.age += 1
        ended, cut = self.rng.random(len(self.age)) < 0.2, self.age >= 4
        self.age[(ended | cut) & self.restarts] = 0
        return self.show(), {"a": np.ones(len(cut))}, ended, cut, {}


class WaitsApart(RestartsApart):
    restarts = False


class RefusesToGoOn(Timed):
    def step(self, actions):
        assert self.left.all()
        return super().step(actions)


RESTARTING = [RestartsItself, RestartsOnTermination, RestartsApart]


@pytest.mark.parametrize("env", [*RESTARTING, Timed, WaitsApart, RefusesToGoOn])
def test_a_reset_inside_step_is_noticed(env):
    codes = [finding.code for finding in support.plan(env).findings]
    assert codes == ["resets-in-step"] * (env in RESTARTING)


class Picky:
    """Each agent of each copy has one legal action, which it offers in one of several places."""

    possible_agents = ["a", "b"]

    def __init__(self, num_envs, place):
        self.count, self.place = num_envs, place
        self.legal = (np.arange(num_envs)[:, None] + [0, 1]) % 3
        self.masks = np.eye(3)[self.legal]
        self.by_agent = dict(zip("ab", self.masks.swapaxes(0, 1), strict=True))
        methods = {"method": lambda: self.masks, "by_agent": lambda agent: self.by_agent[agent]}
        self.action_masks = methods.get(place)

    def observation_space(self, agent):
        return Box(0, 1, (1,))

    def action_space(self, agent):
        return Discrete(3)

    def reset(self, seed, options):
        infos = {
            "own": {agent: {"action_mask": mask} for agent, mask in self.by_agent.items()},
            "dict": {"action_mask": self.by_agent},
            "array": {"action_mask": self.masks},
        }
        return dict.fromkeys("ab", np.zeros((self.count, 1))), infos.get(self.place, {})

    def step(self, actions):
        rewards = {agent: actions[agent] == self.legal[:, i] for i, agent in enumerate("ab")}
        over = np.ones(self.count, bool)
        return self.reset(0, None)[0], rewards, over, ~over, {}


@pytest.mark.parametrize("place", ["own", "dict", "array", "method", "by_agent", "nowhere"])
def test_masks_are_found_wherever_a_plain_env_may_put_them(place):
    earned = played(Picky, f"+env.place={place}")["episode/return"]
    assert (earned == 1) == (place != "nowhere")


class InTorch(Countdown):
    def show(self):
        return {"a": torch.from_numpy(super().show()["a"]).bfloat16()}

    def reset(self, seed, options):
        assert options is None or options["reset_mask"].dtype == torch.bool
        return super().reset(seed, options)

    def step(self, actions):
        first = self.left[self.left == 1][:1]
        return *super().step(actions)[:4], {"some": first, "all": torch.tensor(2.0)}


def test_a_torch_env_may_use_bfloat16_and_a_selection_is_no_metric():
    metrics = played(InTorch)
    assert metrics["env/all"] == 2 and "env/some" not in metrics


class OneBadCopy(Timed):
    def show(self):
        self.level[3] = np.nan if self.left[3] == 2 else 0
        return super().show()


class TripsOverItsReset(IgnoresTheMask):
    going = slice(None)

    def step(self, actions):
        assert (self.left == getattr(self, "expected", self.left))[self.going].all()
        result = super().step(actions)
        self.expected, self.going = self.left.copy(), self.left > 0
        return result


class TakesIds(Countdown):
    def reset(self, env_ids=None):
        pass


class CountsOtherwise(Countdown):
    def __init__(self, n_envs=4):
        super().__init__(n_envs)


@pytest.mark.parametrize(
    ("env", "words"),
    [
        (OneBadCopy, r"(?s)not-finite.*test_batched.py.*copy 3, at step 2 of its episode"),
        (TripsOverItsReset, "reset-mask-ignored"),
        (TakesIds, "must take `seed` and `options`"),
        (CountsOtherwise, "rename n_envs to num_envs"),
    ],
)
def test_a_fault_leads_to_its_cause(env, words):
    with pytest.raises(Fault, match=words):
        support.plan(env)


def test_flags_by_agent_are_explained():
    with pytest.raises(Fault, match=r"shape \(num_envs,\)"):
        support.plan(EndsByAgent)


def test_each_step_is_paid_once_though_copies_restart_apart():
    learner = support.trainer(Countdown)
    for _ in range(2):  # the second batch begins in the middle of episodes
        means = support.play(learner, 16).totals.means()
        assert 1 < means["episode/return"] == pytest.approx(means["episode/length"])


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
    assert advice in time_spent(support.plan(None, override), spent, 4)
