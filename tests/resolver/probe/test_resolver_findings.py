"""A small broken env for each finding of the resolver, and none for correct envs."""

import inspect
import os
import random
import re
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Sequence, Tuple
from pettingzoo.utils import BaseParallelWrapper, BaseWrapper
from signal_envs import LAMPS, InDicts, InTuples, Lone, Pair, Passing, Turns, lit
from support import findings, plan


def lone(**members):
    return type("Mine", (Lone,), members)


def with_spaces(**spaces):
    def __init__(self):  # noqa: N807
        Lone.__init__(self)
        vars(self).update(spaces)

    return __init__


def changed(base, position, change):
    """The env, with one of step's five values changed."""

    def step(self, actions):
        result = list(base.step(self, actions))
        result[position] = change(result[position])
        return tuple(result)

    return type("Mine", (base,), {"step": step})


def line_of(finding):
    file, number = re.match(r"(.*):(\d+)  ", finding.where).groups()
    return Path(file).read_text(encoding="utf-8").splitlines()[int(number) - 1].strip()


class FromGlobals(Lone):
    def show(self):
        self.lamp = (random.randrange(3) + np.random.randint(3)) % 3
        return lit(self.lamp)


class Tolled(Passing):
    """The agent that comes on the last step is paid, though it never acts."""

    def step(self, actions):
        seen, rewards, *rest = super().step(actions)
        return seen, {**rewards, **dict.fromkeys(seen, -0.1)}, *rest


@pytest.mark.parametrize(
    "env", [Lone, Pair, Turns, Passing, InTuples, InDicts, FromGlobals, Tolled]
)
def test_correct_envs_get_no_finding(env):
    assert findings(env, "mapping=shared") == []


class Silent(Lone):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)


class Drawn(Lone):
    def __init__(self):
        super().__init__()
        self.action_space = Discrete(3 + random.randrange(1000))


class Growing(Lone):
    def __init__(self):
        self.observation_space, self.action_space = LAMPS, Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.action_space = Discrete(3 + seed % 5)
        return super().reset(seed=seed)


class Communal(Lone):
    board = {}

    def show(self):
        self.board["seen"] = super().show()
        return self.board["seen"]

    def pay(self, action):
        return float(self.board["seen"][action])


class Remembering(Lone):
    wealth = 0

    def pay(self, action):
        self.wealth += 1
        return self.wealth


class Immortal(Turns):
    def step(self, action):
        if action is not None:
            super().step(action)
            self.terminations["south"] = True


class Padded(BaseParallelWrapper):
    def __init__(self):
        super().__init__(
            type("Unlike", (Pair,), {"action_space": lambda _, a: Discrete(ord(a[0]))})()
        )

    def action_space(self, agent):
        return Discrete(200)


class Masked(Lone):
    def __init__(self):
        super().__init__()
        self.observation_space = Dict(lamps=LAMPS, action_mask=MultiBinary(3))

    def show(self):
        return {"lamps": super().show(), "action_mask": np.ones(3, np.int8)}


