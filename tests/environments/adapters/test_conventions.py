"""Each convention is recognised, and played to the returns that were worked out by hand."""

import collections
from contextlib import closing

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import example, given
from hypothesis import strategies as st
from pettingzoo.utils import BaseWrapper
from signal_envs import LAMPS, Lone, Pair, Turns
from support import findings, plan, play, train, trainer

import runner
from runner.core.findings import Findings
from runner.environments.adapters.detect import adapt
from runner.environments.spaces.actions import ActionCodec
from runner.environments.spaces.declared import read_space
from runner.environments.spaces.observations import ObservationCodec
from runner.rollout.request import Episodes
from runner.wrappers import black_death


def highest(observation, mask):
    return int(np.flatnonzero(mask)[-1])


def results(env, *overrides, script=f"{__name__}.highest"):
    """The API, and the means of some episodes in which each plays its highest legal action."""
    with closing(trainer(env, f"policy.script={script}", *overrides)) as made:
        return made.plan.env.api, play(made, Episodes(4, (0, "test"), 2, 100)).totals.means()


def steps(env, api, *moves):
    adapter = adapt(env, api, "action_mask", Findings())
    played = [adapter.reset(0)]
    for move in moves:
        played.append(adapter.step(dict.fromkeys(played[-1].observations, move)))
    return played


class Team:
    """PyMARL's convention. The team earns the sum of its actions, of which one has a mask."""

    flags_limit = False

    def get_env_info(self):
        return {"n_agents": 2, "n_actions": 3, "episode_limit": 3}

    def seed(self, seed):
        raise RuntimeError("not supported")

    def reset(self):
        self.t = 0

    def get_obs(self):
        return [np.full(2, self.t), np.full(2, -self.t)]

    def get_state(self):
        return np.full(5, self.t)

    def get_avail_actions(self):
        return [[1, 1, 0], [1, 1, 1]]

    def step(self, actions):
        self.t += 1
        return sum(actions), self.t == 3, {"episode_limit": self.flags_limit and self.t == 3}


def test_pymarl_pays_each_the_teams_reward_and_offers_its_state():
    api, means = results(Team)
    assert (api, means["return/agent_0"], means["return/agent_1"]) == ("pymarl", 9, 9)
    assert plan(Team, "policy=mappo").env.state.shape == (5,)
    assert findings(Team) == []


@pytest.mark.parametrize("flags_limit", [False, True])
def test_pymarls_limit_is_a_truncation_only_if_the_info_says_so(flags_limit):
    env = Team()
    env.flags_limit = flags_limit
    last = steps(env, "pymarl", 0, 0, 0)[-1]
    finals = {agent: final.tolist() for agent, final in last.truncated.items()}
    assert finals == ({"agent_0": [3, 3], "agent_1": [-3, -3]} if flags_limit else {})
    assert last.over and len(last.terminated) == (0 if flags_limit else 2)


def test_pymarl_is_asked_for_masks_by_position_and_may_declare_real_actions():
    class OneByOne(Team):
        get_avail_actions = None

        def get_avail_agent_actions(self, agent_id):
            return [1, agent_id == 0, 0]

    assert results(OneByOne)[1]["episode/return"] == 3
    real = type("Real", (Team,), {"action_space": [Box(0, 1, (1,))] * 2})
    assert plan(real).env.roles[0].action.kind == "Box"


def test_smac_is_launched_once_though_no_episode_has_ended():
    class Smac(Team):
        _episode_count = launches = 0

        def _launch(self):
            self.launches += 1

        def reset(self):
            if self._episode_count == 0:
                self._launch()
            super().reset()

    adapter = adapt(env := Smac(), "pymarl", "action_mask", Findings(pytest.fail))
    for seed in range(3):
        adapter.reset(seed)
    assert env.launches == 1


def test_pymarl_gets_a_tensor_if_it_needs_one():
    class Torchy(Team):
        def step(self, actions):
            return super().step(actions.cpu().tolist())

    assert results(Torchy)[1]["episode/return"] == 9


