"""What the real collector writes into the decision table, against the envs' own books."""

import gymnasium
import numpy as np
import pytest
import team_envs
from gymnasium.spaces import Box, Dict
from hypothesis import given, settings
from hypothesis import strategies as st
from pettingzoo import AECEnv
from signal_envs import Lone, Pair, Passing, Turns
from space_strategies import nested_spaces
from support import plan, play, trainer_with_copies

from runner.core.batch import OPEN, TERMINAL, joint_steps
from runner.core.links import gae

GAMMA, LAM = 0.9, 0.8
AGENTS = range(3)


def trainer(env, *overrides, copies=1):
    return trainer_with_copies(plan(env, *overrides), copies)


def rows_of(env, steps, *overrides):
    (rows,) = play(trainer(env, "mapping=shared", *overrides), steps).batches.values()
    return rows


class World:
    """Plays a script, and notes each decision's reward and what follows it, in plain Python.

    A decision's tag, which is part of the observation, says when and by whom it was made.
    """

    def __init__(self, episodes, sees, does, books):
        self.episodes, self.does, self.books = episodes, does, books
        self.sees = Dict(a_tag=Box(0, 2**16, (4,)), rest=sees)
        sees.seed(0)
        self.rest = sees.sample()

    def begin(self, seed):
        self.seed, self.time, self.open, self.shown = seed, 0, {}, set()
        self.script, self.ending = self.episodes[seed % len(self.episodes)]

    def tag(self, agent):
        return (*divmod(self.seed, 2**16), self.time, agent)

    def observation(self, agent):
        return {"a_tag": np.array(self.tag(agent), np.float32), "rest": self.rest}

    def close_decision(self, agent, following):
        if agent in self.open:
            tag, reward = self.open.pop(agent)
            self.books[tag] = reward, following or tag

    def show(self, agent):
        self.close_decision(agent, self.tag(agent))
        self.shown.add(agent)
        self.open[agent] = [self.tag(agent), 0]

    def advance(self, actions):
        """Each agent's event and reward, with the ends already in the books."""
        assert all(self.does.contains(action) for action in actions)
        events, rewards = map(list, zip(*self.script[self.time], strict=True))
        self.time += 1
        self.over = self.time == len(self.script)
        for agent in AGENTS:
            if self.over and events[agent] in ("act", "wait"):
                events[agent] = self.ending
            if agent not in self.open:
                events[agent] = "act" if events[agent] == "act" else "absent"
                continue
            self.open[agent][1] += rewards[agent]
            ends = {"die": TERMINAL, "cut": self.tag(agent), "vanish": self.vanish(agent)}
            if events[agent] in ends:
                self.close_decision(agent, ends[events[agent]])
        return events, rewards

    def vanish(self, agent):
        return None


class InDicts(World):
    """RLlib's convention, with declared ids."""

    possible_agents = list(AGENTS)

    def __init__(self, *args):
        super().__init__(*args)
        self.observation_space, self.action_space = self.sees, self.does

    def name(self, agent):
        return agent

    def reset(self, seed):
        self.begin(seed)
        self.show(0)
        return {self.name(0): self.observation(0)}, {}

    def step(self, actions):
        living, ended_before = set(self.open), self.shown - set(self.open)
        events, rewards = self.advance(actions.values())
        for agent in (agent for agent in AGENTS if events[agent] == "act"):
            self.show(agent)

        def those(*kinds):
            return {self.name(a): self.observation(a) for a in AGENTS if events[a] in kinds}

        paid = {self.name(a): rewards[a] for a in AGENTS if a in living or self.possible_agents}
        paid |= {a: 0 for a in ended_before if a in paid}  # late pay has tests of its own
        ended, cut = (dict.fromkeys(those(*kinds), True) for kinds in (["die"], ["cut", "vanish"]))
        ended["__all__"] = self.over and self.ending == "die" and not cut
        cut["__all__"] = self.over and not ended["__all__"]
        return those("act", "cut"), paid, ended, cut, {}


class Strangers(InDicts):
    possible_agents = None

    def name(self, agent):
        return "car", self.seed, agent


