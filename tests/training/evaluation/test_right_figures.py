"""Figures that have one right value, whoever plays and with whatever resources."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from signal_envs import ROUNDS, Lone, Pair
from support import findings, plan, play, train, trainer

import runner
from runner.core.batch import OPEN
from runner.core.moments import Moments
from runner.core.progress import Progress

RETURN = "eval/episode/return"


def evaluated(env, *overrides):
    return trainer(env, *overrides).evaluate(final=True).tags()


def always_one(observation):
    return 1


class Race(Lone):
    """Only ten ones in a row finish it, which the check's random play does not see."""

    length = 10

    def reset(self, *, seed=None, options=None):
        self.streak = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.streak = (self.streak + 1) * (action == 1)
        done = self.streak == self.length
        info = {"home": done, "is_success": self.streak > 5, "half_way": self.streak == 5}
        info |= {"goal_reached": self.streak > 7, "arrived": self.streak == 8}
        return self.show(), float(done), done, False, info


SCRIPT = f"policy.script={__name__}.always_one"


def test_an_outcome_is_counted_once_and_a_flag_of_each_step_is_averaged():
    tags = evaluated(Race, SCRIPT, "eval.max_steps=20")
    assert [tags[f"eval/env/{key}"] for key in ("home", "is_success", "half_way")] == [1, 1, 0.1]
    assert (tags["eval/env/goal_reached"], tags["eval/env/arrived"]) == (1, 0.1)
    asked = evaluated(Race, SCRIPT, "eval.max_steps=20", "+metrics.home.reduce=mean")
    assert asked["eval/env/home"] == 0.1


class Arrivals(Pair):
    """North arrives on the first step. South never does."""

    def step(self, actions):
        self.round += 1
        ended = {agent: agent == "north" or self.round == ROUNDS for agent in self.agents}
        infos = {agent: {"home": agent == "north"} for agent in self.agents}
        result = self.show(), dict.fromkeys(ended, 0.0), ended, dict.fromkeys(ended, False), infos
        self.agents = [agent for agent in self.agents if not ended[agent]]
        return result


def test_each_agents_outcome_counts_whenever_it_ends():
    tags = evaluated(Arrivals)
    assert [tags[f"eval/env/home{who}"] for who in ("", "/north", "/south")] == [0.5, 1, 0]


class Marathon(Race):
    length = 1100


def test_an_episode_that_only_good_play_ends_is_played_to_its_end(monkeypatch):
    monkeypatch.setattr("runner.rollout.workers.evaluation_pool.MOST_RANDOM_STEPS", 100)
    tags = evaluated(Marathon, SCRIPT, "eval.episodes=1")
    assert (tags[RETURN], tags["eval/episode/length"]) == (1, 1100)


class Luck(Lone):
    def pay(self, action):
        return self.np_random.random()


class GlobalLuck(Lone):
    def pay(self, action):
        return np.random.random()


@pytest.mark.parametrize(
    ("env", "overrides", "tag"),
    [
        (Luck, [], RETURN),
        (GlobalLuck, [], RETURN),
        (None, ["env=auction", "env.private_values=true", SCRIPT], "eval/env/efficiency"),
    ],
)
def test_every_run_of_a_seed_meets_the_same_episodes(env, overrides, tag):
    other = [] if overrides else ["policy.script=random"]
    first = evaluated(env, *overrides, "eval.episodes=7", "resources.envs_per_worker=2")
    second = evaluated(env, *overrides, *other, "eval.episodes=7", "resources.envs_per_worker=5")
    assert first[tag] == pytest.approx(second[tag])


class Rigged(Pair):
    def reset(self, seed=None, options=None):
        self.winner = options["winner"]
        return super().reset(seed)

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, {agent: float(agent == self.winner) for agent in rewards}, *rest


def test_every_scenario_is_played_from_every_seat():
    scenarios = "train.scenarios=[{winner:north},{winner:south},{winner:north},{winner:south}]"
    assert evaluated(Rigged, "mapping=self_play", scenarios)["eval/self_play/score"] == 0.5


