"""Other libraries' batched envs give the transitions that their copies would give alone."""

from contextlib import closing
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from support import findings, plan, play, trainer

from runner.core.batch import TERMINAL
from runner.environments.adapters.jaxmarl import JaxBridge
from runner.environments.vector import random_play
from runner.environments.vector.base import VectorOptions
from runner.environments.vector.create import create_vector_env
from runner.environments.vector.factory import EnvFactory
from runner.environments.vector.open_envs import OpenEnvs
from runner.environments.vector.seats import AgentSpaces
from runner.rollout.request import Episodes, Keep

HAS_MODES = hasattr(gymnasium.vector, "AutoresetMode")
MODES = ["NextStep", "SameStep", "Disabled"] if HAS_MODES else [None]


class Countdown(gymnasium.Env):
    """It shows the steps left, of 2 to 5, and pays that number. Odd lengths are truncated."""

    observation_space, action_space = Dict(left=Box(0, 5, (1,))), Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.length = int(self.np_random.integers(2, 6))
        return {"left": np.float32([self.left])}, self.mask()

    def mask(self):
        return {"action_mask": np.int8([self.left % 2, 1 - self.left % 2])}

    def step(self, action):
        assert self.left > 0 and self.mask()["action_mask"][action]
        reward, self.left = self.left, self.left - 1
        over, cut = self.left == 0, self.length % 2 == 1
        info = self.mask() | ({"end": {"length": self.length}} if over else {})
        return {"left": np.float32([self.left])}, reward, over and not cut, over and cut, info


def vectorised(mode, wrapped=False, size=None, env=Countdown):
    def make(num_envs):
        vector = gymnasium.vector.SyncVectorEnv(
            [env] * num_envs, **({"autoreset_mode": mode} if mode else {})
        )
        return (
            getattr(gymnasium.vector, "VectorWrapper", lambda v: v)(vector) if wrapped else vector
        )

    return (lambda: make(size)) if size else make


FORMS = [
    (mode, wrapped, size) for mode in MODES for wrapped, size in ((0, 0), (1, 0), (0, 3), (1, 3))
]


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_rows_and_metrics_are_those_of_separate_copies(form):
    with closing(trainer(vectorised(*form))) as made:
        assert (made.plan.env.api, made.plan.findings) == ("gym_vector", ())
        result = play(made, 60)
    (rows,) = result.batches.values()
    left = rows.flat[:, 0]
    linked, ended = rows.next >= 0, rows.next == TERMINAL
    assert linked.sum() > 100 and ended.sum() > 10
    assert np.array_equal(rows.reward[linked | ended], left[linked | ended])
    assert np.array_equal(left[rows.next[linked]], left[linked] - 1)  # also the final ones, at 0
    assert set(left[ended]) == {1} and (left == 0).sum() > 10
    means = result.totals.means()
    assert means["episode/length"] == means["env/end/length"]
    assert result.findings == []


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_our_limit_cuts_an_episode_in_every_mode(form):
    with closing(trainer(vectorised(*form))) as made:
        episodes = play(
            made, Episodes(30, (0, "test"), 4, max_steps=3), keep=Keep.EPISODES
        ).episodes
    earned = {(episode.metrics["episode/return"], episode.cut) for episode in episodes}
    assert len(episodes) == 30 and earned == {(3, False), (6, False), (9, True), (12, True)}


@pytest.mark.skipif(not HAS_MODES, reason="its copies restart in the step that ends them")
def test_processes_without_shared_memory_add_no_step():
    def make():
        return gymnasium.vector.AsyncVectorEnv([Countdown] * 2, shared_memory=False)

    two = ("resources.envs_per_worker=2", "check.steps=8")
    with closing(trainer(make, *two)) as made:
        asked = Episodes(40, (0, "test"), 2, max_steps=4)
        episodes = play(made, asked, keep=Keep.EPISODES).episodes
    played = {(e.metrics["episode/length"], e.metrics["episode/return"]) for e in episodes}
    assert played == {(2, 3), (3, 6), (4, 10), (4, 14)}