class InTurns(World, AECEnv):
    possible_agents = list(AGENTS)

    def observation_space(self, agent):
        return self.sees

    def action_space(self, agent):
        return self.does

    def vanish(self, agent):
        return self.tag(agent)  # a turn-based env can always be asked for an observation

    def observe(self, agent):
        return self.observation(agent)

    def reset(self, seed):
        self.begin(seed)
        self.publish(["act", "absent", "absent"], [0, 0, 0])

    def step(self, action):
        if action is not None:
            return self.publish(*self.advance([action]))
        self.agents.remove(self.agent_selection)
        self.rewards = {}
        del self.terminations[self.agent_selection], self.truncations[self.agent_selection]
        self.select()

    def publish(self, events, rewards):
        movers = [a for kind in ("act", "wait") for a in AGENTS if events[a] == kind]
        self.mover = movers[0] if movers else None
        done = [agent for agent in AGENTS if events[agent] in ("die", "cut", "vanish")]
        if movers:
            self.show(self.mover)
        self.agents = [*self.open, *done]
        self.rewards, self.infos = {agent: rewards[agent] for agent in self.agents}, {}
        self.terminations = {agent: events[agent] == "die" for agent in self.agents}
        self.truncations = {agent: events[agent] in ("cut", "vanish") for agent in self.agents}
        self.select()

    def select(self):
        self.agent_selection = next((a for a in self.agents if a not in self.open), self.mover)


moves = st.tuples(
    st.sampled_from(["act", "act", "act", "wait", "wait", "die", "cut", "vanish"]),
    st.sampled_from([0, 1, -2, 0.5, 7]),
)
scripts = st.lists(st.tuples(moves, moves, moves), min_size=1, max_size=9)
episodes = st.lists(st.tuples(scripts, st.sampled_from(["die", "cut"])), min_size=1, max_size=3)


def value_of(tag):
    return float(np.sin(np.dot(tag, [0.1, 0.3, 1.0, 2.0])))


def advantage_of(tag, books):
    """By recursion along one life, as far as the batch has closed it."""
    reward, following = books[tag]
    if following == TERMINAL:
        return reward - value_of(tag)
    surprise = reward + GAMMA * value_of(following) - value_of(tag)
    goes_on = following != tag and following in books
    return surprise + (GAMMA * LAM * advantage_of(following, books) if goes_on else 0)


WORLDS = [(InDicts, "independent"), (Strangers, "shared"), (InTurns, "shared")]
batch_sizes = st.lists(st.integers(1, 7), min_size=2, max_size=5)


