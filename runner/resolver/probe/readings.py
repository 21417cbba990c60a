"""The search for a way to call an env that has failed at once: try the readings, keep what works.

A *reading* is some `adapter` settings. If one works it is a repair; of several, the user chooses.
"""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass, replace
from itertools import islice, product
from typing import Any, NamedTuple, get_args

from runner.config.arguments import places_with
from runner.core.findings import Fault, Finding, Findings, as_overrides
from runner.core.settings import AUTO, ActionForm
from runner.environments.adapters.described import PARTS, Described, as_dict
from runner.environments.adapters.detect import AGENTS
from runner.environments.adapters.protocol import has_info
from runner.environments.spaces.declared import kind_of
from runner.environments.spaces.values import is_sequence
from runner.environments.vector.checksums import checksums
from runner.environments.vector.random_play import play
from runner.process.watchdog import WATCHDOG
from runner.resolver.probe import methods
from runner.resolver.probe.misreadings import FROM_WRONG_API
from runner.resolver.probe.results import WORDS, misnamed, namings, shape_of, swaps_reward_and_done
from runner.resolver.probe.trials import Opener, WatchedFactory
from runner.usercode.calls import offered
from runner.usercode.config_dict import NO_OPTION
from runner.usercode.source import returned_names

Reading = dict[str, Any]
MOST_LISTED, MOST_NAMINGS, MOST_REALS, TRIAL_STEPS = 6, 3, 256, 20
HOME_MADE_APIS = (AUTO, "gymnasium", "per_agent", "rllib", "parallel")
ANY_RESULT = {"step_returns": ("_",)}  # under which any `step` that returns has been understood
FEW_REALS, MANY_REALS = range(1, 9), range(9, 41)  # in an action whose size the env does not state
GUESSED_LENGTH, MOST_SHARING, SECONDS_TO_GUESS = 100, 200, 30
LACKS = re.compile(rf"(?:{NO_OPTION} |needs a value for |\) raised KeyError: ')(\w+)")


class Start(NamedTuple):
    """A way to begin an episode, and what it shows."""

    reading: Reading
    observation: Any
    state: Any = None


def with_readings(factory: WatchedFactory, seed: int, api: str, first: Finding) -> Finding | None:
    """What the first fault becomes, if another reading of the env may get past it."""
    if (lacking := LACKS.search(first.message)) and not first.when:
        return None if factory.settings.adapter.arguments else _with_defaults(first, lacking[1])
    if first.code not in (*FROM_WRONG_API, "not-an-env") or api not in HOME_MADE_APIS:
        return None
    readings: list[Reading] = []
    # A fault in a later step is the env's own. And the search reads whatever attributes it has.
    with suppress(Exception):
        if not re.match(r"step (?!1 )", first.when):
            readings += (search := Search(factory, seed)).readings()[:MOST_LISTED]
    if not readings:
        return None
    doubts = list(search.doubts(readings[0]))
    if len(readings) == 1 and not doubts:
        message = "the env follows no convention that we know, but one way to call it works"
        return Finding("home-made", message, "repair", first.where, changes=readings[0])
    message = "the env follows no convention that we know, and must be described"
    got, note = f"as it is, {first.message}", "; ".join(doubts)
    help = _choice("it plays with", readings)
    if first.code == "no-space":  # which says what is missing better than that
        return replace(first, agents=(), note=note, help=f"{help}\n  {first.help}")
    return Finding(
        "home-made", message, where=first.where, got=got, trace=first.trace, note=note, help=help
    )


def _choice(start: str, readings: list[Reading]) -> str:
    which = "each of these; add the right one" if readings[1:] else "this; add it if it is right"
    return "\n".join([f"{start} {which}", *(f"    {as_overrides(each)}" for each in readings)])