@pytest.mark.parametrize("game", ["leduc-holdem", "blackjack"])
def test_rlcard_pays_what_its_own_loop_does(game):
    rlcard = pytest.importorskip("rlcard")
    own = rlcard.make(game)
    adapter = adapt(rlcard.make(game), "rlcard", "action_mask", Findings(pytest.fail))
    for seed in range(10):
        own.seed(seed)
        (state, player), step = own.reset(), adapter.reset(seed)
        while not own.is_over():
            mover = f"agent_{player}"
            assert np.array_equal(step.observations[mover], state["obs"])
            assert set(np.flatnonzero(adapter.mask(mover, step))) == set(state["legal_actions"])
            action = min(state["legal_actions"])
            (state, player), step = own.step(action), adapter.step({mover: action})
        assert step.over and list(step.rewards.values()) == list(own.get_payoffs())
    assert plan(lambda: rlcard.make(game)).env.api == "rlcard"


@pytest.mark.parametrize(
    ("game", "length", "first", "second"),
    [("tic_tac_toe", 7, 1, -1), ("matrix_pd", 1, 1, 1)],  # a diagonal; both defect
)
def test_openspiel_in_turn_and_all_at_once(game, length, first, second):
    pytest.importorskip("pyspiel")
    api, means = results(None, "env=openspiel", f"env.id={game}")
    assert api == "openspiel"
    assert [means[tag] for tag in ("episode/length", "return/agent_0", "return/agent_1")] == [
        length,
        first,
        second,
    ]


@pytest.mark.parametrize(
    "game", ["negotiation", "bridge_uncontested_bidding", "zerosum(game=negotiation(num_items=2))"]
)
def test_an_openspiel_game_that_draws_its_own_chance_follows_the_seed(game):
    pytest.importorskip("pyspiel")
    from runner.registries import openspiel

    def dealt(*seeds):
        adapter = adapt(openspiel(game), "openspiel", "action_mask", Findings(pytest.fail))
        return [adapter.reset(seed).observations for seed in seeds]

    first, second, again = dealt(1, 2, 1)
    assert first == again != second == dealt(2)[0]


class Lists:
    """Old gym's API with a list entry for each of two agents, who earn their actions twice."""

    observation_space, action_space = [Box(0, 9, (2,))] * 2, [Discrete(3), Discrete(4)]

    def reset(self):
        self.t = 0
        return [np.zeros(2), np.ones(2)]

    def step(self, actions):
        self.t += 1
        return [np.zeros(2), np.ones(2)], self.pay(actions), [self.t == 2] * 2, {}

    def pay(self, actions):
        assert isinstance(actions, list) and {type(action) for action in actions} == {int}
        return actions


class OwnSpace:
    shape = (2,)


def lists(**members):
    return type("Mine", (Lists,), members)


@pytest.mark.parametrize(
    ("env", "overrides", "returns"),
    [
        (Lists, [], (4, 6)),
        (lists(observation_space=Box(0, 9, (2,)), action_space=Discrete(3)), [], (4, 4)),
        (
            lists(
                observation_space=Box(0, 9, (2, 2)),
                action_space=MultiDiscrete([3, 4]),
                pay=lambda s, a: list(a),
            ),
            [],
            (4, 6),
        ),
        (
            lists(
                observation_space=Box(0, 9, (2, 2)),
                action_space=Discrete(3),
                pay=lambda s, a: list(a),
            ),
            [],
            (4, 4),
        ),
        (lists(observation_space=None, action_space=[3, 4]), [], (4, 6)),
        (lists(observation_space=None, action_space=None, n_actions=2), [], (2, 2)),
        (lists(observation_space=None, action_space=None), ["adapter.actions=5"], (8, 8)),
        (lists(observation_space=[OwnSpace()] * 2), [], (4, 6)),
        (lists(observation_space=[LAMPS] * 2), ["adapter.infer_observations=true"], (4, 6)),
        (lists(step=lambda self, actions: Lists.step(self, actions)[:3]), [], (4, 6)),
        (lists(pay=lambda self, actions: [action.item() for action in actions]), [], (4, 6)),
        (lists(pay=lambda self, actions: np.arange(24).reshape(3, 4, 2)[actions]), [], (44, 46)),
        (
            lists(pay=lambda self, actions: [hot @ np.arange(len(hot)) for hot in actions]),
            ["adapter.one_hot=true"],
            (4, 6),
        ),
    ],
)
def test_lists_by_agent(env, overrides, returns):
    api, means = results(env, *overrides)
    assert (api, means["return/agent_0"], means["return/agent_1"]) == ("per_agent", *returns)