ONLY = Lone()
MASK = "action_mask"
BROKEN = [
    ("error", "not-an-env", lambda: 3),
    ("error", "no-space", lone(__init__=lambda self: None)),
    ("error", "unsupported-space", lone(__init__=with_spaces(action_space=Sequence(LAMPS)))),
    ("error", "too-large", lone(__init__=with_spaces(action_space=Discrete(10**12)))),
    ("error", "too-large", Lone, "model.hidden=[1000000,1000000]"),
    ("error", "reset-returns-nothing", Silent),
    ("error", "bad-result", lone(step=lambda self, action: None)),
    ("repair", "home-made", lone(step=lambda self, action: (lit(0), action, True))),
    ("error", "home-made", changed(Lone, 2, lambda ended: "no")),
    ("repair", "one-reward", changed(Pair, 1, lambda rewards: 1.0)),
    ("error", "bad-reward", lone(pay=lambda self, action: None)),
    ("error", "bad-reward", lone(pay=lambda self, action: [1, 2])),
    ("error", "not-finite", lone(pay=lambda self, action: np.inf)),
    ("error", "unknown-agent", changed(Pair, 1, lambda rewards: {"nroth": 1})),
    ("error", "unknown-agent", changed(Pair, 0, lambda seen: {"east": lit(0)})),
    ("error", "space-mismatch", changed(Lone, 0, lambda seen: seen[:2])),
    ("error", "bad-mask", lone(action_masks=lambda self: [1, 1])),
    ("error", "empty-mask", lone(info=lambda self: {MASK: [0, 0, 0]})),
    ("error", "exception", lone(pay=lambda self, action: 1 / 0)),
    ("error", "copies-disagree", Drawn),
    ("error", "space-changed", Growing),
    ("error", "shared-state", Communal),
    ("error", "same-object", lambda: ONLY),
    ("error", "turn-order", Immortal),
    ("error", "stalled", type("Mine", (Passing,), {"step": lambda *_: ({}, {}, {}, {}, {})})),
    ("error", "unknown-ids", Passing),
    ("error", "unknown-attribute", Lone, "+metrics.x.attribute=lump"),
    ("error", "unknown-tag", Lone, "objective=episode/retrun"),
    ("error", "bad-model", Lone, "model=cnn"),
    ("error", "stale-reset", Remembering),
    ("warning", "not-reproducible", lone(pay=lambda self, action: os.urandom(1)[0])),
    ("repair", "unused-mask", lone(info=lambda self: {"legal": [1, 0, 1]})),
    ("repair", "unused-mask", lone(info=lambda self: {"legal_moves": [2]})),
    ("repair", "unused-mask", lone(valid_actions=lambda self: [2])),
    ("error", "unused-mask", lambda: gymnasium.wrappers.FlattenObservation(Masked())),
    ("error", "missing-mask", lone(info=lambda self: {MASK: [1, 0, 1]} if self.round else {})),
    ("warning", "missing-mask", lone(info=lambda self: {MASK: [1, 0, 1]} if self.lamp else {})),
    ("repair", "lookalike-agents", Padded, "mapping=shared"),
    ("error", "unseen-metric", Lone, f"+metrics.x.info={'z' * 5}"),
    ("warning", "out-of-bounds", changed(Lone, 0, lambda seen: seen + 1)),
    ("repair", "boxed-reward", lone(pay=lambda self, action: np.ones(1))),
    ("note", "info-keys", lone(info=lambda self: {"rounds": self.round})),
]


@pytest.mark.parametrize("case", BROKEN, ids=[case[1] for case in BROKEN])
def test_each_broken_env_gets_its_one_finding(case):
    level, code, env, *overrides = case
    found = [f for f in findings(env, *overrides) if f.level != "note" or level == "note"]
    assert [(finding.level, finding.code) for finding in found] == [(level, code)]
    assert level == "repair" or found[0].help or found[0].trace or found[0].got


@pytest.mark.parametrize(
    ("env", "fix"),
    [
        (Drawn, "adapter.construction_seed=0"),
        (Communal, "resources.envs_per_worker=1"),
        (lone(info=lambda self: {"legal": [1, 0, 1]}), "adapter.mask_key=legal"),
        (Passing, "mapping=shared"),
    ],
)
def test_the_override_that_a_finding_offers_ends_it(env, fix):
    assert fix in str(findings(env)[0])
    assert findings(env, fix) == []


def test_shared_state_is_named():
    assert findings(Communal)[0].note == "playing changes Communal.board"


def test_a_space_is_traced_through_the_attribute_that_its_method_returns():
    class Stored(Pair):
        def action_space(self, agent):
            return self.moves

        def reset(self, seed=None, options=None):
            self.moves = Discrete(3 + seed % 5)
            return super().reset(seed)

    assert line_of(findings(Stored)[0]) == "self.moves = Discrete(3 + seed % 5)"


def test_one_agents_mismatch_does_not_suggest_a_new_space_for_all():
    (finding,) = findings(changed(Pair, 0, lambda seen: {**seen, "south": np.zeros(4)}))
    assert finding.agents == ("south",)
    assert "like those of north" in finding.help


def test_strict_makes_a_repair_a_fault():
    (finding,) = findings(lone(pay=lambda self, action: np.ones(1)), "check.strict=true")
    assert (finding.level, finding.code) == ("error", "boxed-reward")


def test_all_faults_come_at_once_and_merge_across_agents():
    env = changed(changed(Pair, 1, lambda r: dict.fromkeys(r)), 0, lambda o: dict.fromkeys(o, "?"))
    assert {(finding.code, finding.agents) for finding in findings(env)} == {
        ("bad-reward", ("north", "south")),
        ("space-mismatch", ("north", "south")),
    }


