"""Many copies of an env, stepped together, with all that they return checked and in arrays."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from runner.adapters.layers import assign, find
from runner.data.batch import Inputs
from runner.data.findings import Fault, Finding, Report, fault
from runner.data.plan import name_of
from runner.data.seeds import derive, episode_seed
from runner.process.generators import seed_globals
from runner.process.watchdog import WATCHDOG
from runner.spaces.declared import read_space
from runner.spaces.masks import check_masks
from runner.spaces.observations import ObservationCodec, Taken
from runner.store.format import Stream
from runner.usercode.imports import explain_exception
from runner.vector.factory import Built, Factory
from runner.vector.metrics import Metrics
from runner.vector.seats import Roster, Seats

NONE = np.empty(0, int)
Attributes = dict[str, float]


@dataclass
class Seen:
    """Observations of agents of one kind."""

    kind: int
    seats: np.ndarray
    inputs: Inputs
    masked: np.ndarray  # the seats that were offered a mask


@dataclass
class Tick:
    """What one step, or one reset, of some of the copies brought. Arrays hold seats or copies."""

    due: list[Seen] = field(default_factory=list)  # who must act now
    final: list[Seen] = field(default_factory=list)  # truncated, with a final observation
    unseen: np.ndarray = field(default_factory=lambda: NONE)  # truncated without one
    terminated: np.ndarray = field(default_factory=lambda: NONE)
    paid: np.ndarray = field(default_factory=lambda: NONE)
    rewards: np.ndarray = field(default_factory=lambda: NONE)
    stepped: np.ndarray = field(default_factory=lambda: NONE)
    finished: np.ndarray = field(default_factory=lambda: NONE)
    cut: np.ndarray = field(default_factory=lambda: NONE)  # finished by our own step limit
    # Each row is a copy, a seat or -1, a column and a value.
    metrics: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))


@dataclass
class Instance:
    """One env object, and what it takes to play its open episode again."""

    index: int
    built: Built
    episodes: int = 0  # begun so far
    seed: int = 0
    steps: int = 0
    log: list[np.ndarray] | None = None  # the actions; None once they are too many to keep
    changes: list[tuple[int, Attributes]] = field(default_factory=list)  # by schedules, with step


class Copies(ABC):
    """`stream` names the random streams. `report` may raise on a fault, or let us go on."""

    instances: Sequence[Instance]
    most_logged: int  # numbers in one instance's log
    since = "of the episode that began with"  # what an instance's steps count from
    viewed = True  # whether anybody may call `view`

    def __init__(
        self,
        factory: Factory,
        roster: Roster,
        count: int,
        stream: tuple[int | str, ...],
        report: Report,
        max_steps: int | None = None,
        first: int = 0,  # the first copy's number in the stream, to rebuild one for a replay
    ) -> None:
        settings = factory.settings
        self.factory, self.roster, self.count, self.stream = factory, roster, count, stream
        self.report, self.codecs, self.root = report, roster.codecs, derive(*stream)
        limits = [n for n in (max_steps, settings.adapter.max_episode_steps) if n]
        self.max_steps = min(limits, default=None)
        self.seats = Seats(roster, count)
        self.metrics = Metrics(settings.metrics, settings.adapter.mask_key)
        self.attributes: Attributes = {}
        self.current: Instance | None = None  # the one to blame
        self.method = "reset"
        self.central = any(p.critic == "central" and p.learns for p in settings.every_policy)
        self.state_codec: ObservationCodec | None = None
        self.board = np.zeros((count, 0), np.float32)  # what a central critic sees of each copy
        self._build(first)
        seed_globals(derive(*stream, Stream.GLOBAL_GENERATORS))

    @abstractmethod
    def _build(self, first: int) -> None: ...

    @abstractmethod
    def reset(self, copies: np.ndarray) -> Tick:
        """Begin new episodes in those copies."""

    @abstractmethod
    def due(self) -> np.ndarray:
        """The seats that must act, in the order in which `step` takes their actions."""

    @abstractmethod
    def step(self, values: np.ndarray) -> Tick:
        """`values` has a row for each due seat, in the units of its space."""

    @abstractmethod
    def view(self, seat: int) -> tuple[Any, Any, Any]:
        """A due agent's observation, info and action space, as the env gave them."""

    @abstractmethod
    def instance(self, copy: int) -> Instance: ...

    @abstractmethod
    def check_spaces(self, copy: int) -> None:
        """Raise if the copy's spaces are no longer those of the roster."""

    @abstractmethod
    def replay(self, saved: list[dict[str, Any]]) -> Iterator[Tick]:
        """Play again the open episodes that `episode` described, one for each instance."""

    def scale(self, seats: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Policies' rows for those seats, in the units of each agent's space."""
        values = np.zeros((len(seats), self.codecs.action_width))
        for role, which in by_value(self.seats.role[seats]):
            codec = self.codecs.action[role]
            values[which, : codec.layout.width] = codec.scale(rows[which, : codec.layout.width])
        return values

    def set_attributes(self, values: Attributes) -> None:
        if values != self.attributes:
            self.attributes = values
            for instance in self.instances:
                if instance.episodes:  # else its first reset does it
                    self._apply(instance, values)

    def _apply(self, instance: Instance, values: Attributes) -> None:
        instance.changes.append((instance.steps, values))
        schedules = self.factory.settings.schedules
        for path, value in values.items():
            whole = path in schedules and schedules[path].whole
            assign(instance.built.env, path, value, whole)

    def _begin(self, instance: Instance, seed: int | None = None) -> None:
        self.current = instance
        if seed is None:
            seed = episode_seed(self.root, instance.index, instance.episodes)
        instance.seed = seed
        instance.episodes += 1
        instance.steps, instance.log, instance.changes = 0, [], []
        if self.attributes:
            self._apply(instance, self.attributes)

    def _begin_again(self, instance: Instance, saved: dict[str, Any]) -> None:
        instance.episodes, self.attributes = saved["episodes"] - 1, {}
        if saved["changes"]:
            self.attributes = saved["changes"][0][1]

    def _redo_changes(self, instance: Instance, saved: dict[str, Any]) -> None:
        for step, values in saved["changes"][1:]:
            if step == instance.steps:
                self._apply(instance, values)

    def episode(self, instance: Instance) -> dict[str, Any]:
        """The open episode as plain data."""
        if instance.log:
            width = instance.log[-1].shape[1]  # it grows while the probe meets new roles
            parts = (
                a if a.shape[1] == width else np.pad(a, ((0, 0), (0, width - a.shape[1])))
                for a in instance.log
            )
            log = np.concatenate(list(parts))
            instance.log = [log] if log.size <= self.most_logged else None
        actions = instance.log[0] if instance.log else _no_actions(self.codecs.action_width)
        return {
            "episodes": instance.episodes,
            "seed": instance.seed,
            "steps": instance.steps,
            "actions": None if instance.log is None else actions,
            "changes": list(instance.changes),
        }

    def close(self) -> None:
        for instance in self.instances:
            instance.built.close()

    @contextmanager
    def blame(self, method: str, ours: bool = False) -> Iterator[None]:
        """Faults inside get the episode and step. Other errors become faults, unless `ours`."""
        self.method, WATCHDOG.explain = method, self.explain
        try:
            yield
        except Fault as refusal:
            raise self.explain(refusal) from refusal.__cause__
        except (Exception, SystemExit) as error:
            if ours:
                raise
            raise self.explain(Fault(explain_exception(error, "the env"))) from error

    def explain(self, refusal: Fault) -> Fault:
        explained = Fault(*map(self._placed, refusal.findings))
        if self.current:
            copy: dict[str, Any] = {
                "stream": list(self.stream),
                "index": self.current.index,
                "count": self.count,
            }
            copy["api"] = self.roster.api
            explained.episode = self.episode(self.current) | copy
        return explained

    def _placed(self, finding: Finding) -> Finding:
        instance = self.current
        if instance is None or (finding.when and finding.where):
            return finding
        where = finding.where or instance.built.place(finding, self.method)
        return replace(finding, when=finding.when or self._when(instance), where=where)

    def _when(self, instance: Instance) -> str:
        reset = f"reset(seed={instance.seed})"
        return f"step {instance.steps} {self.since} {reset}" if instance.steps else reset

    def say(self, finding: Finding, seat: int | None = None) -> None:
        if seat is not None:
            self.current = self.instance(self.seats.copy[seat])
            finding = replace(finding, agents=(name_of(self.seats.ids[seat]),))
        self.report(self._placed(finding))

    def _check_rewards(self, seats: np.ndarray, rewards: np.ndarray) -> None:
        if not np.isfinite(rewards).all():
            for i in np.flatnonzero(~np.isfinite(rewards)):
                message = "a reward is a NaN or an infinity"
                help = "return a finite number; look for a division by zero, or a log of zero"
                self.say(
                    Finding("not-finite", message, key="reward", got=str(rewards[i]), help=help),
                    seats[i],
                )
                rewards[i] = 0

    def _seen(
        self, role: int, seats: np.ndarray, takes: list[Taken], offered: Any = (), masks: Any = None
    ) -> Seen:
        """`masks` has a row for each position in `offered`."""
        flat, image = self.codecs.observation[role].pack(
            takes, len(seats), lambda finding, row: self.say(finding, seats[row])
        )
        layout = self.codecs.action[role].layout
        mask, masked = np.ones((len(seats), layout.flags), bool), NONE
        if len(offered):
            masked = seats[offered]
            mask[offered] = check_masks(layout, masks, lambda f, row: self.say(f, masked[row]))
        inputs = Inputs(flat, image, mask, self.board[:0], self.seats.agent[seats])
        return Seen(self.codecs.kind[role], seats, inputs, masked)

    def _find_state(self, env: Any) -> None:
        """Every PettingZoo env has a `state` method; only those with `state_space` mean it."""
        space = find(env, "state_space") if self.central else None
        if space is not None and not self.state_codec:
            declared = read_space(space() if callable(space) else space, "state_space")
            if self.roster.facts and self.roster.facts.state != declared:
                message = "copies of the env disagree on the state_space"
                raise fault("copies-disagree", message, key="state_space")
            if not callable(find(env, "state")):
                help = "add a method state() that returns it, or take state_space away"
                raise fault("bad-result", "the env has a state_space but no state()", help=help)
            self.state_codec = ObservationCodec(declared, False, "", "state")
            self.board = np.zeros((self.count, self.state_codec.layout.features), np.float32)

    def _fill_states(
        self, tick: Tick, copies: np.ndarray, states: list[Taken], fresh: bool
    ) -> Tick:
        """Give the rows of a tick the central critic's input: state(), or else everybody's slot."""
        board = self.board
        if self.state_codec and states:

            def report(finding: Finding, row: int) -> None:
                self.current = self.instance(copies[row])
                self.say(finding)

            packed = self.state_codec.pack(states, len(copies), report)
            board[copies] = self.state_codec.layout.dense(*packed)
        elif self.central and self.seats.slots and not self.state_codec:
            if not board.size:
                width = self.seats.slots * self.codecs.slot_width
                board = self.board = np.zeros((self.count, width), np.float32)
            slots = board.reshape(self.count * self.seats.slots, -1)
            if fresh:
                board[tick.stepped] = 0
            slots[tick.terminated[tick.terminated < len(slots)]] = 0
            for seen in tick.final + tick.due:
                kept = seen.seats < len(slots)
                dense = self.codecs.kinds[seen.kind][0].dense(seen.inputs.flat, seen.inputs.image)
                slots[seen.seats[kept], : dense.shape[1]] = dense[kept]
                slots[seen.seats[kept], -1] = 1
        for seen in tick.final + tick.due:
            seen.inputs.state = board[self.seats.copy[seen.seats]]
        if self.central and self.seats.slots and not self.state_codec:
            gone = np.concatenate([tick.unseen, *(seen.seats for seen in tick.final)])
            slots[gone[gone < len(slots)]] = 0
        return tick


@cache
def _no_actions(width: int) -> np.ndarray:
    """One array for all copies, so that a worker sends it once."""
    return np.empty((0, width))


def by_value(values: np.ndarray) -> Iterator[tuple[int, Any]]:
    """Each distinct value, with an index of the positions that hold it."""
    if not len(values):
        return
    if values.min() == values.max():
        yield int(values[0]), slice(None)
        return
    order = np.argsort(values, kind="stable")
    starts = np.flatnonzero(np.diff(values[order])) + 1
    for which in np.split(order, starts):
        yield int(values[which[0]]), which