@pytest.mark.parametrize("form", FORMS[:2], ids=str)
def test_a_replay_reaches_the_same_state(form):
    """Which is what makes a resume exact."""
    resolved = plan(vectorised(*form))

    def opened():
        factory = EnvFactory(resolved.settings, OpenEnvs(), api=resolved.env.api)
        agent_spaces = AgentSpaces.of(resolved.env, "action_mask")
        return create_vector_env(factory, agent_spaces, (0,), pytest.fail, VectorOptions(4))

    def seen(timesteps):
        return [[(g.seats.tolist(), g.inputs.flat.tolist()) for g in t.due] for t in timesteps]

    first, timesteps = opened(), []
    for timestep in random_play.play(first, 0):
        timesteps.append(timestep)
        if len(timesteps) > 20 and not len(timestep.finished):
            break
    replayed = list(opened().replay([first.episode(first.env_copy(0))]))
    assert len(replayed) > 5 and seen(replayed) == seen(timesteps[-len(replayed) :])


@pytest.mark.skipif(not HAS_MODES, reason="the wrapper is newer")
@pytest.mark.parametrize("mode", MODES[:2])
def test_infos_may_come_as_a_list(mode):
    def make(num_envs):
        return gymnasium.wrappers.vector.DictInfoToList(vectorised(mode)(num_envs))

    with closing(trainer(make)) as made:
        result = play(made, 30)
    assert result.findings == [] and made.plan.env.masked == {"agent"}
    assert result.totals.means()["episode/length"] == result.totals.means()["env/end/length"]


def test_wrong_observation_spaces_can_be_inferred_here_too():
    def make(num_envs):
        vector = vectorised(MODES[0])(num_envs)
        kept = {n: getattr(vector, n) for n in ("reset", "step", "num_envs", "single_action_space")}
        return SimpleNamespace(**kept, single_observation_space=Box(0, 1, (9,)))

    assert "adapter.infer_observations=true" in findings(make)[0].help
    assert plan(make, "adapter.infer_observations=true").env.roles[0].observation.kind == "Dict"


@pytest.mark.skipif(not HAS_MODES, reason="a copy cannot be asked for its methods")
def test_the_copies_method_for_masks_is_asked():
    class Asked(Countdown):
        def action_masks(self):
            return self.mask()["action_mask"]

        def reset(self, seed=None, options=None):
            return super().reset(seed)[0], {}

        def step(self, action):
            return *super().step(action)[:4], {}

    assert plan(vectorised("SameStep", env=Asked)).env.masked == {"agent"}


@pytest.mark.skipif(not HAS_MODES, reason="the final observation has another key")
def test_a_restart_with_no_final_observation_is_valued_by_the_last_state_seen():
    class Forgetful(gymnasium.vector.SyncVectorEnv):
        def __init__(self, num_envs):
            super().__init__([Countdown] * num_envs, autoreset_mode="SameStep")

        def step(self, actions):
            *result, info = super().step(actions)
            return *result, {"action_mask": info["action_mask"]}

    with closing(trainer(Forgetful)) as made:
        assert [(f.code, f.level) for f in made.plan.findings] == [("resets-in-step", "repair")]
        (rows,) = play(made, 60).batches.values()
    left, linked = rows.flat[:, 0], rows.next >= 0
    truncated = linked & (left == 1)
    assert truncated.sum() > 10 and set(left[rows.next[truncated]]) == {1}


class Functional:
    """`Countdown` in JaxMARL's convention, with a second agent that earns its action."""

    agents = ["a", "b"]

    def observation_space(self, agent):
        return Box(0, 5, (1,))

    def action_space(self, agent):
        return Discrete(3)

    def get_avail_actions(self, left):
        return dict.fromkeys(self.agents, self.jnp.array([0, 0, 1]) + 0 * left)

    def reset(self, key):
        import jax

        self.jnp, left = jax.numpy, jax.random.randint(key, (), 2, 6)
        return dict.fromkeys([*self.agents, "world_state"], left[None]), left

    def step(self, key, state, actions):
        done = state == 1
        left = self.jnp.where(done, self.reset(key)[1], state - 1)
        observations = dict.fromkeys([*self.agents, "world_state"], left[None])
        return observations, left, {"a": state, "b": actions["b"]}, {"__all__": done}, {"one": 1}


