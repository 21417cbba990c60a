"""What the check repairs, each with the figure or the rows that are right afterwards."""

import importlib
import itertools
import os
import random
import re
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit, TransformReward
from signal_envs import ROUNDS, Lone, Pair, Turns, lit
from support import cli, findings, plan, play, train, trainer

import runner
from runner.core.batch import OPEN, TERMINAL
from runner.usercode.script_state import assign_values, lost_values

RETURN = "eval/episode/return"


def evaluated(env, *overrides):
    return trainer(env, *overrides).evaluate().tags()


def headings(env, *overrides):
    return [f"{each.level}[{each.code}]" for each in findings(env, *overrides)]


# Teams


class Couple(gymnasium.Env):
    observation_space = action_space = Tuple([Discrete(2)] * 2)

    def reset(self, seed=None, options=None):
        return (0, 1), {}

    def step(self, actions):
        return (0, 1), 1.0, True, False, {}


class Counted(Couple):
    num_players = 2


class WithViews(Couple):
    observation_space = Tuple([Box(0, 1, (3,))] * 2)

    def reset(self, seed=None, options=None):
        return (lit(0), lit(1)), {}

    def step(self, actions):
        return (lit(0), lit(1)), 1.0, True, False, {}


class FlagEach(Couple):
    def step(self, actions):
        return (0, 1), 1.0, [True, True], [False, False], {}


@pytest.mark.parametrize("env", [Counted, WithViews, FlagEach])
def test_a_team_with_one_reward_is_agents_that_see_their_own_views(env):
    assert list(plan(env).env.agents) == ["agent_0", "agent_1"]


def test_what_may_be_one_agent_or_a_team_is_refused_with_both_readings():
    (error,) = findings(Couple)
    assert (
        error.level == "error" and "api=per_agent" in error.help and "api=gymnasium" in error.help
    )
    assert list(plan(Couple, "adapter.api=gymnasium").env.agents) == ["agent"]


class Portfolio(Couple):
    observation_space, action_space, n, agent = Box(0, 1, (2, 3)), Box(0, 1, (2,)), 2, [0, 0]

    def reset(self, seed=None, options=None):
        return np.zeros((2, 3)), {}

    def step(self, actions):
        return np.zeros((2, 3)), 1.0, True, False, {}


def test_rows_with_no_sign_of_a_team_are_one_agents():
    assert list(plan(Portfolio).env.agents) == ["agent"]


def test_a_repair_that_is_overruled_is_not_made():
    assert list(plan(Counted, "check.allow=[one-agent-assumed]").env.agents) == ["agent"]


class ViewsAndState:
    n_actions = 2

    def __init__(self, count):
        self.views = [lit(n) for n in range(count)]

    def reset(self):
        return self.views, np.arange(5.0)

    def step(self, actions):
        return self.reset(), [1.0] * len(self.views), True, {}


@pytest.mark.parametrize("count", [2, 3])
def test_a_state_beside_the_views_goes_to_the_critic_alone(count):
    facts = plan(ViewsAndState, f"+env.count={count}", "policy=mappo").env
    shapes = [facts.roles[role].observation.shape for role in facts.agents.values()]
    assert (shapes, facts.state.shape) == ([(3,)] * count, (5,))


class Opposite(Pair):
    def show(self):
        self.lamps = {"north": 0, "south": 1}
        return dict.fromkeys(self.agents, lit(0))


def test_agents_that_look_alike_are_told_apart_also_after_a_resume(tmp_path):
    run = train(tmp_path, Opposite, "mapping=shared", "check.steps=300", "train.total_steps=64")
    runner.resume(run, ["train.total_steps=128"], env=Opposite)
    chances = runner.load(run).probabilities(dict.fromkeys(Pair.possible_agents, lit(0)))
    assert not np.array_equal(chances["north"], chances["south"])


# Masks


class Forbids(Lone):
    """Only the illegal action pays."""

    def pay(self, action):
        return float(action == 2)


def offering(**entries):
    return type("Offering", (Forbids,), {"info": lambda self: entries})


class HasMethod(Forbids):
    def get_legal_moves(self):
        return {0, 1}


class Raises(offering(available_lamps=[1, 1, 0])):
    def pay(self, action):
        return [0.0, 0.0][action]


