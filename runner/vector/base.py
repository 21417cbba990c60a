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
from runner.data.findings import Fault, Finding, Findings, Report, fault
from runner.data.plan import name_of
from runner.data.seeds import derive, episode_seed
from runner.data.state import Attributes, EpisodeLog, FailedEpisode, Seeds
from runner.process.generators import seed_globals
from runner.process.watchdog import WATCHDOG
from runner.spaces.declared import read_space
from runner.spaces.masks import check_masks
from runner.spaces.observations import ObservationCodec, Taken
from runner.store.format import Stream
from runner.usercode.imports import explain_exception
from runner.vector.factory import EnvFactory, WrappedEnv
from runner.vector.metrics import MetricReader
from runner.vector.seats import AgentSpaces, Seats

NONE = np.empty(0, int)
ResetOptions = Sequence[dict[str, Any]]  # `options` for the reset of each of some copies


@dataclass
class ObsGroup:
    """Observations of agents of one kind."""

    layout: int
    seats: np.ndarray
    inputs: Inputs
    masked: np.ndarray  # the seats that were offered a mask


@dataclass
class Tick:
    """What one step, or one reset, of some of the copies brought. Arrays hold seats or copies."""

    due: list[ObsGroup] = field(default_factory=list)  # who must act now
    final: list[ObsGroup] = field(default_factory=list)  # truncated, with a final observation
    unobserved: np.ndarray = field(default_factory=lambda: NONE)  # truncated without one
    terminated: np.ndarray = field(default_factory=lambda: NONE)
    paid: np.ndarray = field(default_factory=lambda: NONE)
    rewards: np.ndarray = field(default_factory=lambda: NONE)
    stepped: np.ndarray = field(default_factory=lambda: NONE)
    finished: np.ndarray = field(default_factory=lambda: NONE)
    cut: np.ndarray = field(default_factory=lambda: NONE)  # finished by our own step limit
    # Each row is a copy, a seat or -1, a column and a value.
    metrics: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))


@dataclass
class EnvCopy:
    """One env object, and what it takes to play its open episode again."""

    index: int
    wrapped: WrappedEnv
    episodes: int = 0  # begun so far
    seed: int = 0
    steps: int = 0
    log: list[np.ndarray] | None = None  # the actions; None once they are too many to keep
    changes: list[tuple[int, Attributes]] = field(default_factory=list)  # by schedules, with step
    reset_options: dict[str, Any] | None = None


@dataclass(frozen=True)
class VectorOptions:
    """How many copies a vector env has, and what it does beside stepping them."""

    copies: int
    max_steps: int | None = None  # it truncates episodes here
    central_state: bool = False  # whether each row gets a central critic's input
    keep_views: bool = True  # whether `view` may be called, which costs a little on every step
    first_copy: int = 0  # its number within the seeds' stream, to rebuild one copy for a replay


