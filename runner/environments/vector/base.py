"""The vector env: the interface through which all other code plays envs, and its shared parts.

There are two implementations. serial.py holds one env object for each copy, and batched.py one
object that steps all copies. Both check all that the env returns, and say where a fault lies.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from runner.core.batch import Inputs
from runner.core.facts import name_of
from runner.core.findings import Fault, Finding, Findings, Report
from runner.core.seeds import Stream, derive, episode_seed
from runner.core.snapshots import restored
from runner.core.state import Attributes, EpisodeLog, FailedEpisode, Seeds
from runner.environments.adapters.layers import assign, find
from runner.environments.adapters.protocol import RESETS_IN_STEP
from runner.environments.spaces.actions import ActionCodec, action_form
from runner.environments.spaces.copying import LeafArrays
from runner.environments.spaces.declared import read_space
from runner.environments.spaces.masks import policy_masks
from runner.environments.vector.central_state import CentralState
from runner.environments.vector.durations import durations
from runner.environments.vector.env_copy import EnvCopy
from runner.environments.vector.factory import EnvFactory
from runner.environments.vector.metrics import MetricReader
from runner.environments.vector.rewards import require_finite
from runner.environments.vector.seats import AgentSpaces, Seats
from runner.environments.vector.timestep import NO_INDICES, ObsGroup, TimeStep
from runner.environments.vector.wrapped import WrappedEnv
from runner.process.generators import seed_globals
from runner.process.interrupts import heed_interrupts
from runner.process.watchdog import WATCHDOG
from runner.usercode.attributes import seed_generator
from runner.usercode.imports import explain_play

ResetOptions = Sequence[dict[str, Any]]  # `options` for the reset of each of some copies


@dataclass(frozen=True)
class VectorOptions:
    """How many copies a vector env has, and what it does beside stepping them."""

    copies: int
    max_steps: int | None = None  # it truncates episodes here
    central_state: bool = False  # whether each row gets a central critic's input
    keep_views: bool = True  # whether `view` may be called, which costs a little on every step
    may_skip: int = 0  # episodes, at an error; `resources.skip_episodes` must allow it
    first_copy: int = 0  # the number of its first copy, so that a replay can rebuild just one
    # For an env that goes through its data in turn: how often each copy is reset before it plays.
    head_starts: tuple[int, ...] = ()


class VectorEnv(ABC):
    """Many copies of an env, stepped together, with all that they return checked and in arrays.

    A caller resets the copies, chooses a row of actions for each seat in `due()`, and passes the
    rows to `step`. It resets the copies in the timestep's `finished` itself.

    `report` is given each finding. It may raise on an error, or let play go on. The env objects
    belong to the factory's `envs`, whose owner closes them.
    """

    env_copies: Sequence[EnvCopy]
    most_logged: int  # numbers that one copy's episode log may hold
    steps_since = "of the episode that began with"  # words for a finding's `when`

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
        self.seeds, self.root_seed = seeds, derive(*seeds)
        self.report, self.options, self.count = report, options, count
        self.findings = Findings(self.say)  # for what would otherwise be said on every step
        limits = [n for n in (options.max_steps, settings.adapter.max_episode_steps) if n]
        self.action_form = action_form(settings.adapter.one_hot, agent_spaces.plain_actions)
        self.max_steps = min(limits, default=None)
        self.seats = Seats(agent_spaces, count)
        self.metrics = MetricReader(settings.metrics, settings.adapter.mask_key, self.findings)
        self.attributes: Attributes = {}
        # If so, a truncated agent is valued by the last state in which it acted.
        self.resets_in_step = bool(agent_spaces.facts and agent_spaces.facts.resets_in_step)
        self.may_skip = options.may_skip
        self.current: EnvCopy | None = None  # the copy whose episode a fault names
        self.method = "reset"  # the env's method that was called last
        self.central_state = CentralState(options.central_state, agent_spaces, self.seats, count)
        self._build(options.first_copy)
        seed_globals(derive(*seeds, Stream.GLOBAL_GENERATORS))

    @abstractmethod
    def _build(self, first_copy: int) -> None:
        """Construct the env objects, and set `env_copies`."""

    def _construct(self, number: int, count: int = 1) -> WrappedEnv:
        """The env object with that number in this vector env."""
        _, stream, *place = (*self.seeds, None)
        in_worker = stream == Stream.TRAINING and self.factory.settings.resources.workers
        worker_index = int(place[0] or 0) + 1 if in_worker else 0  # RLlib's count from 1
        seed = derive(*self.seeds, Stream.CONSTRUCTION, number)
        return self.factory.build(seed, count, worker_index, number)

    @abstractmethod
    def reset(
        self, copies: np.ndarray, options: ResetOptions = (), seeds: Sequence[int] = ()
    ) -> TimeStep:
        """Begin new episodes in those copies. Their seeds are derived, unless `seeds` has them."""

    @abstractmethod
    def due(self) -> np.ndarray:
        """The seats that must act, in the order in which `step` takes their actions."""

    @abstractmethod
    def step(self, values: np.ndarray) -> TimeStep:
        """Step the copies. `values` has a row for each due seat, in the units of its space."""

    @abstractmethod
    def view(self, seat: int) -> tuple[Any, Any, Any]:
        """A due agent's observation, info and action space, as the env gave them."""

    @abstractmethod
    def env_copy(self, copy: int) -> EnvCopy:
        """The object that plays that copy. All copies of a batched env have the same one."""

    @abstractmethod
    def check_spaces(self, copy: int) -> None:
        """Raise if the copy's spaces are no longer those in `agent_spaces`."""

    @abstractmethod
    def replay(self, saved: list[EpisodeLog]) -> Iterator[TimeStep]:
        """Play again the episodes that `episode` logged, one for each of `env_copies`."""

    def action_codec(self, role: int, seats: Iterable[int]) -> ActionCodec:
        """For a row of each of those seats, which are due and have that role."""
        codec = self.codecs.action[role]
        if not self.codecs.moving_bounds:
            return codec
        return codec.within([read_space(self.view(seat)[2], "action_space") for seat in seats])

    def scale(self, seats: np.ndarray, rows: np.ndarray, stretched: bool = False) -> np.ndarray:
        """Policies' rows for those seats, in the units of each agent's space."""
        values = np.zeros((len(seats), self.codecs.action_width))
        for role, which in by_value(self.seats.role[seats]):
            codec = self.action_codec(role, seats[which])
            used = slice(codec.layout.width)
            values[which, used] = codec.scale(rows[which, used], stretched)
        return values

    def allow_skipping(self, episodes: int) -> None:
        self.may_skip = episodes

    def rewind(self, episodes: int = 0) -> None:
        """Give each copy's next episode the seed that it has when that many have begun."""
        for env_copy in self.env_copies:
            env_copy.episodes = episodes

    def set_attributes(self, values: Attributes) -> None:
        """Give scheduled attributes of the env these values, now and at each later reset."""
        if values != self.attributes:
            self.attributes = values
            for env_copy in self.env_copies:
                if env_copy.episodes:  # else its first reset does it
                    self._assign_attributes(env_copy, values)

    def restore_attributes(self, values: Attributes) -> None:
        """After a replay, which has given each copy its values, note them for later resets."""
        self.attributes = values

    def _assign_attributes(self, env_copy: EnvCopy, values: Attributes) -> None:
        env_copy.changes.append((env_copy.steps, values))
        self._assign(env_copy.wrapped.env, values)

    def _assign(self, env: Any, values: Attributes) -> list[str]:
        """Set the attributes. Returns the paths of those that had another value."""
        schedules = self.factory.settings.schedules
        return [
            path
            for path, value in values.items()
            if assign(env, path, restored(value), schedules.get(path))
        ]

    def _keep_attributes(self, env_copy: EnvCopy) -> None:
        """After a reset, give back their values to the scheduled attributes that it wrote over."""
        for path in self._assign(env_copy.wrapped.env, env_copy.changes[-1][1]):
            self.findings.add(
                Finding(
                    "schedule-overwritten",
                    f"reset replaces {path}, which a schedule sets; it is set again after reset",
                    "repair",
                    note="what reset itself works out from it has the value that reset gave it",
                    help=f"give {path} its first value in the constructor, and not in reset",
                )
            )

    def _begin_episode(self, env_copy: EnvCopy, seed: int | None = None) -> None:
        """Start the log of the copy's next episode. Its seed is derived, unless one is given."""
        self.current = env_copy
        if seed is None:
            seed = episode_seed(self.root_seed, env_copy.index, env_copy.episodes)
        env_copy.episodes += 1
        env_copy.seed, env_copy.steps = seed, 0
        env_copy.actions, env_copy.changes = [], []
        self._renew(env_copy)
        if self.factory.settings.adapter.seed_generators:
            for number, generator in enumerate(env_copy.wrapped.generators):
                seed_generator(generator, derive(seed, Stream.OWN_GENERATORS, number))
        if self.attributes:
            self._assign_attributes(env_copy, self.attributes)

    def _renew(self, env_copy: Any) -> None:  # noqa: B027  (a batched env has nothing to do)
        """What must happen to the env object before an episode."""

    def _prepare_replay(self, env_copy: EnvCopy, saved: EpisodeLog) -> None:
        """Go back to just before the reset with which the saved episode began."""
        env_copy.episodes, env_copy.reset_options = saved.episodes - 1, saved.reset_options
        self.attributes = saved.changes[0][1] if saved.changes else {}

    def _redo_changes(self, env_copy: EnvCopy, saved: EpisodeLog) -> None:
        """Set what schedules set when the saved episode was as old as the copy's is now."""
        for step, values in saved.changes[1:]:
            if step == env_copy.steps:
                self._assign_attributes(env_copy, values)

    def episode(self, env_copy: EnvCopy) -> EpisodeLog:
        """The log of the copy's open episode, which `replay` can play again."""
        return env_copy.episode_log(self.codecs.action_width, self.most_logged)

    def focus(self, copy: int) -> EnvCopy:
        """Make that copy the one whose episode a fault names, and return it."""
        self.current = self.env_copy(copy)
        return self.current

    @contextmanager
    def blame(self, method: str, ours: bool = False) -> Iterator[None]:
        """A context in which faults get the line, episode and step at which they arose.

        Other exceptions become faults too, which say whose code raised them, unless all the code
        inside is `ours`.
        """
        self.method = method
        WATCHDOG.explain_by(self.explain)
        try:
            yield
        except Fault as failure:
            raise self.explain(failure) from failure.__cause__
        except (Exception, SystemExit) as error:
            if ours:
                raise
            raise self.explain(Fault(explain_play(error))) from error
        if not ours:
            heed_interrupts()

    def note_reset_in_step(self) -> None:
        """The env has been seen to begin the next episode in `step`."""
        self.resets_in_step, finding = True, RESETS_IN_STEP
        if self.metrics.attributes:
            note = "the metrics that read an attribute would get the next episode's value"
            finding = replace(finding, level="error", note=note)
        self.findings.add(replace(finding, where=self.env_copies[0].wrapped.where("step")))

    def explain(self, failure: Fault) -> Fault:
        """The fault with its place in the code, and with the episode that `replay` needs."""
        if self.current and (amend := find(self.current.wrapped.env, "with_last_words")):
            failure = amend(failure)  # of an external program
        explained = Fault(*map(self._locate, failure.findings))
        if self.current:
            log, known = self.episode(self.current), self.agent_spaces
            episode = FailedEpisode(
                log, self.seeds, self.current.index, self.count, known.api, known.plain_actions
            )
            explained.episode = replace(episode, repairs=known.facts.repairs if known.facts else {})
        return explained

    def _locate(self, finding: Finding) -> Finding:
        """The finding with its `where` and `when` filled in from the current env copy."""
        env_copy = self.current
        if env_copy is None or (finding.when and finding.where):
            return finding
        where = finding.where or env_copy.wrapped.place(finding, self.method)
        return replace(finding, when=finding.when or self._when(env_copy), where=where)

    def _when(self, env_copy: EnvCopy) -> str:
        reset = f"reset(seed={env_copy.seed})"
        return f"step {env_copy.steps} {self.steps_since} {reset}" if env_copy.steps else reset

    def say(self, finding: Finding, seat: int | None = None) -> None:
        """Report a finding, with the line to fix, the episode and the agent in that seat."""
        if seat is not None:
            finding = self.about_seat(finding, seat)
        self.report(self._locate(finding))

    def about_seat(self, finding: Finding, seat: int) -> Finding:
        """The finding with that seat's agent. Its env copy becomes the one to blame."""
        self.focus(self.seats.copy[seat])
        return replace(finding, agents=(name_of(self.seats.ids[seat]),))

    def obs_group(
        self,
        role: int,
        seats: np.ndarray,
        blocks: list[LeafArrays],
        offered: Sequence[int] | np.ndarray,
        masks: Sequence[np.ndarray] | np.ndarray,
        is_final: bool,
    ) -> ObsGroup:
        """Check and encode those seats' observations with the role's codec.

        `offered` holds the positions in `seats` that came with a mask, and `masks` one for each.
        """

        def report(finding: Finding, row: int) -> None:
            self.say(finding, seats[row])

        encoded = self.codecs.observation[role].pack(blocks, len(seats), report)
        codec, masked = self.codecs.action[role], seats[offered] if len(offered) else NO_INDICES
        mask = policy_masks(codec, encoded.lists, offered, masks, None if is_final else report)
        no_state = self.central_state.values[:0]  # until the whole timestep is known
        inputs = Inputs(*encoded, mask, no_state, self.seats.agent[seats])
        return ObsGroup(self.codecs.layout_of[role], seats, inputs, masked, encoded.lists[:, :0])

    def _complete(
        self, timestep: TimeStep, copies: np.ndarray, states: list[LeafArrays], after_reset: bool
    ) -> TimeStep:
        """Check the rewards, and add the central state: `states` from `state()` in `copies`."""

        def report(finding: Finding, row: int) -> None:
            self.focus(copies[row])
            self.say(finding)

        require_finite(timestep.rewards, timestep.paid, self.say)
        if (key := self.factory.settings.adapter.duration) and not after_reset:
            timestep.durations, problem = durations(timestep, self.metrics, key, self.count)
            if problem:
                self.focus(problem[0])
                self.say(problem[1])
        if states and (codec := self.central_state.codec):
            encoded = codec.pack(states, len(copies), report)
            self.central_state.update(copies, codec.layout, encoded)
        self.central_state.add_to(timestep, after_reset)
        return timestep


def by_value(values: np.ndarray) -> Iterator[tuple[int, slice | np.ndarray]]:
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