@pytest.mark.slow
def test_a_jaxmarl_env_is_played_in_a_batch():
    pytest.importorskip("jax")
    with closing(trainer(Functional)) as made:
        assert (made.plan.env.api, made.plan.findings) == ("jaxmarl", ())
        episodes = play(
            made, Episodes(30, (0, "test"), 4, max_steps=3), keep=Keep.EPISODES
        ).episodes
    earned = {tuple(e.metrics[t] for t in ("return/a", "return/b", "env/one")) for e in episodes}
    assert earned == {(3, 4, 1), (6, 6, 1), (9, 6, 1), (12, 6, 1)}


class Restarting:
    """Like JaxMARL's base class."""

    def step(self, key, state, actions):
        import jax

        observations, state, rewards, dones, info = self.step_env(key, state, actions)
        both = self.reset(key), (observations, state)
        now = jax.tree.map(lambda new, old: jax.numpy.where(dones["__all__"], new, old), *both)
        return *now, rewards, dones, info

    def step_env(self, key, state, actions):
        raise NotImplementedError

    def get_avail_actions(self, state):
        raise NotImplementedError


class Battle(Restarting):
    """It shows its clock. Action 1 wins, and is legal only on the third step, which is the last."""

    agents, max_steps = ["a"], 3
    observation_space, action_space = Functional.observation_space, Functional.action_space

    def get_legal_moves(self, state):
        return {"a": np.float32([1, 0, 0]) + np.float32([0, 1, 0]) * (state["clock"] == 2)}

    def show(self, clock):
        return {"a": clock[None], "world_state": clock * np.ones(7)}, {"clock": clock}

    def reset(self, key):
        import jax

        return self.show(jax.numpy.int32(0))

    def step_env(self, key, state, actions):
        clock, won = state["clock"] + 1, actions["a"] == 1
        return *self.show(clock), {"a": 1.0 * won}, {"__all__": won | (clock >= 3)}, {}


class Wrapper:
    def __init__(self, env):
        self._env = env

    def __getattr__(self, name):
        return getattr(self._env, name)

    def step(self, key, state, actions):
        return self._env.step(key, state, actions)


@pytest.mark.slow
@pytest.mark.parametrize("wrapped", [False, True])
def test_jaxmarls_time_limit_is_a_truncation_unless_the_game_ends_too(wrapped):
    pytest.importorskip("jax")
    bridge = JaxBridge(Wrapper(Battle()) if wrapped else Battle(), 2, "action_mask")
    bridge.reset(0, None)
    for _ in range(2):
        for actions in ([0, 0], [0, 0], [0, 1]):
            shown, _, terminated, truncated, _ = bridge.step({"a": np.array(actions)})
        assert (terminated.tolist(), truncated.tolist()) == ([False, True], [True, False])
        assert bridge.resets_in_step if wrapped else shown["a"].tolist() == [[3], [3]]
        assert not bridge.reset(1, {"reset_mask": np.ones(2, bool)})[0]["a"].any()


@pytest.mark.slow
def test_jaxmarls_legal_moves_and_world_state_are_used():
    pytest.importorskip("jax")
    with closing(trainer(Battle, "policy=mappo")) as made:
        assert (made.plan.env.state.shape, made.plan.findings) == ((7,), ())
        result = play(made, 30)
    (rows,) = result.batches.values()
    assert result.totals.means()["episode/length"] == 3 and set(rows.flat[:, 0]) == {0, 1, 2, 3}
    assert np.array_equal(rows.state, rows.flat.repeat(7, axis=1))