class VectorEnv(ABC):
    """Many copies of an env, stepped together, with all that they return checked and in arrays.

    `report` hears each finding. It may raise on a fault, or let play go on.
    """

    env_copies: Sequence[EnvCopy]
    most_logged: int  # numbers in one copy's log
    since = "of the episode that began with"  # what a copy's steps count from

    def __init__(
        self,
        factory: EnvFactory,
        agent_spaces: AgentSpaces,
        seeds: Seeds,
        report: Report,
        options: VectorOptions,
    ) -> None:
        settings, count = factory.settings, options.copies
        self.factory, self.agent_spaces, self.codecs = factory, agent_spaces, agent_spaces.codecs
        self.seeds, self.root = seeds, derive(*seeds)
        self.report, self.options, self.count = report, options, count
        self.findings = Findings(self.say)  # for what would otherwise be said on every step
        limits = [n for n in (options.max_steps, settings.adapter.max_episode_steps) if n]
        self.max_steps = min(limits, default=None)
        self.seats = Seats(agent_spaces, count)
        self.metrics = MetricReader(settings.metrics, settings.adapter.mask_key)
        self.attributes: Attributes = {}
        self.current: EnvCopy | None = None  # the one to blame
        self.method = "reset"
        self.central = options.central_state
        self.state_codec: ObservationCodec | None = None
        self.central_state = np.zeros(
            (count, 0), np.float32
        )  # what a central critic sees of each copy
        self._build(options.first_copy)
        seed_globals(derive(*seeds, Stream.GLOBAL_GENERATORS))

    @abstractmethod
    def _build(self, first: int) -> None: ...

    @abstractmethod
    def reset(self, copies: np.ndarray, options: ResetOptions = ()) -> Tick:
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
    def env_copy(self, copy: int) -> EnvCopy: ...

    @abstractmethod
    def check_spaces(self, copy: int) -> None:
        """Raise if the copy's spaces are no longer those of the roster."""

    @abstractmethod
    def replay(self, saved: list[EpisodeLog]) -> Iterator[Tick]:
        """Play again the open episodes that `episode` described, one for each instance."""

    def scale(self, seats: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Policies' rows for those seats, in the units of each agent's space."""
        values = np.zeros((len(seats), self.codecs.action_width))
        for role, which in by_value(self.seats.role[seats]):
            codec = self.codecs.action[role]
            values[which, : codec.layout.width] = codec.scale(rows[which, : codec.layout.width])
        return values

    def rewind(self) -> None:
        """Make each copy's next episode its first again, with that episode's seed."""
        for env_copy in self.env_copies:
            env_copy.episodes = 0

    def set_attributes(self, values: Attributes) -> None:
        if values != self.attributes:
            self.attributes = values
            for env_copy in self.env_copies:
                if env_copy.episodes:  # else its first reset does it
                    self._apply(env_copy, values)

    def _apply(self, env_copy: EnvCopy, values: Attributes) -> None:
        env_copy.changes.append((env_copy.steps, values))
        schedules = self.factory.settings.schedules
        for path, value in values.items():
            whole = path in schedules and schedules[path].whole
            assign(env_copy.wrapped.env, path, value, whole)

    def _begin(self, env_copy: EnvCopy, seed: int | None = None) -> None:
        self.current = env_copy
        if seed is None:
            seed = episode_seed(self.root, env_copy.index, env_copy.episodes)
        env_copy.seed = seed
        env_copy.episodes += 1
        env_copy.steps, env_copy.log, env_copy.changes = 0, [], []
        if self.attributes:
            self._apply(env_copy, self.attributes)

    def _begin_again(self, env_copy: EnvCopy, saved: EpisodeLog) -> None:
        env_copy.episodes, self.attributes = saved.episodes - 1, {}
        env_copy.reset_options = saved.reset_options
        if saved.changes:
            self.attributes = saved.changes[0][1]

    def _redo_changes(self, env_copy: EnvCopy, saved: EpisodeLog) -> None:
        for step, values in saved.changes[1:]:
            if step == env_copy.steps:
                self._apply(env_copy, values)

    def episode(self, env_copy: EnvCopy) -> EpisodeLog:
        """The open episode as plain data."""
        if env_copy.log:
            width = env_copy.log[-1].shape[1]  # it grows while the probe meets new roles
            parts = (
                a if a.shape[1] == width else np.pad(a, ((0, 0), (0, width - a.shape[1])))
                for a in env_copy.log
            )
            log = np.concatenate(list(parts))
            env_copy.log = [log] if log.size <= self.most_logged else None
        actions = env_copy.log[0] if env_copy.log else _no_actions(self.codecs.action_width)
        return EpisodeLog(
            episodes=env_copy.episodes,
            seed=env_copy.seed,
            steps=env_copy.steps,
            actions=None if env_copy.log is None else actions,
            changes=list(env_copy.changes),
            reset_options=env_copy.reset_options,
        )

    def close(self) -> None:
        for env_copy in self.env_copies:
            env_copy.wrapped.close()

    def focus(self, copy: int) -> EnvCopy:
        """Makes that copy the one whose episode a fault names, and returns it."""
        self.current = self.env_copy(copy)
        return self.current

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
            log, api = self.episode(self.current), self.agent_spaces.api
            explained.episode = FailedEpisode(log, self.seeds, self.current.index, self.count, api)
        return explained

    def _placed(self, finding: Finding) -> Finding:
        env_copy = self.current
        if env_copy is None or (finding.when and finding.where):
            return finding
        where = finding.where or env_copy.wrapped.place(finding, self.method)
        return replace(finding, when=finding.when or self._when(env_copy), where=where)

    def _when(self, env_copy: EnvCopy) -> str:
        reset = f"reset(seed={env_copy.seed})"
        return f"step {env_copy.steps} {self.since} {reset}" if env_copy.steps else reset

    def say(self, finding: Finding, seat: int | None = None) -> None:
        """Report a finding, with the line to fix, the episode and the agent in that seat."""
        if seat is not None:
            finding = self._about_seat(finding, seat)
        self.report(self._placed(finding))

    def _about_seat(self, finding: Finding, seat: int) -> Finding:
        """The finding with that seat's agent. Its env copy becomes the one to blame."""
        self.focus(self.seats.copy[seat])
        return replace(finding, agents=(name_of(self.seats.ids[seat]),))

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
    ) -> ObsGroup:
        """`masks` has a row for each position in `offered`."""
        flat, image = self.codecs.observation[role].pack(
            takes, len(seats), lambda finding, row: self.say(finding, seats[row])
        )
        layout = self.codecs.action[role].layout
        mask, masked = np.ones((len(seats), layout.flags), bool), NONE
        if len(offered):
            masked = seats[offered]
            mask[offered] = check_masks(layout, masks, lambda f, row: self.say(f, masked[row]))
        inputs = Inputs(flat, image, mask, self.central_state[:0], self.seats.agent[seats])
        return ObsGroup(self.codecs.layout_of[role], seats, inputs, masked)

    def _find_state(self, env: Any) -> None:
        """Every PettingZoo env has a `state` method; only those with `state_space` mean it."""
        space = find(env, "state_space") if self.central else None
        if space is not None and not self.state_codec:
            declared = read_space(space() if callable(space) else space, "state_space")
            if self.agent_spaces.facts and self.agent_spaces.facts.state != declared:
                message = "copies of the env disagree on the state_space"
                raise fault("copies-disagree", message, key="state_space")
            if not callable(find(env, "state")):
                help = "add a method state() that returns it, or take state_space away"
                raise fault("bad-result", "the env has a state_space but no state()", help=help)
            self.state_codec = ObservationCodec(declared, False, "", "state")
            self.central_state = np.zeros(
                (self.count, self.state_codec.layout.features), np.float32
            )

    def _fill_states(
        self, tick: Tick, copies: np.ndarray, states: list[Taken], fresh: bool
    ) -> Tick:
        """Give the rows of a tick the central critic's input: state(), or else everybody's slot."""
        central_state = self.central_state
        if self.state_codec and states:

            def report(finding: Finding, row: int) -> None:
                self.current = self.env_copy(copies[row])
                self.say(finding)

            packed = self.state_codec.pack(states, len(copies), report)
            central_state[copies] = self.state_codec.layout.dense(*packed)
        elif self.central and self.seats.slots and not self.state_codec:
            if not central_state.size:
                width = self.seats.slots * self.codecs.slot_width
                central_state = self.central_state = np.zeros((self.count, width), np.float32)
            slots = central_state.reshape(self.count * self.seats.slots, -1)
            if fresh:
                central_state[tick.stepped] = 0
            slots[tick.terminated[tick.terminated < len(slots)]] = 0
            for seen in tick.final + tick.due:
                kept = seen.seats < len(slots)
                dense = self.codecs.layouts[seen.layout][0].dense(
                    seen.inputs.flat, seen.inputs.image
                )
                slots[seen.seats[kept], : dense.shape[1]] = dense[kept]
                slots[seen.seats[kept], -1] = 1
        for seen in tick.final + tick.due:
            seen.inputs.state = central_state[self.seats.copy[seen.seats]]
        if self.central and self.seats.slots and not self.state_codec:
            gone = np.concatenate([tick.unobserved, *(seen.seats for seen in tick.final)])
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