def _with_defaults(first: Finding, name: str) -> Finding | None:
    """Only a parser is taken unasked: code would have to run, and a table may be of any run."""
    readings = [{"arguments": place} for place in islice(places_with(name), MOST_LISTED)]
    if len(readings) == 1 and readings[0]["arguments"].endswith(".py"):
        message = f"the constructor needs {name}, and gets the defaults of the parser that has it"
        return Finding("home-made", message, "repair", first.where, changes=readings[0])
    help = "\n  or ".join(filter(None, [_choice(f"{name} has a value in", readings), first.help]))
    return replace(first, help=help) if readings else None


class Search:
    """Tries readings on one copy of the env. Settings that the user has given stay."""

    def __init__(self, factory: WatchedFactory, seed: int) -> None:
        self.factory, self.seed, self.given = factory, seed, factory.settings.adapter
        raw = WatchedFactory(factory.settings, factory.envs)
        raw.is_raw = True
        raw.envs.close()
        self.env = raw.build(seed).env
        self.methods, self.takes_argmax = (
            methods.Methods(self.env),
            methods.mentions(self.env, "argmax"),
        )
        self.order_is_doubtful = False  # whether a result fitted a naming that then failed to play
        self.deadline = time.monotonic() + SECONDS_TO_GUESS
        self.counts = methods.counts(self.env, methods.ACTIONS)

    def readings(self) -> list[Reading]:
        """Those whose parts the author has named suitably come first."""
        given, found = self.given, list[Reading]()
        resets = [given.reset] if given.reset != "reset" else self.methods.resets()
        steps = [given.step] if given.step != "step" else self.methods.steps()
        for widths in (FEW_REALS, MANY_REALS):
            for reset, step in () if found else product(resets, steps):
                for start in self._starts(reset):
                    base = start.reading | {"reset": reset, "step": step}
                    found += (new := list(self._readings_from(base, start, widths)))
                    if new and "reset_returns" not in start.reading:
                        break  # the whole of what reset returns is the observation
        return sorted(found, key=lambda each: (len(self._misnamed(each)), "agents" in each))

    def _starts(self, reset: str) -> Iterator[Start]:
        method, given = getattr(self.env, reset, None), self.given
        with suppress(Exception, SystemExit):
            WATCHDOG.beats += 1
            assert method
            result = method(**offered(method, seed=self.seed, options=None))
            if given.reset_returns or given.observe:
                shim = Described(self.env, replace(given, reset=reset, step=reset, agents=None))
                result = shim.reset(**offered(method, seed=self.seed, options=None))
            returns = ("observations", "info")[: 1 + has_info(self.env, result)]
            result = result[0] if returns[1:] else result
            starts = [
                Start({"reset_returns": returns} if is_dataclass(result) else {}, as_dict(result))
            ]
            if isinstance(result, tuple) and len(names := returned_names(method)) == len(result):
                starts += _parts(result, names)
            for getter in self.methods.getters() if shape_of(result) is None else ():
                with suppress(Exception):
                    starts.append(Start({"observe": getter}, getattr(self.env, getter)()))
            yield from [each for each in starts if shape_of(each.observation) is not None]

    def _readings_from(self, base: Reading, start: Start, widths: range) -> Iterator[Reading]:
        """Of the forms of an action, the first that works is as good as any."""
        for team in self._teams(start.observation, getattr(self.env, base["step"])):
            for candidates in self._actions(widths):
                tried = (base | team | x | form for x in candidates for form in self._forms(x))
                yield from next(filter(None, (self._working(each, start) for each in tried)), [])

    def _teams(self, observation: Any, step: Any) -> list[Reading]:
        """Who the agents are: one, one for each entry, or several that all see the whole."""
        if self.given.api != AUTO or self.given.agents:
            return [{"api": "per_agent"} if self.given.agents else {}]
        counts = [n for n in methods.counts(self.env, AGENTS) if n > 1]
        counts = counts or [n for n in [methods.required(step)] if n > 1]
        is_dict = isinstance(observation, Mapping)
        entries = (
            [*observation.values()] if is_dict else observation if is_sequence(observation) else []
        )
        by_entry = [{"api": "rllib" if is_dict else "per_agent"}]
        if len(entries) in counts:
            return by_entry
        has_rows = is_dict or (len(entries) > 0 and is_sequence(entries[0]))
        counts = counts or ([] if has_rows else methods.counts(self.env, methods.AMOUNT))
        shared = [{"api": "per_agent", "agents": n} for n in counts if 1 < n <= MOST_SHARING]
        return [*by_entry * has_rows, *shared[: methods.MOST_TRIED], {"api": "gymnasium"}]

    def _actions(self, widths: range) -> list[list[Reading]]:
        """Of each list, the first that works is meant. A count may be of choices, or of reals."""
        declared = getattr(self.env, "action_space", None)
        entries: Any = declared.values() if isinstance(declared, Mapping) else declared
        entries = entries if isinstance(declared, Mapping | list | tuple) else [declared]
        is_declared = callable(declared) or any(map(kind_of, entries))
        if self.given.actions or is_declared or getattr(self.env, "action_spaces", None):
            return [[{}]] * (widths is FEW_REALS)
        choices = [n for n in self.counts if n > 1] if self.counts else [2]
        stated = [n for n in self.counts if n <= MOST_REALS]
        choices, stated = (choices, stated) if widths is FEW_REALS else ([], [])
        bounds = methods.likely_bounds(self.env)
        reals = [(each,) * n for n in dict.fromkeys([*stated, *widths]) for each in bounds]
        return [[{"actions": each} for each in kind] for kind in (choices, reals)]

    def _forms(self, actions: Reading) -> list[Reading]:
        """One-hot vectors work wherever real numbers do, so an env must show that it means them."""
        if self.given.action_form:
            return [{}]
        forms: list[Reading] = [{}, *({"action_form": each} for each in get_args(ActionForm))]
        forms = forms if methods.mentions(self.env, "torch") else forms[:-1]
        if isinstance(reals := actions.get("actions"), tuple) and len(reals) not in self.counts:
            if time.monotonic() > self.deadline:  # these are never more than suggestions
                return []
            if len(reals) in MANY_REALS:
                return [x for x in forms if x.get("action_form") in (None, "array", "tensor")]
        may_be_hot = not actions or (actions["actions"] in self.counts and self.takes_argmax)
        return forms + [each | {"one_hot": True} for each in forms[:2] if may_be_hot]

    def _working(self, reading: Reading, start: Start) -> list[Reading]:
        """The ways to complete that reading which play, and in which the actions matter."""
        result = self._result(reading)
        if result is None or (
            reading.get("action_form") == "flat" and not self._reads_all_actions(reading)
        ):
            return []
        is_counted = not reading.get("agents") or methods.counts(self.env, AGENTS)
        names = returned_names(getattr(self.env, reading["step"]))
        if is_counted and not swaps_reward_and_done(names) and self._plays(reading):
            return [self._shortest(reading)]
        values = [*map(as_dict, result if isinstance(result, tuple | list) else [result])]
        observed, state = map(shape_of, start[1:])
        found = namings(
            values, names, observed, state, bool(reading.get("observe") or self.given.observe)
        )
        named = [
            reading | {"step_returns": each}
            for each in islice(found, MOST_NAMINGS * (not self.given.step_returns))
        ]
        each_own = (
            tuple("rewards" if x not in PARTS else x for x in named[0]["step_returns"])
            if named
            else ()
        )
        if each_own.count("rewards") == reading.get("agents", self.given.agents):  # as in r1, r2
            return [
                self._shortest(x)
                for x in [reading | {"step_returns": each_own}, *named]
                if self._plays(x)
            ]
        if not is_counted:  # then only a reward for each agent shows how many there are
            named = [x for x in named if shape_of(values[x["step_returns"].index("rewards")])]
        working = [self._shortest(each) for each in named if self._plays(each)]
        self.order_is_doubtful |= 0 < len(working) < len(named)
        return working

    def _reads_all_actions(self, reading: Reading) -> bool:
        """An env may read the start of a team's joined actions, and ignore the rest."""
        actions, is_team = reading.get("actions"), reading.get("api", self.given.api) != "gymnasium"
        is_guess = isinstance(actions, tuple) and len(actions) > 1
        return is_team and not (
            actions and is_guess and self._result(reading | {"actions": actions[1:]})
        )

    def _result(self, reading: Reading) -> Any:
        """What the env's `step` returns, if it does."""
        shim = None
        with suppress(Fault):
            vector = self._opener(reading | ANY_RESULT).open(0)
            shim = vector.env_copy(0).wrapped.env
            list(islice(play(vector, 0), 2))
        return shim and shim.latest_result

    def _opener(self, reading: Reading) -> Opener:
        factory = WatchedFactory(self.factory.settings.with_adapter(reading), self.factory.envs)
        return Opener.of(
            factory, self.seed, reuses=True, plain_actions=self.given.plain_actions is not False
        )

    def _plays(self, reading: Reading) -> bool:
        found, plays = Findings(), []
        with suppress(Fault):
            for moves in range(2):
                vector = self._opener(reading).open(0, found.add)
                plays.append(checksums(vector, TRIAL_STEPS, moves=moves).play)
        return len(plays) == 2 and plays[0] != plays[1] and not found.faults()

    def _shortest(self, reading: Reading) -> Reading:
        """Without what goes without saying, and with a limit for episodes that have no end."""
        if "done" not in reading.get("step_returns", ["done"]) and not self.given.max_episode_steps:
            lengths = [n for n in methods.counts(self.env, methods.LENGTH) if n > 1]
            reading = reading | {"max_episode_steps": max(lengths, default=GUESSED_LENGTH)}
        return {key: value for key, value in reading.items() if getattr(self.given, key) != value}

    def _misnamed(self, reading: Reading) -> list[str]:
        names = returned_names(getattr(self.env, reading.get("step", self.given.step)))
        usual = ["observations", "rewards", *["_"] * (len(names) - 2)]
        return misnamed(reading.get("step_returns", self.given.step_returns or usual), names)

    def doubts(self, reading: Reading) -> Iterator[str]:
        """What trying cannot tell."""
        if reading.keys() & {"reset", "step", "observe"}:
            yield "the methods are guessed from their names"
        for name in self._misnamed(reading):
            yield f"check that {name} is what it is taken for: a reward is made as large as can be"
        if self.order_is_doubtful and "step_returns" in reading:
            yield "check the order of the values that step returns"
        returns = reading.get("step_returns", ())
        if "done" in returns and "_" in returns[: returns.index("done")]:
            yield "check that the value that is dropped, as _, says nothing of rewards or ends"
        if isinstance(actions := reading.get("actions"), tuple):
            yield "put in the true bounds of real actions"
        elif actions and actions not in self.counts:
            yield "put in the true number of actions"
        if "max_episode_steps" in reading:
            yield "step returns no `done`, so put in the true length of an episode"


def _parts(result: tuple[Any, ...], names: list[str]) -> Iterator[Start]:
    """With each value as the observations. Of the others, one may be a state, and one masks."""
    masks = [n for n, name in enumerate(names) if re.search(WORDS["masks"], name.lower())][:1]
    arrays = [n for n, x in enumerate(result) if n not in masks and shape_of(x) is not None]
    for view in arrays:
        states = [
            n for n in arrays if n != view and re.search(WORDS["observations"], names[n].lower())
        ][:1]
        taken = (
            {view: "observations"} | dict.fromkeys(states, "state") | dict.fromkeys(masks, "masks")
        )
        returns = tuple(taken.get(n, "_") for n in range(len(result)))
        yield Start({"reset_returns": returns}, result[view], *(result[n] for n in states))
