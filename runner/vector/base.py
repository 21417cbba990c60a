"""Many copies of an env, stepped together, with all that they return checked and in arrays."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from runner.adapters.layers import assign
from runner.data.batch import Inputs
from runner.data.findings import Fault, Finding, Findings, Report
from runner.data.plan import name_of
from runner.data.seeds import derive, episode_seed
from runner.data.state import Attributes, EpisodeLog, FailedEpisode, Seeds
from runner.process.generators import seed_globals
from runner.process.watchdog import WATCHDOG
from runner.spaces.masks import check_masks
from runner.spaces.observations import Taken
from runner.store.format import Stream
from runner.usercode.imports import explain_exception
from runner.vector.central_state import CentralState
from runner.vector.episode_log import EnvCopy, first_attributes, later_changes
from runner.vector.factory import EnvFactory
from runner.vector.metrics import MetricReader
from runner.vector.seats import AgentSpaces, Seats
from runner.vector.tick import NO_INDICES, ObsGroup, Tick

ResetOptions = Sequence[dict[str, Any]]  # `options` for the reset of each of some copies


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
        self.central_state = CentralState(options.central_state, agent_spaces, self.seats, count)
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
            env_copy.rewind(0)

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
        env_copy.begin_episode(seed)
        if self.attributes:
            self._apply(env_copy, self.attributes)

    def _prepare_replay(self, env_copy: EnvCopy, saved: EpisodeLog) -> None:
        env_copy.prepare_replay(saved)
        self.attributes = first_attributes(saved)

    def _redo_changes(self, env_copy: EnvCopy, saved: EpisodeLog) -> None:
        for values in later_changes(saved, env_copy.steps):
            self._apply(env_copy, values)

    def episode(self, env_copy: EnvCopy) -> EpisodeLog:
        """The log of the copy's open episode, which `replay` can play again."""
        return env_copy.episode_log(self.codecs.action_width, self.most_logged)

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
        mask, masked = np.ones((len(seats), layout.flags), bool), NO_INDICES
        if len(offered):
            masked = seats[offered]
            mask[offered] = check_masks(layout, masks, lambda f, row: self.say(f, masked[row]))
        inputs = Inputs(flat, image, mask, self.central_state.values[:0], self.seats.agent[seats])
        return ObsGroup(self.codecs.layout_of[role], seats, inputs, masked)

    def _add_central_state(
        self, tick: Tick, copies: np.ndarray, states: list[Taken], after_reset: bool
    ) -> Tick:
        """Complete a tick. `states` is what the env's `state()` returned in those `copies`."""
        if states:
            self.central_state.store_states(copies, states, self._say_of_copy)
        self.central_state.add_to(tick, after_reset)
        return tick

    def _say_of_copy(self, finding: Finding, copy: int) -> None:
        self.focus(copy)
        self.say(finding)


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