@pytest.mark.parametrize(
    ("env", "code", "fix"),
    [
        (lists(action_space=None), "no-space", "adapter.actions=5"),
        (lists(observation_space=[LAMPS] * 2), "space-mismatch", "adapter.infer_observations=true"),
    ],
)
def test_the_fault_names_the_setting_that_ends_it(env, code, fix):
    (error,) = (finding for finding in findings(env) if finding.level == "error")
    assert error.code == code and fix in error.note + error.help
    assert plan(env, fix).env.api == "per_agent"


def test_an_inferred_space_is_printed_and_then_held_to():
    class Growing(Lone):
        def __init__(self):
            self.action_space = 3

        def show(self):
            return {"seen": super().show(), "log": [0] * (1 + (self.round == 3))}

    class Steady(Growing):
        def show(self):
            return {**super().show(), "log": [0]}

    (repair,), (error,) = findings(Steady), findings(Growing)
    assert repair.code == "inferred-space" and "'seen': Box(-np.inf, np.inf, (3,)" in repair.got
    assert (error.code, error.key) == ("space-mismatch", 'observation["log"]')


def test_a_joint_action_is_found_as_a_list_and_as_a_tuple():
    def pay(self, actions):
        return [{(2, 3): 1}.get(actions, 0), float(actions in [[2, 3]] and actions == (2, 3))]

    assert results(lists(pay=pay))[1]["episode/return"] == 2


def test_an_env_that_tells_the_two_kinds_of_integer_apart_hears_which_it_gets():
    env = lists(pay=lambda self, actions: [float(~(action == 0)) for action in actions])
    assert "action-type" in [finding.code for finding in findings(env)]
    assert results(env, "adapter.plain_actions=false")[1]["episode/return"] == 2


def test_real_actions_take_their_bounds_from_the_config():
    env = lists(action_space=None, pay=lambda self, actions: [action[0] for action in actions])
    (role,) = plan(env, "adapter.actions=[[0,1],[-2,2]]").env.roles
    assert (role.action.low, role.action.high) == ((0, -2), (1, 2))


def test_tuples_of_like_views_with_one_reward_are_a_team_unless_the_user_says_otherwise():
    spaces = {
        "observation_space": Tuple(Lists.observation_space),
        "action_space": Tuple([Discrete(3)] * 2),
    }
    env = lists(**spaces, step=lambda self, actions: (Lists.reset(self), sum(actions), True, {}))
    assert results(env)[1]["return/agent_1"] == 4
    assert "one-agent-assumed" not in [f.code for f in findings(env, "adapter.api=gymnasium")]


class Nested(Lone):
    """Its mask, deep in the observation, forbids the last lamp."""

    def __init__(self):
        self.observation_space = Tuple([LAMPS, Dict(extra=Dict(action_mask=MultiBinary(3)))])
        self.action_space = Discrete(3)

    def show(self):
        return super().show(), {"extra": {"action_mask": np.int8([1, 1, 0])}}

    def pay(self, action):
        return action


def test_a_nested_mask_holds_in_training_and_after_loading(tmp_path):
    assert results(Nested)[1]["episode/return"] == 4
    policies, observation = runner.load(train(tmp_path, Nested), seed=0), Nested().reset()[0]
    actions = {policies.act({"agent": observation}, greedy=False)["agent"] for _ in range(40)}
    assert actions == {0, 1} and {type(action) for action in actions} == {int}


def test_dicts_by_agent_may_list_their_masks_and_a_stub_is_no_mask():
    class Listing(Pair):
        def get_avail_actions(self):
            return [[1, 0, 0], [0, 1, 0]]

        def step(self, actions):
            assert actions == {"north": 0, "south": 1}
            return super().step(actions)

    class Stub(Pair):
        def action_masks(self):
            raise NotImplementedError

    assert plan(Listing).env.masked == {"north", "south"}
    assert not plan(Stub).env.masked


def test_a_method_that_lists_indices_is_not_taken_for_a_mask():
    env = type("Indices", (Lone,), {"get_avail_actions": lambda self: [0, 1, 2]})
    assert [finding.code for finding in findings(env)] == ["unused-mask"]


