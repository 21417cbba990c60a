"""Envs that would train to a wrong result without a word, each beside a correct twin."""

import random
import re

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box
from pettingzoo.utils import BaseParallelWrapper, OrderEnforcingWrapper
from run_envs import summary
from signal_envs import LAMPS, Lone, Pair, Turns, lit
from support import findings, plan, train, trainer

import runner
from runner import Fault


class Timed(Lone):
    """It is truncated after `length` steps."""

    length = 4

    def step(self, action):
        observation, reward, *_, info = super().step(action)
        return observation, reward, False, self.round == self.length, info


class Restarts(Timed):
    def step(self, action):
        result = super().step(action)
        return (self.reset()[0], *result[1:]) if result[3] else result


class ZeroesItsClock(Timed):
    def show(self):
        self.lamp = min(self.round, 2)
        return lit(self.lamp)

    def step(self, action):
        result = super().step(action)
        self.round %= self.length
        return result


class HourOfDay(Timed):
    lamp = 0

    def show(self):
        return np.float32([self.round % 4 / 4, self.np_random.random(), 0])

    def step(self, action):
        result = super().step(action)
        self.round %= self.length
        return result


class RestartsPair(Pair):
    def step(self, actions):
        observations, rewards, ended, going, infos = super().step(actions)
        return observations if self.agents else self.reset(0)[0], rewards, going, ended, infos


class Respawns(Pair):
    """North leaves on the first step, and is back on the second."""

    def step(self, actions):
        self.agents = ["south"] if self.round == 0 else list(self.possible_agents)
        self.lamps = dict.fromkeys(self.possible_agents, 0)
        return super().step({"north": 0, **actions})


class RespawnsInTurn(Turns):
    def step(self, action):
        super().step(action)
        self.agents = ["south"] if len(self.hits) == 2 else list(self.possible_agents)


class Pauses(Pair):
    def step(self, actions):
        observations, *rest = super().step({"north": 0, **actions})
        return {
            a: seen for a, seen in observations.items() if a == "south" or self.round != 1
        }, *rest


class DrawsItsTask(Lone):
    def __init__(self):
        super().__init__()
        self.bonus = self.draw()

    def draw(self):
        return random.random()

    def pay(self, action):
        return self.bonus


class DrawsAgain(DrawsItsTask):
    def reset(self, *, seed=None, options=None):
        self.bonus = np.random.default_rng(seed).random()
        return super().reset(seed=seed)


class DrawsUnseeded(DrawsItsTask):
    def draw(self):
        return np.random.default_rng().random()


class DrawsFromTheSystem(DrawsItsTask):
    def draw(self):
        return random.SystemRandom().random()


class WearsLate(Timed):
    """What its 70th step leaves behind shows on the 60th of a later episode."""

    length, worn = 80, False

    def pay(self, action):
        self.worn |= self.round == 70
        return float(self.worn and self.round == 60)


class NextDay(Lone):
    day = 0

    def reset(self, *, seed=None, options=None):
        self.day += 1
        return super().reset(seed=seed)

    def pay(self, action):
        return self.day


class NextMonth(NextDay):
    def pay(self, action):
        return self.day // 90


class CountsEpisodes(NextDay):
    pay = Lone.pay


class ShowsItsAge(Lone):
    age = 0

    def info(self):
        self.age += self.round
        return {"age": -self.age}


class PaysItsDrawLate(DrawsItsTask, Timed):
    length = 80

    def pay(self, action):
        return self.bonus * (self.round == self.length)


class Argmax(Lone):
    def pay(self, action):
        return super().pay(np.argmax(action))


class Ignores(Lone):
    def __init__(self, **options):
        super().__init__()


class Argparse(Lone):
    def __init__(self, args):
        super().__init__()
        self.prize = args.prize


class Averaging(gymnasium.RewardWrapper):
    mean = 0.0

    def reward(self, reward):
        self.mean += 0.1 * (reward - self.mean)
        return reward - self.mean