@pytest.mark.parametrize("examples", [4, pytest.param(25, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("world", "mapping"), WORLDS)
def test_every_reward_is_booked_once_with_the_advantages_of_a_plain_loop(world, mapping, examples):
    @settings(max_examples=examples)
    @given(episodes, nested_spaces, nested_spaces, batch_sizes)
    def holds(episodes, sees, does, batches):
        compare_books(world, mapping, episodes, sees, does, batches)

    holds()


def compare_books(world, mapping, episodes, sees, does, batches):
    books = {}
    playing = trainer(
        lambda: world(episodes, sees, does, books),
        f"mapping={mapping}",
        "resources.envs_per_worker=1",  # which spares the probe's test for shared state
        copies=3,
    )
    for timesteps in batches:
        books.clear()
        booked = []
        for rows in play(playing, timesteps).batches.values():
            tags = [tuple(tag) for tag in rows.flat[:, :4].astype(int).tolist()]
            values = np.array([value_of(tag) for tag in tags])
            advantages = gae(rows.reward, values, rows.next, GAMMA, LAM)
            for row in np.flatnonzero(rows.next != OPEN):
                following = TERMINAL if rows.next[row] == TERMINAL else tags[rows.next[row]]
                booked.append((tags[row], (rows.reward[row], following)))
                assert advantages[row] == pytest.approx(advantage_of(tags[row], books))
        assert len(booked) == len(books)
        assert dict(booked) == books


def test_a_late_reward_joins_its_owners_move():
    rows = rows_of(Turns, 4)
    hits = rows.action[:4, 0] == rows.flat[:4].argmax(1)
    late = [hits[0], 0, hits[1] * 1 + hits[2], hits[3]]  # south moves again before it is paid
    assert rows.reward[:4].tolist() == late
    assert rows.next[:4].tolist() == [3, 2, TERMINAL, TERMINAL]


def test_our_own_step_limit_truncates_and_spares_the_newborn():
    assert rows_of(Lone, 2, "adapter.max_episode_steps=2").next.tolist() == [1, 2, OPEN, OPEN]
    rows = rows_of(Passing, 2, "adapter.max_episode_steps=2")
    assert rows.next.tolist() == [TERMINAL, TERMINAL, OPEN]


class Salaried(Pair):
    def step(self, actions):
        seen, _, *rest = super().step(actions)
        return seen, {"north": 1, "south": 10}, *rest


def test_team_reward_changes_the_table_and_not_the_logs():
    batch = play(trainer(Salaried, "+policies.north.team_reward=true"), 4)
    paid = {
        (int(policy), reward)
        for rows in batch.batches.values()
        for policy, reward in zip(rows.policy[rows.next != OPEN], rows.reward, strict=False)
    }
    assert paid == {(0, 11), (1, 10)}
    assert batch.totals.means() == {
        "episode/length": 4,
        "episode/return": 22,
        "episode/total_return": 44,
        "return/north": 4,
        "return/south": 40,
    }


class NorthLeaves(Pair):
    def step(self, actions):
        result = super().step(actions)
        if self.round == 1:
            result[2]["north"], self.agents = True, ["south"]
        return result


def test_a_central_critic_sees_a_slot_for_each_agent_and_who_is_present():
    rows = rows_of(NorthLeaves, 1, "policy=mappo")
    north, south, later = rows.flat.tolist()
    assert rows.state.tolist() == [*[[*north, 1, *south, 1]] * 2, [0, 0, 0, 0, *later, 1]]


def test_in_turns_a_slot_holds_the_latest_observation():
    rows = rows_of(Turns, 1, "policy=mappo")
    north, south = rows.flat.tolist()
    assert rows.state.tolist() == [[*north, 1, 0, 0, 0, 0], [*north, 1, *south, 1]]


def test_a_central_critic_prefers_the_state():
    class Stated(Pair):
        state_space = Box(0, 9, (1,))

        def state(self):
            return np.array([self.round], np.float32)

    assert rows_of(Stated, 2, "policy=mappo").state.ravel().tolist() == [0, 0, 1, 1, 2, 2]


def test_the_batched_form_fills_the_table_as_the_parallel_one_does():
    common = ["env=auction", "env.rounds=3", "mapping=shared", "policy=mappo"]
    forms = [trainer(None, *common, f"adapter.api={api}", copies=3) for api in ("auto", "parallel")]
    assert [form.plan.env.api for form in forms] == ["batched", "parallel"]
    batched, parallel = (play(form, 7, weights=forms[0].state().actors) for form in forms)

    def table(batch):
        (rows,) = batch.batches.values()
        ahead = np.where(rows.next >= 0, rows.flat[rows.next, 0], rows.next)
        columns = np.column_stack(
            [rows.agent, rows.flat, rows.action, rows.reward, ahead, rows.state]
        )
        return columns[np.lexsort(columns.round(4).T)]

    assert table(batched) == pytest.approx(table(parallel), abs=1e-5)
    assert batched.totals.means() == pytest.approx(parallel.totals.means(), abs=1e-5)


def test_a_schedule_reaches_the_layer_that_owns_the_attribute():
    class Priced(Lone):
        def __init__(self):
            super().__init__()
            self.price, self.market = 0.0, {"fee": 0}

        def pay(self, action):
            return self.price + self.market["fee"]

    playing = trainer(
        lambda: gymnasium.wrappers.TimeLimit(Priced(), 99),
        "+schedules.price=[[0,0.0],[100,1.0]]",
        "+schedules.market.fee=[[0,0],[100,30]]",
    )
    returns = [
        play(playing, 4, attributes=playing.settings.attributes_at(steps)).totals.means()[
            "episode/return"
        ]
        for steps in (0, 51, 200)
    ]
    assert returns == pytest.approx([0, 4 * 15.51, 4 * 31])


@pytest.mark.slow
def test_decisions_of_one_step_are_joined_across_policies_and_workers():
    own = ["resources.workers=2", "train.batch_size=24"]
    made = trainer(team_envs.Unequal, *own, copies=2)
    try:
        made.step()
    finally:
        made.close()
    first, second = (each.select(each.complete) for each in made.last_batches.values())
    length = first.age.max() + 1
    assert sorted(set(first.when[:, 0])) == [0, 1, 2, 3]
    assert np.array_equal(first.when[:, 2], first.age) and length > 1
    ours, theirs = joint_steps([first, second])
    assert sorted(ours) == sorted(theirs) == list(range(24))
    assert np.array_equal(first.when[np.argsort(ours)], second.when[np.argsort(theirs)])