@pytest.mark.parametrize(
    "env",
    [
        offering(legal_actions=[0, 1]),
        offering(valid_mask=np.int8([1, 1, 0])),
        offering(avail_actions=[1, 1, 0], legal_moves=[1, 0]),
        offering(mask=[1, 1, 0], available=[9.5, 3]),
        HasMethod,
        Raises,
    ],
)
def test_a_mask_of_another_name_or_form_is_connected(env):
    assert evaluated(env, "eval.episodes=20")[RETURN] == 0


@pytest.mark.parametrize(
    ("entries", "heading"),
    [
        ({"legal_actions": [0, 1], "valid_actions": [2]}, "error[unused-mask]"),
        ({"illegal_actions": [0, 0, 1]}, "error[unused-mask]"),
        ({"mask": [0, 0, 1]}, "error[unused-mask]"),
        ({"available_lamps": [0, 0, 1]}, "note[unused-mask]"),
    ],
)
def test_a_mask_with_several_readings_is_not_guessed(entries, heading):
    assert heading in headings(offering(**entries))


# Wrappers that normalise


class Rich(Lone):
    def pay(self, action):
        return 100.0


def normalised():
    env = NormalizeReward(NormalizeObservation(Rich()))
    return TimeLimit(TransformReward(env, lambda reward: np.clip(reward, -10, 10)), 3)


def test_normalisers_go_with_their_clipping_and_other_wrappers_stay():
    session = trainer(normalised)
    (rows,) = play(session, 3).batches.values()
    assert set(rows.flat.ravel()) == {0, 1}
    assert session.evaluate().tags()[RETURN] == 300


class Warm(Lone):
    def show(self):
        return super().show() + 300


def test_a_loaded_policy_takes_the_envs_own_observations_and_refuses_normalised_ones(tmp_path):
    policies = runner.load(train(tmp_path, lambda: NormalizeObservation(Warm())))

    def play_in(env):
        return [policies.act({"agent": env.reset(seed=seed)[0]})["agent"] for seed in range(50)]

    assert set(play_in(Warm())) <= {0, 1, 2}
    with pytest.raises(runner.Fault, match="without NormalizeObservation"):
        play_in(NormalizeObservation(Warm()))


def test_a_normaliser_that_another_wrapper_counts_on_is_refused():
    def scaled():
        return TransformReward(NormalizeReward(Rich()), lambda reward: 2 * reward)

    assert headings(scaled) == ["error[wrapper-state]"]


# What outlives a reset


class Week(Lone):
    day = -1

    def reset(self, *, seed=None, options=None):
        self.day += 1
        return super().reset(seed=seed)

    def pay(self, action):
        return self.day % 7 / ROUNDS


def test_an_env_that_goes_through_its_data_is_evaluated_on_all_of_it():
    session = trainer(Week, "resources.envs_per_worker=7")
    assert play(session, ROUNDS).totals.means()["episode/return"] == 3
    assert sorted(each.metrics["episode/return"] for each in session.evaluate().episodes) == [
        *range(7)
    ]


class Cursor(Lone):
    hour = 0

    def pay(self, action):
        self.hour = (self.hour + 1) % (5 * ROUNDS)
        return self.hour


class Seasons(Week):
    def pay(self, action):
        return 3 * (self.day % 70 >= 60) / ROUNDS


@pytest.mark.parametrize(("env", "items", "mean"), [(Cursor, 5, 38), (Seasons, 70, 3 / 7)])
def test_a_pass_is_found_whatever_moves_it_on_and_however_alike_its_items(env, items, mean):
    result = trainer(env).evaluate()
    assert (len(result.episodes), result.tags()[RETURN]) == (items, pytest.approx(mean))


class Stream(Lone):
    def __init__(self):
        super().__init__()
        self.prices = itertools.count()

    def reset(self, *, seed=None, options=None):
        self.price = next(self.prices) ** 0.5
        return super().reset(seed=seed)

    def pay(self, action):
        return self.price


def test_data_that_does_not_come_round_is_refused():
    assert headings(Stream) == ["error[stale-reset]"]


class OwnDice(Lone):
    def __init__(self):
        super().__init__()
        self.dice = [random.Random(7)]

    def pay(self, action):
        return self.dice[0].random()


def test_copies_with_one_fixed_generator_get_different_episodes():
    returns = [each.metrics["episode/return"] for each in trainer(OwnDice).evaluate().episodes]
    assert len(set(returns)) == len(returns) == 4