class KeepsOptions(Lone):
    def reset(self, *, seed=None, options=None):
        self.options = options
        return super().reset(seed=seed)

    def after_a_rare_event(self):
        return {"penalty": self.options["fine"]}


def test_what_the_env_may_read_or_log_late_is_not_refused():
    late = ["train.scenarios=[{fine:1,name:cheap}]", "+constraints.penalty.at_most=1"]
    assert findings(KeepsOptions, *late) == []


def test_a_constraint_whose_metric_never_came_fails_the_run(tmp_path):
    with pytest.raises(runner.Fault, match="unseen-constraint"):
        train(tmp_path, KeepsOptions, "+constraints.penalty.at_most=1")
    assert list(tmp_path.glob("checkpoints/step_*128.pt"))


class Fines(Pair):
    def infos(self):
        return {agent: {"fine": 1.0 if agent == "north" else 9.0} for agent in self.agents}


def test_a_constraint_leaves_out_the_cost_of_an_opponent_that_does_not_learn():
    own = ["+constraints.fine.at_most=2", "+policies.south.script=random"]
    (constraint,) = plan(Fines, *own).settings.all_constraints
    assert evaluated(Fines, *own)[f"eval/{constraint.tag}"] == 1


def test_a_rival_does_not_bear_the_cost_of_a_bound_on_another():
    own = ["+constraints.fine.north.at_most=2", "+metrics.fine.reduce=sum"]
    (rows,) = play(trainer(Fines, *own), ROUNDS).batches.values()
    costs = [set(rows.metrics[(rows.agent == n) & (rows.next != OPEN), 0]) for n in (0, 1)]
    assert costs == [{1}, {0}]


def after_batches(returns, episodes=4):
    """The progress after each batch, whose episodes have those returns."""
    progress = Progress()
    for batch in np.reshape(returns, (-1, episodes, 1)):
        progress.add_episodes("episode/return", Moments.of(batch))
        progress.metrics = {"episode/return": batch.mean()}
        yield progress


def last_best(returns):
    batches = enumerate(after_batches(returns))
    return max(n for n, each in batches if each.beats_best("episode/return", each.metrics))


@pytest.mark.parametrize("seed", range(5))
def test_the_best_weights_are_not_a_lucky_batchs_nor_those_after_a_collapse(seed):
    noise = np.random.default_rng(seed).normal(0, 1, 960)
    assert last_best(noise + np.linspace(0, 0.1, 960)) > 220
    assert 100 <= last_best(noise - 3 * (np.arange(960) >= 480)) < 120


def test_one_lucky_batch_does_not_stop_a_run():
    rule = plan(Lone, "train.stop={metric:episode/return,at_least:0.5}").settings.train
    noise = np.random.default_rng(0).normal(0, 1, 960)
    assert not any(each.limit_reached(rule) for each in after_batches(noise))
    assert any(each.limit_reached(rule) for each in after_batches(noise + 2))


def test_the_best_weights_of_a_contest_are_its_latest(tmp_path):
    train(tmp_path, None, "env=auction", "train.total_steps=512", "policy.lr=0.05")
    best = torch.load(tmp_path / "checkpoints" / "best.pt", weights_only=True)
    assert best["progress"]["steps"] == 512


class Wired(Lone):
    def __init__(self):
        self.observation_space = Dict(
            links=Box(0, 1, (3,)), miles=Box(0, 99, (2,)), lamp=Box(0, 1, (3,))
        )
        self.action_space = Discrete(3)

    def show(self):
        return {
            "links": np.float32([0, 1, 0.5]),
            "miles": np.float32([20, 40]),
            "lamp": super().show(),
        }


class Spy(torch.nn.Linear):
    seen = {}

    def __init__(self, inputs, outputs, layout):
        super().__init__(inputs, outputs)
        self.layout = layout

    def forward(self, x):
        self.seen.update({key: x[0, columns].tolist() for key, (columns, _) in self.layout.items()})
        return super().forward(x)


def test_a_users_network_sees_constant_inputs_in_their_proportions():
    trainer(Wired, f"model._target_={__name__}.Spy").step()
    assert Spy.seen['observation["links"]'] == [0, 1, 0.5]
    assert Spy.seen['observation["miles"]'] == [5, 10]
