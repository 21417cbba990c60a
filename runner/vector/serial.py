"""Copies of an ordinary env: one object each, stepped in turn."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from runner.adapters.detect import adapt
from runner.adapters.layers import find, layers
from runner.adapters.protocol import NOTHING, Adapter, ByAgent, Step
from runner.data.findings import Fault, Finding, fault, nearest
from runner.data.plan import name_of
from runner.data.seeds import derive
from runner.process.watchdog import WATCHDOG
from runner.spaces.masks import take_mask
from runner.spaces.observations import Taken
from runner.spaces.values import NUMERIC, numbers, sketch
from runner.store.format import Stream
from runner.vector.base import Copies, Instance, Seen, Tick, by_value

MOST_IDLE_STEPS = 10_000
ONE_A_PROCESS = "resources.envs_per_worker=1"


@dataclass(kw_only=True)
class Game(Instance):
    adapter: Adapter
    seats: dict[Any, int] = field(default_factory=dict)  # by the env's own ids
    last: Step = field(
        default_factory=lambda: Step(NOTHING, NOTHING, NOTHING, NOTHING, (), NOTHING, True)
    )
    due: list[int] = field(default_factory=list)
    idle: int = 0
    spaces: tuple[Any, Any] = (NOTHING, NOTHING)  # of the agent that was seated last
    role: int = 0  # of that agent
    state: Callable[[], Any] | None = None
    settled: bool = False  # whether its agents keep their seats, though no plan gave them any
    looked: bool = False  # whether its spaces have been compared with the roster before
    cast: list[int] = field(default_factory=list)  # all its seats, while it goes in lockstep


@dataclass
class Pile:
    """Observations that one codec will pack together."""

    seats: list[int] = field(default_factory=list)
    takes: list[Taken] = field(default_factory=list)
    offered: list[int] = field(default_factory=list)  # positions that came with a mask
    masks: list[np.ndarray] = field(default_factory=list)


class Intake:
    """What the copies have returned during one tick."""

    def __init__(self) -> None:
        self.due: defaultdict[int, Pile] = defaultdict(Pile)
        self.final: defaultdict[int, Pile] = defaultdict(Pile)
        self.paid: list[int] = []
        self.rewards: list[Any] = []
        self.terminated: list[int] = []
        self.unseen: list[int] = []
        self.finished: list[int] = []
        self.cut: list[int] = []
        self.metrics: list[float] = []
        self.stated: list[int] = []
        self.states: list[Taken] = []


class PlainCopies(Copies):
    instances: list[Game]
    most_logged = 50_000

    def _build(self, first: int) -> None:
        self.instances, cores = [], set[int]()
        mask_key = self.codecs.mask_key
        for index in range(self.count):
            built = self.factory.build(derive(*self.stream, Stream.CONSTRUCTION, first + index))
            if (core := id(layers(built.env)[-1])) in cores:
                raise same_object(built.where("__init__"))
            cores.add(core)
            adapter = adapt(built.env, self.roster.api, mask_key, self.say)
            self.instances.append(Game(index, built, adapter=adapter))

    def instance(self, copy: int) -> Game:
        return self.instances[copy]

    def due(self) -> np.ndarray:
        return np.array([seat for game in self.instances for seat in game.due], int)

    def view(self, seat: int) -> tuple[Any, Any, Any]:
        game, agent = self.instances[self.seats.copy[seat]], self.seats.ids[seat]
        info = {**game.last.shared, **game.last.infos.get(agent, NOTHING)}
        return game.last.observations[agent], info, game.adapter.spaces(agent)[1]

    def check_spaces(self, copy: int) -> None:
        game = self.current = self.instances[copy]
        with self.blame(self.method):
            for agent in game.last.observations:
                self.roster.role(agent, game.adapter.spaces(agent), first_look=False)

    def reset(self, copies: np.ndarray) -> Tick:
        intake = Intake()
        with self.blame("reset"):
            self._reset_all([self.instances[copy] for copy in copies.tolist()], intake)
            return self._tick(intake, copies, fresh=True)

    def _reset_all(self, games: list[Game], intake: Intake) -> None:
        for game in games:
            self._reset(game, intake)

    def _reset(self, game: Game, intake: Intake, seed: int | None = None) -> None:
        WATCHDOG.beats += 1
        self._begin(game, seed)
        self._enter(game, game.adapter.reset(game.seed), intake)

    def _enter(self, game: Game, step: Step, intake: Intake) -> None:
        game.cast = []
        if self.seats.guests[game.index] and not game.settled:
            for seat in self.seats.release(game.index):
                del game.seats[self.seats.ids[seat]]
        if not game.looked:
            self._find_state(game.built.env)
            game.state = find(game.built.env, "state") if self.state_codec else None
        if not game.looked or not (self.roster.facts or game.settled):
            ids, closed = game.adapter.declared()
            for agent in ids if closed or not self.roster.facts else ():
                self._admit(game, agent)
            # Seating them anew would read every space again, in each episode of the probe.
            game.settled = closed and not self.roster.facts
        self._observe(game, step, intake)
        game.looked = True

    def step(self, values: np.ndarray) -> Tick:
        return self._step([game for game in self.instances if not game.last.over], values)

    def _step(self, games: list[Game], values: np.ndarray) -> Tick:
        intake, start = Intake(), 0
        actions = iter(self._unpack([seat for game in games for seat in game.due], values))
        with self.blame("step"):
            for game in games:
                WATCHDOG.beats += 1
                self.current, end = game, start + len(game.due)
                game.steps += 1
                if game.log is not None:
                    game.log.append(values[start:end])
                own = zip(game.last.observations, islice(actions, end - start), strict=True)
                self._play(game, dict(own), intake)
                start = end
            return self._tick(intake, np.array([game.index for game in games], int), fresh=False)

    def _play(self, game: Game, actions: dict[Any, Any], intake: Intake) -> None:
        if game.steps != self.max_steps:
            step = game.adapter.step(actions)
        else:
            step, cut = game.adapter.step_and_cut(actions)
            intake.cut += [game.index] * cut
        self._receive(game, step, intake)

    def _receive(self, game: Game, step: Step, intake: Intake) -> None:
        self._observe(game, step, intake)
        self._outcome(game, step, intake)
        if step.infos or step.shared or self.metrics.attributes:
            self._measure(game, intake)

    def _unpack(self, seats: list[int], values: np.ndarray) -> Iterable[Any]:
        actions: list[Any] = [None] * len(seats)
        for role, which in by_value(self.seats.role[seats]):
            unpacked = self.codecs.action[role].unpack(values[which])
            if isinstance(which, slice):
                return unpacked
            for position, action in zip(which.tolist(), unpacked, strict=True):
                actions[position] = action
        return actions

    def _admit(self, game: Game, agent: Any) -> int:
        if agent not in game.seats:
            spaces = game.adapter.spaces(agent)
            # Where new agents keep coming, they mostly bring the very objects that the last did.
            if not (self.roster.open_ended and all(map(operator.is_, spaces, game.spaces))):
                game.role = self.roster.role(agent, spaces, first_look=not game.looked)
                game.spaces = spaces
            game.seats[agent] = self.seats.admit(game.index, agent, game.role)
        return game.seats[agent]

    def _observe(self, game: Game, step: Step, intake: Intake) -> None:
        game.last, observations = step, step.observations
        try:
            game.due = list(map(game.seats.__getitem__, observations))
        except KeyError:
            game.due = [self._admit(game, agent) for agent in observations]
        game.idle = 0 if observations or step.over else game.idle + 1
        if game.idle > MOST_IDLE_STEPS:
            raise fault(
                "stalled",
                f"the episode goes on, though nobody has been due for {MOST_IDLE_STEPS:,} steps",
                help='end it with terminated["__all__"] = True, or skip ahead to the next decision',
            )
        self._show(game, intake)

    def _show(self, game: Game, intake: Intake) -> None:
        step = game.last
        if step.observations:
            self._pile(game, step.observations, game.due, intake.due, step)
        if self.state_codec and game.state and (step.observations or step.truncated):
            state = game.state()
            intake.stated.append(game.index)
            intake.states.append(
                self.state_codec.take([state]) or self.state_codec.take_one(state, self.say)
            )

    def _pile(
        self, game: Game, seen: ByAgent, seats: list[int], piles: dict[int, Pile], step: Step | None
    ) -> None:
        """Copy the observations now, before the env or another copy reuses their buffers."""
        reader, role = self.codecs.reader, self.seats.role
        if reader[-1] == 0 and not any(reader):
            groups: Any = {0: (seen, list(seen.values()), seats)}
        else:
            groups = defaultdict(lambda: ([], [], []))
            for entry in zip(seen, seen.values(), seats, strict=True):
                for column, value in zip(groups[reader[role[entry[2]]]], entry, strict=True):
                    column.append(value)
        for index, (agents, values, own) in groups.items():
            codec, pile = self.codecs.observation[index], piles[index]
            if taken := codec.take(values):
                pile.takes.append(taken)
            else:
                pile.takes += [
                    codec.take_one(value, partial(self.say, seat=seat))
                    for value, seat in zip(values, own, strict=True)
                ]
            if step and (
                codec.space.nested or step.infos or step.shared or game.adapter.mask_method
            ):
                self._masks(game, step, agents, self.codecs.action[index], pile)
            pile.seats += own

    def _masks(self, game: Game, step: Step, agents: list[Any], codec: Any, pile: Pile) -> None:
        for position, agent in enumerate(agents if codec.layout.flags else (), len(pile.seats)):
            if (mask := game.adapter.mask(agent, step)) is not None:
                pile.offered.append(position)
                pile.masks.append(take_mask(codec, mask, partial(self.say, seat=game.seats[agent])))

    def _outcome(self, game: Game, step: Step, intake: Intake) -> None:
        seats, rewards = game.seats, step.rewards
        if not rewards.keys() <= seats.keys():
            rewards = {a: r for a, r in rewards.items() if self._may_be_paid(game, a, r)}
        intake.paid += map(seats.__getitem__, rewards)
        intake.rewards += rewards.values()
        if step.terminated:
            intake.terminated += map(seats.__getitem__, step.terminated)
        if step.truncated:
            finals = game.adapter.finals(step)
            intake.unseen += [self._admit(game, a) for a in step.truncated if a not in finals]
            if finals:
                self._pile(game, finals, [seats[agent] for agent in finals], intake.final, None)
        if step.over:
            intake.finished.append(game.index)

    def _measure(self, game: Game, intake: Intake) -> None:
        step = game.last
        for agent, info in [(self, step.shared), *step.infos.items()]:  # we are no agent
            # What is left over still shows a level, but must not be added up again.
            seat, done = (
                game.seats.get(agent, -1),
                self.metrics.summed if agent in step.stale else (),
            )
            for column, value in self.metrics.read(info) if isinstance(info, Mapping) else ():
                if column not in done:
                    intake.metrics += game.index, seat, column, value
        for column, array in self.metrics.read_attributes(game.built.env):
            intake.metrics += game.index, -1, column, array.item()

    def _may_be_paid(self, game: Game, agent: Any, reward: Any) -> bool:
        if agent in game.seats:
            return True
        if name_of(agent) in self.seats.columns:
            return self._admit(game, agent) >= 0
        array = numbers(reward)
        if array is not None and not array.any():
            return False  # a zero for somebody who has yet to appear loses nothing
        if game.adapter.knows(agent):
            return self._admit(game, agent) >= 0
        message = f"a reward goes to {agent!r}, which is no agent that was declared or seen"
        help = f"{nearest(agent, map(name_of, game.seats))}; possible_agents declares ids"
        self.say(Finding("unknown-agent", message, key="reward", help=help))
        return False

    def _rewards(self, intake: Intake) -> np.ndarray:
        try:
            rewards = np.array(intake.rewards)
            if rewards.ndim == 1 and rewards.dtype.kind in NUMERIC:
                return rewards.astype(np.float64)
        except (TypeError, ValueError, RuntimeError):
            pass
        return np.array(
            [self._reward(*pair) for pair in zip(intake.rewards, intake.paid, strict=True)]
        )

    def _reward(self, value: Any, seat: int) -> float:
        array = numbers(value)
        if array is None or array.size != 1:
            help = "return one number; to combine several aims, weigh them and log each in info"
            message = "a reward is not one number"
            self.say(
                Finding("bad-reward", message, key="reward", got=sketch(value), help=help), seat
            )
            return 0.0
        if array.ndim and "boxed-reward" not in (said := self.instances[0].adapter.said):
            said.add("boxed-reward")
            message = "a reward comes as an array of one element; the number in it is used"
            help = "return it as a float: reward.item()"
            self.say(Finding("boxed-reward", message, "repair", key="reward", help=help), seat)
        return float(array.item())

    def _tick(self, intake: Intake, copies: np.ndarray, fresh: bool) -> Tick:
        tick = Tick(
            due=self._pack(intake.due),
            final=self._pack(intake.final),
            unseen=np.array(intake.unseen, int),
            terminated=np.array(intake.terminated, int),
            paid=np.array(intake.paid, int),
            rewards=self._rewards(intake),
            stepped=copies,
            finished=np.array(intake.finished, int),
            cut=np.array(intake.cut, int),
            metrics=np.array(intake.metrics, np.float64).reshape(-1, 4),
        )
        self._check_rewards(tick.paid, tick.rewards)
        return self._fill_states(tick, np.array(intake.stated, int), intake.states, fresh)

    def _pack(self, piles: dict[int, Pile]) -> list[Seen]:
        return [
            self._seen(role, np.array(p.seats), p.takes, p.offered, np.array(p.masks))
            for role, p in piles.items()
        ]

    def explain(self, refusal: Fault) -> Fault:
        """An exception is often the symptom of an absent agent, or of a space that has changed."""
        finding = refusal.findings[0]
        if isinstance(game := self.current, Game) and finding.code == "exception":
            absent = game.seats.keys() - game.last.observations.keys() if game.steps else ()
            if any(finding.message.endswith(f"KeyError: {agent!r}") for agent in absent):
                note = "only agents that got an observation, and have not finished, get an action"
                refusal = Fault(replace(finding, note=note, help="loop over actions.items()"))
            try:
                for agent in game.last.observations:
                    self.roster.role(agent, game.adapter.spaces(agent), first_look=False)
            except Fault as cause:
                refusal = cause
            except Exception:  # the env is past answering; the first exception says why
                pass
        return super().explain(refusal)

    def replay(self, saved: list[dict[str, Any]]) -> Iterator[Tick]:
        intake, pairs = Intake(), list(zip(self.instances, saved, strict=True))
        with self.blame("reset"):
            for game, episode in pairs:
                self._begin_again(game, episode)
                self._reset(game, intake, episode["seed"])
            tick = self._tick(intake, np.arange(self.count), fresh=True)
        yield tick
        logs = [episode["actions"] for episode in saved]
        while True:
            games, values = [], []
            for game, episode in pairs:
                log, count = logs[game.index], len(game.due)
                if game.steps < episode["steps"] and not game.last.over and len(log) >= count:
                    self._redo_changes(game, episode)
                    games.append(game)
                    values.append(log[:count])
                    logs[game.index] = log[count:]
            if not games:
                break
            yield self._step(games, np.concatenate(values))
        for game, episode in pairs:
            self._redo_changes(game, episode)


def same_object(where: str) -> Fault:
    return fault(
        "same-object",
        "env._target_ gives the same object every time, so all copies would be one env",
        where=where,
        help=f"build a new env on each call; or keep to one a process with {ONE_A_PROCESS}",
    )