class Hoards(Lone):
    def __init__(self):
        super().__init__()
        self.stock = []

    def pay(self, action):
        self.stock.append(action)
        return len(self.stock)


def test_state_that_carries_over_is_refused_and_plays_in_one_copy_if_it_is_allowed():
    assert headings(Hoards) == ["error[stale-reset]"]
    assert evaluated(Hoards, "check.allow=[stale-reset]")[RETURN] == sum(range(1, 17)) / 4


class Looted(Lone):
    chest = 10

    def pay(self, action):
        found, self.chest = self.chest, 0
        return found


@pytest.mark.parametrize(("env", "overrides"), [(Looted, []), (Hoards, ["adapter.rebuild=true"])])
def test_what_reset_leaves_behind_reaches_no_other_episode(env, overrides):
    session = trainer(env, *overrides)
    assert play(session, 3 * ROUNDS).totals.means()["episode/return"] == 10
    assert session.evaluate(final=True).tags()[RETURN] == 10


class Lottery(Lone):
    def __init__(self):
        super().__init__()
        self.prize = np.random.default_rng().random()

    def pay(self, action):
        return self.prize


def test_a_task_that_the_constructor_draws_is_one_for_all_copies_and_seeds():
    results = [trainer(Lottery, f"seed={seed}").evaluate() for seed in (0, 1)]
    assert len({each.metrics["episode/return"] for r in results for each in r.episodes}) == 1


class Restarting(Lone):
    def step(self, action):
        observation, reward, over, _, info = super().step(action)
        return self.reset()[0] if over else observation, reward, False, over, info


def test_an_env_that_resets_in_step_is_valued_by_the_last_state_that_was_seen():
    (rows,) = play(trainer(Restarting, "resources.envs_per_worker=1"), ROUNDS).batches.values()
    assert rows.next.tolist() == [1, 2, 3, 3, OPEN]


# Rewards and endings


class NeverClears(Turns):
    def step(self, action):
        if action is None:
            return self._was_dead_step(action)
        self.hits.append(0)
        self.rewards[self.agent_selection] = self._cumulative_rewards[self.agent_selection] = 1
        self.terminations = dict.fromkeys(self.agents, len(self.hits) == ROUNDS)
        self.agent_selection = self.order[len(self.hits) % ROUNDS]


class PaysRent(NeverClears):
    def step(self, action):
        super().step(action)
        self.rewards = dict.fromkeys(self.agents, int(action is not None))


@pytest.mark.parametrize(("env", "earned"), [(NeverClears, 2), (PaysRent, 4)])
def test_a_reward_counts_as_often_as_the_env_writes_it(env, earned):
    assert evaluated(env)[RETURN] == earned


class Vanishes(Pair):
    """North leaves with no flag after one move. South is truncated after three."""

    back = False

    def step(self, actions):
        self.round += 1
        self.agents = ["north"] * (self.back and self.round == 2) + ["south"]
        cut = {"south": self.round == 3}
        return self.show(), dict.fromkeys(actions, 1.0), {}, cut, {}


class Reborn(Vanishes):
    back = True


@pytest.mark.parametrize(
    ("env", "overrides"), [(Vanishes, []), (Reborn, ["adapter.on_exit=terminate"])]
)
def test_an_agent_that_leaves_with_no_flag_has_no_future(env, overrides):
    session = trainer(env, "resources.envs_per_worker=1", "mapping=shared", *overrides)
    (rows,) = play(session, 3).batches.values()
    assert (rows.agent[0], rows.next[0]) == (0, TERMINAL)


class Settles:
    """The seller leaves after its one move, and is paid 7 three steps later."""

    possible_agents = ["seller", "clerk"]
    observation_space, action_space = Discrete(1), Discrete(2)

    def __init__(self, flag="terminated"):
        self.flag = flag

    def reset(self, seed=None, options=None):
        self.t = 0
        return {"seller": 0, "clerk": 0}, {}

    def step(self, actions):
        self.t += 1
        flags = {"terminated": {"__all__": self.t == 5}, "truncated": {"__all__": False}}
        flags[self.flag]["seller"] = self.t == 1
        seen = {"clerk": 0} | {"seller": 0} if self.t == 1 else {"clerk": 0}
        return seen, {"seller": 7.0 * (self.t == 4)}, *flags.values(), {}