class Passive(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation


class Clock(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return np.append(observation, 0.5)


class Homemade:
    """A wrapper with no base class, and its own name for the env inside."""

    def __init__(self, game):
        self.game = game
        self.observation_space, self.action_space = game.observation_space, game.action_space

    def reset(self, seed=None):
        return self.game.reset(seed=seed)

    def step(self, action):
        return self.game.step(action)


class TurnClock(BaseWrapper):
    def observe(self, agent):
        return np.append(super().observe(agent), 0.5)


@pytest.mark.parametrize(
    ("env", "culprit"),
    [
        (lambda: Passive(Clock(Passive(Lone()))), Clock.observation),
        (lambda: Homemade(Clock(Lone())), Clock.observation),
        (lambda: BaseWrapper(TurnClock(Turns())), TurnClock.observe),
    ],
)
def test_the_stale_wrapper_is_named_among_several(env, culprit):
    (finding,) = findings(env)
    assert finding.code == "stale-space"
    assert f":{inspect.getsourcelines(culprit)[1]}  {culprit.__qualname__}" in finding.where
    assert "Box(-np.inf, np.inf, (4,), np.float32)" in finding.help


class SilentPair(Pair):
    def reset(self, seed=None, options=None):
        super().reset(seed)


@pytest.mark.parametrize(
    ("env", "method"),
    [
        (lambda: Passive(Silent()), "Silent.reset"),
        (lambda: BaseParallelWrapper(SilentPair()), "SilentPair.reset"),
        (lambda: Passive(changed(Lone, 0, lambda seen: seen[:2])()), "Mine.step"),
        (lambda: Passive(lone(pay=lambda self, action: np.nan)()), "Mine.step"),
    ],
)
def test_an_innocent_wrapper_is_not_blamed(env, method):
    assert method in findings(env)[0].where


def test_no_wrapper_is_blamed_for_what_only_a_scenario_brings_about():
    class Levels(Lone):
        def reset(self, *, seed=None, options=None):
            self.level = options["level"]
            return super().reset(seed=seed)

        def pay(self, action):
            return np.nan if self.level else 0.0

    scenarios = "train.scenarios=[{level:0},{level:1,name:hard}]"
    (finding,) = findings(lambda: Passive(Levels()), scenarios)
    assert finding.code == "not-finite" and "Passive" not in str(finding)


def test_an_inner_reset_that_need_return_nothing_hides_no_fault_of_step():
    class Adapting(gymnasium.Wrapper):
        def reset(self, *, seed=None, options=None):
            self.env.reset(seed=seed)
            return self.env.show(), {}

        def step(self, action):
            raise ArithmeticError

    (finding,) = findings(lambda: Adapting(Silent()))
    assert "ArithmeticError" in finding.message


@pytest.mark.parametrize(
    ("env", "line"),
    [
        (Growing, "self.action_space = Discrete(3 + seed % 5)"),
        (Drawn, "self.action_space = Discrete(3 + random.randrange(1000))"),
    ],
)
def test_a_finding_about_a_space_points_at_the_line_that_sets_it(env, line):
    assert line_of(findings(env)[0]) == line


def test_a_list_of_varying_length_is_sent_to_pad_and_mask():
    env = lone(
        __init__=with_spaces(observation_space=Dict(jobs=LAMPS)),
        show=lambda self: {"jobs": Lone.show(self)[: self.lamp + 1]},
    )
    assert "wrappers.pad.key=jobs" in findings(env)[0].help


def test_an_env_that_wants_an_action_from_everybody_is_told_who_gets_one():
    class Greedy(Passing):
        def step(self, actions):
            self.first = next(iter(actions)) if not self.round else self.first
            return actions[self.first] is None or super().step(actions)

    assert "actions.items()" in findings(Greedy, "mapping=shared")[0].help


def test_ids_that_are_objects_without_names_do_not_share_a_seat():
    class Objects(Pair):
        def __init__(self):
            self.possible_agents = [object(), object()]

    assert plan(Objects, "mapping=shared").env.open_ended


def test_an_image_with_fractions_keeps_them():
    env = lone(
        __init__=with_spaces(observation_space=Tuple([Box(0, 255, (8, 8), np.uint8)])),
        show=lambda self: (np.full((8, 8), Lone.show(self)[0] / 2),),
    )
    resolved = plan(env)
    assert not resolved.env.as_bytes
    assert [finding.code for finding in resolved.findings] == ["fractions"]


def test_a_hang_shows_where():
    class Waiting(Lone):
        def pay(self, action):
            time.sleep(600)

    (finding,) = findings(Waiting, "resources.step_timeout=0.5")
    assert (finding.code, line_of(finding)) == ("hang", "time.sleep(600)")


def test_an_env_that_ends_its_process():
    env = lone(pay=lambda self, action: os._exit(3))
    assert [finding.code for finding in findings(env, "resources.step_timeout=60")] == ["crash"]
