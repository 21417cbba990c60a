"""The serial vector env: one object for each copy of an ordinary env, stepped in turn."""

from __future__ import annotations

import operator
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from runner.core.facts import name_of
from runner.core.findings import Fault, Finding, fault, nearest
from runner.core.seeds import episode_seed
from runner.core.settings import ONE_A_PROCESS
from runner.core.state import EpisodeLog
from runner.environments.adapters.detect import adapt
from runner.environments.adapters.layers import find, held_fixed, layers
from runner.environments.adapters.protocol import NOTHING, Adapter, Step
from runner.environments.spaces.masks import are_flags
from runner.environments.spaces.values import numbers
from runner.environments.vector.base import ResetOptions, VectorEnv, by_value
from runner.environments.vector.env_copy import AdaptedCopy
from runner.environments.vector.restarts import RestartWatch
from runner.environments.vector.timestep import TimeStep
from runner.environments.vector.timestep_builder import TimeStepBuilder
from runner.environments.vector.undeclared import SpaceReader
from runner.process.generators import globals_kept
from runner.process.watchdog import WATCHDOG

MOST_IDLE_STEPS = 10_000
NO_AGENT = object()  # stands for the owner of the shared info, since any value may be an id


class SerialVectorEnv(VectorEnv):
    """A vector env that steps its copies one after another, each through its adapter.

    Each copy's `Step` is copied into a `TimeStepBuilder` at once. All values are then checked and
    encoded at once, which costs far less than doing so for each copy. This is the general path,
    which serves every API; lockstep.py adds a fast path.
    """

    env_copies: list[AdaptedCopy]
    most_logged = 50_000

    def _build(self, first_copy: int) -> None:
        self.env_copies = []
        self.space_reader = SpaceReader(self.agent_spaces, self.factory.settings.adapter)
        innermost_ids = set[int]()
        for index in range(self.count):
            wrapped = self._construct(first_copy + index)
            innermost = layers(wrapped.env)[-1]
            if id(innermost) in innermost_ids:
                raise same_object(wrapped.where("__init__"))
            innermost_ids.add(id(innermost))
            self.env_copies.append(AdaptedCopy(index, wrapped, adapter=self._adapt(wrapped.env)))
        self.restart_watch = RestartWatch(self.env_copies[0].adapter.layers)
        self.restart_watch.active = not self.resets_in_step
        with self.blame("reset"):
            for env_copy, resets in zip(self.env_copies, self.options.head_starts, strict=False):
                for _ in range(resets):
                    WATCHDOG.beats += 1
                    env_copy.adapter.call_reset(self.root_seed)

    def _renew(self, env_copy: AdaptedCopy) -> None:
        while env_copy.wrapped.is_used and self.factory.settings.adapter.rebuild:
            self._rebuild(env_copy)  # which may hand out a copy that has played elsewhere
        env_copy.wrapped.is_used = True

    def _rebuild(self, env_copy: AdaptedCopy) -> None:
        """Close the copy's env object, and build another."""
        self.factory.envs.close([env_copy.wrapped])
        with globals_kept():
            env_copy.wrapped = self._construct(self.options.first_copy + env_copy.index)
        env_copy.adapter, env_copy.is_new = self._adapt(env_copy.wrapped.env), True
        env_copy.lockstep_seats = []
        self.metrics.owners.clear()
        self.restart_watch.active = False  # it follows an object that may be gone

    def _adapt(self, env: Any) -> Adapter:
        api, plain = self.agent_spaces.api, self.agent_spaces.plain_actions
        settings = self.factory.settings
        adapter = adapt(
            env, api, self.codecs.mask_key, self.findings, plain, settings.first_scenario
        )
        adapter.on_exit = settings.adapter.on_exit
        return adapter

    def env_copy(self, copy: int) -> AdaptedCopy:
        return self.env_copies[copy]

    def due(self) -> np.ndarray:
        return np.array([seat for env_copy in self.env_copies for seat in env_copy.due], int)

    def view(self, seat: int) -> tuple[Any, Any, Any]:
        env_copy, agent = self.env_copies[self.seats.copy[seat]], self.seats.ids[seat]
        info = {**env_copy.last.shared, **env_copy.last.infos.get(agent, NOTHING)}
        return env_copy.last.observations[agent], info, self._spaces(env_copy, agent)[1]

    def _spaces(self, env_copy: AdaptedCopy, agent: Any) -> tuple[Any, Any]:
        return self.space_reader.spaces(env_copy.adapter, agent, env_copy.last.observations)

    def check_spaces(self, copy: int) -> None:
        env_copy = self.current = self.env_copies[copy]
        with self.blame(self.method):
            self._require_same_spaces(env_copy)

    def _require_same_spaces(self, env_copy: AdaptedCopy) -> None:
        for agent in env_copy.last.observations:
            self.agent_spaces.role(agent, self._spaces(env_copy, agent), new_copy=False)

    def reset(
        self, copies: np.ndarray, options: ResetOptions = (), seeds: Sequence[int] = ()
    ) -> TimeStep:
        env_copies = [self.env_copies[copy] for copy in copies.tolist()]
        builder = TimeStepBuilder(self)
        for env_copy, reset_options in zip_longest(env_copies, options):
            env_copy.reset_options = reset_options
        episodes = np.array([env_copy.episodes for env_copy in env_copies], np.uint64)
        seeds = seeds or episode_seed(self.root_seed, copies.astype(np.uint64), episodes).tolist()
        with self.blame("reset"):
            for env_copy, seed in zip(env_copies, seeds, strict=True):
                WATCHDOG.beats += 1
                self._start_copy(env_copy, seed, builder)
            return self._finish_timestep(builder, copies, after_reset=True)

    def _start_copy(self, env_copy: AdaptedCopy, seed: int, builder: TimeStepBuilder) -> None:
        self._begin_episode(env_copy, seed)
        if not self.attributes:
            return self._reset_copy(env_copy, builder)
        with held_fixed(env_copy.wrapped.env, self.attributes):
            self._reset_copy(env_copy, builder)
        self._keep_attributes(env_copy)

    def _reset_copy(self, env_copy: AdaptedCopy, builder: TimeStepBuilder) -> None:
        step = env_copy.adapter.reset(env_copy.seed, env_copy.reset_options)
        self._after_reset(env_copy, step, builder)

    def _after_reset(self, env_copy: AdaptedCopy, step: Step, builder: TimeStepBuilder) -> None:
        """Seat the agents of a new episode, and buffer their first observations."""
        env_copy.lockstep_seats, env_copy.last = [], step
        if self.seats.dynamic_seats[env_copy.index] and not env_copy.keeps_seats:
            for seat in self.seats.release(env_copy.index):
                del env_copy.seats[self.seats.ids[seat]]
        if env_copy.is_new:
            self._find_state(env_copy)
        probing = not self.agent_spaces.facts
        if env_copy.is_new or (probing and not env_copy.keeps_seats):
            ids, closed = env_copy.adapter.declared()
            if closed or probing:
                for agent in ids:
                    if self.space_reader.can_tell(env_copy.adapter, agent, step.observations):
                        self._seat(env_copy, agent)
            # Seating them anew would read every space again, in each episode of the probe.
            env_copy.keeps_seats = closed and probing
        if env_copy.is_new and step.observations:
            agent = next(iter(step.observations))
            seat = self._seat(env_copy, agent)
            codec = self.codecs.action[self.seats.role[seat]]
            env_copy.adapter.try_mask_method(agent, partial(are_flags, codec))
        self._set_due(env_copy, step, builder)
        env_copy.is_new = False

    def _find_state(self, env_copy: AdaptedCopy) -> None:
        if self.central_state.enabled:
            self.central_state.read_state_space(source := env_copy.adapter.state_source())
            env_copy.state = find(source, "state") if self.central_state.codec else None

    def step(self, values: np.ndarray) -> TimeStep:
        playing = [env_copy for env_copy in self.env_copies if not env_copy.last.over]
        return self._step_copies(playing, values)

    def _step_copies(self, env_copies: list[AdaptedCopy], values: np.ndarray) -> TimeStep:
        builder, start = TimeStepBuilder(self), 0
        seats = [seat for env_copy in env_copies for seat in env_copy.due]
        actions = iter(self._unpack_actions(seats, values))
        with self.blame("step"):
            for env_copy in env_copies:
                WATCHDOG.beats += 1
                self.current = env_copy
                end = start + len(env_copy.due)
                env_copy.steps += 1
                if env_copy.actions is not None:
                    env_copy.actions.append(values[start:end])
                # This takes only as many actions as the copy has due agents.
                by_agent = zip(env_copy.last.observations, actions)  # noqa: B905
                self._step_copy(env_copy, dict(by_agent), builder)
                start = end
            stepped = np.array([env_copy.index for env_copy in env_copies], int)
            return self._finish_timestep(builder, stepped, after_reset=False)

    def _step_copy(
        self, env_copy: AdaptedCopy, actions: dict[Any, Any], builder: TimeStepBuilder
    ) -> None:
        if env_copy.steps != self.max_steps:
            step = env_copy.adapter.step(actions)
        else:
            step, was_cut = env_copy.adapter.step_and_cut(actions)
            if was_cut:
                builder.cut.append(env_copy.index)
        self._after_step(env_copy, step, builder)

    def _after_step(self, env_copy: AdaptedCopy, step: Step, builder: TimeStepBuilder) -> None:
        self._set_due(env_copy, step, builder)
        self._buffer_outcome(env_copy, step, builder)
        if step.infos or step.shared or self.metrics.attributes:
            self._buffer_metrics(env_copy, builder)

    def _unpack_actions(self, seats: list[int], values: np.ndarray) -> Iterable[Any]:
        """The action for each seat, in the form that the env takes."""
        actions: list[Any] = [None] * len(seats)
        for role, which in by_value(self.seats.role[seats]):
            unpacked = self.codecs.action[role].unpack(values[which], self.action_form)
            if isinstance(which, slice):
                return unpacked
            for position, action in zip(which.tolist(), unpacked, strict=True):
                actions[position] = action
        return actions

    def _seat(self, env_copy: AdaptedCopy, agent: Any) -> int:
        """The agent's seat. One that has none is given one, once its spaces have been checked."""
        if agent not in env_copy.seats:
            spaces = self._spaces(env_copy, agent)
            # Where new agents keep coming, they mostly bring the very objects that the last did.
            same_objects = all(map(operator.is_, spaces, env_copy.spaces))
            if not (self.agent_spaces.open_ended and same_objects):
                env_copy.role = self.agent_spaces.role(agent, spaces, new_copy=env_copy.is_new)
                env_copy.spaces = spaces
            env_copy.seats[agent] = self.seats.admit(env_copy.index, agent, env_copy.role)
        return env_copy.seats[agent]

    def _set_due(self, env_copy: AdaptedCopy, step: Step, builder: TimeStepBuilder) -> None:
        """Make `step` the copy's latest, seat any new agents, and buffer those that are due."""
        env_copy.last, observations = step, step.observations
        try:
            env_copy.due = list(map(env_copy.seats.__getitem__, observations))
        except KeyError:
            env_copy.due = [self._seat(env_copy, agent) for agent in observations]
        env_copy.idle_steps = 0 if observations or step.over else env_copy.idle_steps + 1
        if env_copy.idle_steps > MOST_IDLE_STEPS:
            raise fault(
                "stalled",
                f"the episode goes on, though nobody has been due for {MOST_IDLE_STEPS:,} steps",
                help='end it with terminated["__all__"] = True, or skip ahead to the next decision',
            )
        self._buffer_due(env_copy, builder)

    def _buffer_due(self, env_copy: AdaptedCopy, builder: TimeStepBuilder) -> None:
        """Buffer the observations and masks of the due agents, and the env's `state()`."""
        step, codec = env_copy.last, self.central_state.codec
        if step.observations:
            builder.add_observations(env_copy, step, env_copy.due)
        if codec and env_copy.state and (step.observations or step.truncated):
            state = env_copy.state()
            builder.state_copies.append(env_copy.index)
            builder.states.append(codec.take([state]) or codec.take_one(state, self.say))

    def _buffer_outcome(self, env_copy: AdaptedCopy, step: Step, builder: TimeStepBuilder) -> None:
        """Buffer the step's rewards, and which agents finished and how."""
        seats, rewards = env_copy.seats, step.rewards
        if not rewards.keys() <= seats.keys():
            rewards = {a: r for a, r in rewards.items() if self._may_be_paid(env_copy, a, r)}
        builder.paid += map(seats.__getitem__, rewards)
        builder.rewards += rewards.values()
        if step.terminated:
            builder.terminated += map(seats.__getitem__, step.terminated)
        if step.truncated:
            is_next_episode = (
                self.resets_in_step and step.over and env_copy.index not in builder.cut
            )
            finals = {} if is_next_episode else env_copy.adapter.finals(step)
            builder.unobserved += [
                self._seat(env_copy, a) for a in step.truncated if a not in finals
            ]
            if finals:
                ending = replace(step, observations=finals)
                builder.add_observations(
                    env_copy, ending, [seats[a] for a in finals], is_final=True
                )
        if step.over:
            builder.finished.append(env_copy.index)

    def _buffer_metrics(self, env_copy: AdaptedCopy, builder: TimeStepBuilder) -> None:
        """Buffer the numbers in the latest step's infos, and in the attributes that are logged."""
        step = env_copy.last
        for agent, info in [(NO_AGENT, step.shared), *step.infos.items()]:
            if not isinstance(info, Mapping):
                continue
            seat = env_copy.seats.get(agent, -1)
            # An info that is left over still shows a level, but must not be added up again.
            counted: Container[int] = ()
            if agent in step.stale:
                duration = self.factory.settings.adapter.duration or ""
                counted = {*self.metrics.summed, self.metrics.column_of_key(duration)}
            for column, value in self.metrics.read(info):
                if column not in counted:
                    builder.metrics += env_copy.index, seat, column, value
        for column, array in self.metrics.read_attributes(env_copy.wrapped.env):
            builder.metrics += env_copy.index, -1, column, array.item()

    def _may_be_paid(self, env_copy: AdaptedCopy, agent: Any, reward: Any) -> bool:
        """Whether a reward has an agent to go to. One that the env knows gets a seat for it."""
        if agent in env_copy.seats:
            return True
        if name_of(agent) in self.seats.columns:
            self._seat(env_copy, agent)
            return True
        array = numbers(reward)
        if array is not None and not array.any():
            return False  # a zero for an agent that has yet to appear loses nothing
        if env_copy.adapter.knows(agent):
            self._seat(env_copy, agent)
            return True
        message = f"a reward goes to {agent!r}, which is no agent that was declared or seen"
        help = f"{nearest(agent, map(name_of, env_copy.seats))}; possible_agents declares ids"
        self.say(Finding("unknown-agent", message, key="reward", help=help))
        return False

    def _finish_timestep(
        self, builder: TimeStepBuilder, copies: np.ndarray, after_reset: bool
    ) -> TimeStep:
        timestep = builder.build(copies)
        if self.restart_watch.active and len(copies) and copies[0] == 0:
            self._watch_restarts(timestep, after_reset)
        state_copies = np.array(builder.state_copies, int)
        return self._complete(timestep, state_copies, builder.states, after_reset)

    def _watch_restarts(self, timestep: TimeStep, after_reset: bool) -> None:
        env_copy = self.env_copies[0]

        def observed() -> np.ndarray:
            groups = timestep.due if after_reset else timestep.final
            parts = [(g.inputs, self.seats.copy[g.seats] == 0) for g in groups]
            rows = [(x.flat[here], x.image[here], *x.lists[here].flat) for x, here in parts]
            return np.concatenate([[], *(array.ravel() for arrays in rows for array in arrays)])

        if not after_reset:
            last = env_copy.last
            truncated = last.over and bool(last.truncated) and 0 not in timestep.cut
            self.restart_watch.after_step(last.over, truncated, observed)
        elif self.restart_watch.after_reset(observed) and not self.findings.seen("auto-reset"):
            self.note_reset_in_step()

    def explain(self, failure: Fault) -> Fault:
        """Also look for the cause behind an exception: an absent agent, or a changed space."""
        finding = failure.findings[0]
        if isinstance(env_copy := self.current, AdaptedCopy) and finding.code == "exception":
            absent = env_copy.seats.keys() - env_copy.last.observations.keys()
            if env_copy.steps and any(finding.message.endswith(f"KeyError: {a!r}") for a in absent):
                note = "only agents that got an observation, and have not finished, get an action"
                failure = Fault(replace(finding, note=note, help="loop over actions.items()"))
            try:
                self._require_same_spaces(env_copy)
            except Fault as cause:
                failure = cause
            except Exception:  # the env can no longer answer; the first exception says why
                pass
        return super().explain(failure)

    def replay(self, saved: list[EpisodeLog]) -> Iterator[TimeStep]:
        builder, pairs = TimeStepBuilder(self), list(zip(self.env_copies, saved, strict=True))
        with self.blame("reset"):
            for env_copy, episode in pairs:
                self._prepare_replay(env_copy, episode)
                WATCHDOG.beats += 1
                self._start_copy(env_copy, episode.seed, builder)
            timestep = self._finish_timestep(builder, np.arange(self.count), after_reset=True)
        yield timestep
        remaining = [np.asarray(episode.actions) for episode in saved]
        while True:
            env_copies, values = [], []
            for env_copy, episode in pairs:
                rows, count = remaining[env_copy.index], len(env_copy.due)
                if env_copy.steps < episode.steps and not env_copy.last.over and len(rows) >= count:
                    self._redo_changes(env_copy, episode)
                    env_copies.append(env_copy)
                    values.append(rows[:count])
                    remaining[env_copy.index] = rows[count:]
            if not env_copies:
                break
            yield self._step_copies(env_copies, np.concatenate(values))
        for env_copy, episode in pairs:
            self._redo_changes(env_copy, episode)


def same_object(where: str) -> Fault:
    """The fault for a target that does not build a new env on each call."""
    return fault(
        "same-object",
        "env._target_ gives the same object every time, so all copies would be one env",
        where=where,
        help=f"build a new env on each call; or keep to one a process with {ONE_A_PROCESS}",
    )