def test_any_other_mask_comes_before_a_nested_one():
    env = type("Both", (Nested,), {"info": lambda self: {"action_mask": [0, 0, 1]}})
    assert results(env)[1]["episode/return"] == 8


def test_results_may_be_named_tuples():
    first = collections.namedtuple("First", "observation info")
    later = collections.namedtuple("Later", "observation reward terminated truncated info")

    class Named(Pair):
        def reset(self, seed=None, options=None):
            return first(*super().reset(seed))

        def step(self, actions):
            return later(*super().step(actions))

    assert findings(Named) == []


def test_a_sixth_value_ends_the_episode_for_all():
    class Six(Pair):
        def step(self, actions):
            observations, rewards, _, truncations, infos = super().step(actions)
            return observations, rewards, truncations, truncations, self.round == 2, infos

    assert plan(Six).env.episode_length == 2


@given(start=st.integers(-(2**50), 2**50), count=st.integers(1, 5))
@example(start=-(10**15), count=2)
def test_a_discrete_space_may_start_anywhere(start, count):
    space = read_space(Discrete(count, start=start), "space")
    values, reader, writer = (
        list(range(start, start + count)),
        ObservationCodec(space),
        ActionCodec(space),
    )
    flat = reader.pack([reader.take(values)], count, pytest.fail).flat
    assert flat.ravel().tolist() == list(range(count))
    assert list(writer.unpack(writer.scale(flat))) == values
    assert np.array_equal(list(writer.unpack(writer.scale(flat), "one_hot")), np.eye(count))


def test_rllibs_indices_tell_the_copies_apart():
    class Indexed(Lone):
        def __init__(self, config):
            super().__init__()
            self.place = 10 * config.worker_index + config.vector_index

        def info(self):
            return {f"copy_{self.place}": 1}

    with closing(trainer(Indexed, "resources.workers=2", "resources.envs_per_worker=2")) as made:
        tags = made.step() and made.progress.metrics
    assert {tag for tag in tags if "copy" in tag} == {f"env/copy_{n}" for n in (10, 11, 20, 21)}


class Doubling(BaseWrapper):
    def last(self, observe=True):
        observation, reward, *rest = super().last(observe)
        return observation, 2 * reward, *rest


class DoubleTally(BaseWrapper):
    @property
    def _cumulative_rewards(self):
        return {agent: 2 * total for agent, total in self.env._cumulative_rewards.items()}


class StaleTally(BaseWrapper):
    """As SuperSuit's, it shows the last episode's tally until its first step."""

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.rewards, self._cumulative_rewards = self.env.rewards, {"north": 5, "south": 5}

    def step(self, action):
        super().step(action)
        self.rewards, self._cumulative_rewards = self.env.rewards, self.env._cumulative_rewards


def lamp(observation):
    return int(observation.argmax())


@pytest.mark.parametrize(("wrapper", "earned"), [(Doubling, 4), (DoubleTally, 4), (StaleTally, 2)])
def test_a_turn_based_wrapper_pays_what_last_would(wrapper, earned):
    _, means = results(lambda: wrapper(Turns()), script=f"{__name__}.lamp")
    assert (means["return/north"], means["return/south"]) == (earned, earned)
    assert findings(lambda: wrapper(Turns())) == []
    _, cut = results(
        lambda: wrapper(Turns()), "adapter.max_episode_steps=2", script=f"{__name__}.lamp"
    )
    assert cut["return/north"] == earned / 2  # for its first move, while it waited


def test_black_death_keeps_the_dead_and_ends_as_the_env_does():
    class Dying(Pair):
        def step(self, actions):
            observations, rewards, _, _, infos = super().step(actions)
            dies = {agent: agent == "north" for agent in actions}
            self.agents = ["south"] * (self.round < 3)
            return (
                observations,
                rewards,
                dies,
                {**dies, "north": False, "south": self.round == 3},
                infos,
            )

    _, second, third = steps(black_death(Dying()), "parallel", 0, 0, 0)[1:]
    assert not second.observations["north"].any() and second.rewards["north"] == 0
    assert third.over and set(third.truncated) == {"north", "south"}