class Outlives(BaseParallelWrapper):
    agents = Pair.possible_agents

    def reset(self, seed=None, options=None):
        return self.env.reset(seed)

    def step(self, actions):
        if self.env.agents:
            self.env.step(actions)
        zeros = dict.fromkeys(self.agents, 0)
        return dict.fromkeys(self.agents, lit(0)), zeros, zeros, zeros, {}


class Reads(Lone):
    def __init__(self, config):
        super().__init__()
        self.config, self.prize = config, config.get("prize", 1)

    def render(self):
        return self.config["colour"]


class Merges(Lone):
    def __init__(self, **options):
        super().__init__()
        self.options = {"salary": 1, **options}


class Overwrites(Lone):
    wage = 0.0

    def reset(self, *, seed=None, options=None):
        self.wage = 0.0
        self.agreed = self.wage
        return super().reset(seed=seed)

    def pay(self, action):
        return self.agreed


SCHEDULE = "+schedules.wage=[[0,5.0]]"
# Misspelt in a way that this file's source does not hold as a word.
PRISE, SALERY = "prize".replace("z", "s"), "salary".replace("ar", "er")


@pytest.mark.parametrize(
    ("env", "overrides", "heading", "words"),
    [
        (Restarts, [], "repair[resets-in-step]", "Restarts.step"),
        (RestartsPair, [], "repair[resets-in-step]", "RestartsPair.step"),
        (Restarts, ["+metrics.at.attribute=round"], "error[resets-in-step]", "next episode's"),
        (Respawns, [], "error[unflagged-exit]", "(?s)agents:   north.*on_exit=terminate"),
        (RespawnsInTurn, [], "error[unflagged-exit]", "agents:   north"),
        (DrawsItsTask, [], "repair[random-construction]", "adapter.construction_seed=0"),
        (DrawsUnseeded, [], "repair[random-construction]", "DrawsUnseeded.__init__"),
        (DrawsFromTheSystem, [], "error[random-construction]", "a fixed seed"),
        (PaysItsDrawLate, [], "repair[random-construction]", "__init__"),
        (WearsLate, [], "repair[stale-reset]", "adapter.rebuild=true"),
        (NextDay, [], "error[stale-reset]", "each reset changes day"),
        (NextMonth, [], "error[stale-reset]", "each reset changes day"),
        (ShowsItsAge, [], "note[stale-reset]", "changes no reward"),
        (lambda: Averaging(Lone()), [], "error[wrapper-state]", "skip_wrappers=.Averaging"),
        (lambda: Averaging(NextDay()), [], "error[stale-reset]", "NextDay.reset"),
        (lambda: Outlives(Pair()), [], "error[endless-episodes]", "Outlives.step"),
        (Reads, [f"+env.{PRISE}=3"], "error[unread-key]", "did you mean prize"),
        (Reads, [f"+env.config.{PRISE}=3"], "error[unread-key]", f"env.config.{PRISE}"),
        (Merges, [f"+env.{SALERY}=3"], "error[unread-key]", "did you mean salary"),
        (Merges, [f"+env.salary.{SALERY}=3"], "error[unread-key]", f"env.salary.{SALERY}"),
        (Ignores, [f"+env.{'q' * 5}=3"], "error[unread-key]", "it reads no such key"),
        (Argparse, ["+env.prize=3", f"+env.{PRISE}=3"], "error[unread-key]", "did you mean prize"),
        (Argmax, [], "repair[reads-one-hot]", "adapter.one_hot=true"),
    ],
)
def test_each_gets_its_one_finding(env, overrides, heading, words):
    (finding,) = findings(env, *overrides)
    assert str(finding).startswith(heading) and re.search(words, str(finding)), finding


def test_a_refusal_that_is_overruled_is_in_the_summary(tmp_path):
    run = train(tmp_path, Reads, f"+env.{PRISE}=3", "check.allow=[unread-key]", "check.strict=true")
    assert PRISE in summary(run.dir)["allowed"]["unread-key"]


def test_only_a_refusal_that_play_can_pass_may_be_overruled():
    with pytest.raises(Fault, match=r"check\.allow"):
        plan(Reads, "check.allow=[exception]")