@pytest.mark.parametrize("flag", ["terminated", "truncated"])
def test_pay_after_an_agents_end_goes_to_its_last_decision_across_batches_and_resumes(flag):
    session = trainer(Settles, f"+env.flag={flag}", "mapping=shared", "resources.envs_per_worker=1")
    play(session, 7)  # the first episode shows that pay comes late; the second seller has left
    session = type(session)(session.plan, lambda finding: None, session.state())
    (rows,) = play(session, 8).batches.values()
    assert rows.reward[(rows.agent == 0) & (rows.next != OPEN)].tolist() == [7, 7]


class Duel(Pair):
    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, {"north": 1 + rewards["north"], "south": -1 - rewards["north"]}, *rest


def test_a_team_reward_in_a_zero_sum_game_is_refused_before_training():
    assert headings(Duel, "policy.team_reward=true") == ["error[zero-sum-team]"]
    assert headings(Duel) == []


# Copies that meet


class Depot:
    visits = 0


class SharesItsDepot(Lone):
    def __init__(self, depot=Depot()):  # noqa: B008
        super().__init__()
        self.depot = depot

    def show(self):
        self.depot.visits += 1
        return super().show() * 0 + 1 / self.depot.visits


def test_copies_that_share_a_default_argument_get_a_process_each():
    assert plan(SharesItsDepot, "resources.envs_per_worker=null").copies == 1


class Journal(Lone):
    def __init__(self, mode, writes=True):
        super().__init__()
        self.file, self.writes = open("journal.csv", mode, buffering=1), writes  # noqa: SIM115
        self.file.write("action\n")

    def pay(self, action):
        self.file.write(f"{action}\n" * self.writes)
        return 0.0


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["+env.mode=w"], ["error[shared-file]"]),
        (["+env.mode=a"], []),
        (["+env.mode=w", "+env.writes=false"], []),
        (["+env.mode=w", "resources.envs_per_worker=1"], []),
    ],
)
def test_copies_may_not_write_over_each_others_lines(tmp_path, monkeypatch, overrides, expected):
    monkeypatch.chdir(tmp_path)
    assert headings(Journal, *overrides) == expected


# What a script has assigned

TARIFF = """
from signal_envs import Lone
RATES = {"day": 1.0}

class Meter(Lone):
    def pay(self, action, rates=RATES):
        return rates["day"]
"""


@pytest.fixture
def tariff(tmp_path, monkeypatch):
    Path(tmp_path, "tariff.py").write_text(TARIFF, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("tariff")
    del sys.modules["tariff"]


@pytest.mark.slow
def test_a_scripts_value_holds_in_workers_and_in_later_commands(tariff):
    tariff.RATES["day"] = 5.0
    run = train("run", "tariff.Meter", "resources=auto", "resources.workers=1")
    assert run.metrics["episode/return"] == run.metrics[RETURN] == 5 * ROUNDS
    tariff.RATES["day"] = 1.0  # as in a new notebook
    assert runner.evaluate(run, ["eval.gif=false"]).metrics[RETURN] == 5 * ROUNDS
    done = cli("evaluate", "run", "eval.gif=false", cwd=".")
    assert done.returncode == 0 and re.search(r"episode/return +20 ", done.stdout)


def test_another_value_is_another_version_of_the_env(tariff):
    def version(rate):
        tariff.RATES["day"] = rate
        return plan("tariff.Meter", "resources.step_timeout=60").env.source_hash

    assert version(5.0) != version(7.0)


@pytest.mark.parametrize("value", ["the function mine", repr("Bearer made-up-secret")])
def test_a_value_that_cannot_be_stored_is_refused_and_not_shown(tariff, monkeypatch, value):
    monkeypatch.setitem(os.environ, "MADE_UP_KEY", "made-up-secret")
    in_file = {"tariff.RATES": "{'day': 1.0}"}
    finding = lost_values({"tariff.RATES": value}, in_file, in_file, ())
    assert finding.level == "error" and "made-up-secret" not in str(finding)


def test_an_assignment_executes_nothing(tariff):
    with pytest.raises(runner.Fault, match="cannot set"):
        assign_values(["tariff.RATES = open('made', 'w')"])
    assert not Path("made").exists()