@pytest.mark.parametrize(
    ("env", "overrides"),
    [
        (Timed, []),
        (ZeroesItsClock, []),
        (HourOfDay, []),
        (CountsEpisodes, []),
        (Argmax, ["adapter.one_hot=true"]),
        (Pauses, []),
        (Respawns, ["adapter.on_exit=pause"]),
        (Overwrites, [SCHEDULE]),
        (DrawsAgain, []),
        (DrawsItsTask, ["adapter.construction_seed=0"]),
        (Reads, ["+env.prize=3", "+env.colour=red"]),
        (Merges, ["+env.salary=3", "+env.qqqq_of_another_layer=1"]),
        (type("Keeps", (Lone,), {"wage": 0}), ["+schedules.wage=[[0,5]]"]),
    ],
)
def test_the_correct_twins_get_none(env, overrides):
    assert findings(env, *overrides) == []


def test_a_schedule_holds_though_reset_writes_over_it():
    learner = trainer(Overwrites, SCHEDULE)
    assert learner.step()["episode/return"] == 20
    assert learner.evaluate(final=True).tags()["eval/episode/return"] == 20


class Offers(Lone):
    def __init__(self, cap=1):
        self.observation_space, self.action_space = LAMPS, Box(0, cap, (1,))

    def pay(self, action):
        return action[0]


def test_actions_keep_their_units_under_other_bounds(tmp_path):
    run = train(tmp_path, Offers, "eval.greedy=true")

    def earned(*overrides):
        again = runner.evaluate(run, [*overrides, "eval.gif=false"], env=Offers)
        return again.metrics["eval/episode/return"]

    trained = run.metrics["eval/episode/return"]
    assert earned("+env.cap=3") == pytest.approx(trained)
    assert earned("+env.cap=0.125") == 0.5
    assert earned("+env.cap=3", "check.allow=[changed-bounds]") == pytest.approx(3 * trained)
    frozen = [f"policy.load={run.dir}", "policy.train=false", "+env.cap=3"]
    assert [(f.level, f.code) for f in findings(Offers, *frozen)] == [("error", "changed-bounds")]


class Dividing(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward or np.nan


class Passive(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward


class Broken(Lone):
    def pay(self, action):
        return np.nan


@pytest.mark.parametrize(
    ("env", "culprit"),
    [
        (lambda: Passive(Dividing(Lone())), "Dividing.reward"),
        (lambda: Passive(Passive(Broken())), "Broken.step"),
        (lambda: gymnasium.wrappers.TransformReward(Lone(), lambda r: np.nan), "TransformReward"),
    ],
)
def test_the_layer_that_causes_a_fault_is_the_one_named(env, culprit):
    (error,) = findings(env)
    assert error.code == "not-finite" and culprit in error.where


def test_an_exception_that_a_wrapper_provokes_is_put_down_to_it():
    class Shifting(gymnasium.ActionWrapper):
        def action(self, action):
            return action + 3

    class Checks(Lone):
        def pay(self, action):
            return [0, 1, 2][action]

    (error,) = findings(lambda: Shifting(Checks()))
    assert error.message.startswith("the wrapper Shifting leads to IndexError")
    assert "Checks plays without it" in error.note


def test_a_reset_that_needs_arguments_is_not_called_our_bug():
    class Needy(Lone):
        def reset(self, arrivals):
            pytest.fail("never reached")

    (error,) = findings(Needy)
    assert "arrivals" in error.message and "defaults" in error.help and "bug" not in error.help


def test_an_exception_in_our_own_frames_is_ours_and_a_guessed_api_is_said():
    class TwoArguments(Lone):
        def step(self, first, second):
            raise NotImplementedError

    (error,) = findings(TwoArguments)
    assert error.code == "failed-call" and error.message.startswith("marl-runner's own code")
    assert "taken to be gymnasium" in error.note and "adapter.api" in error.note
    assert "taken to be" not in findings(TwoArguments, "adapter.api=gymnasium")[0].note


def test_an_old_env_inside_pettingzoos_wrappers_is_led_to_its_class():
    class Old(Turns):
        def reset(self):
            super().reset(0)

    (error,) = findings(lambda: OrderEnforcingWrapper(Old()))
    assert error.help.endswith(f"env._target_={__name__}.Old")
