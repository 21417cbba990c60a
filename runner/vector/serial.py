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
from runner.data.state import EpisodeLog
from runner.process.watchdog import WATCHDOG
from runner.spaces.masks import take_mask
from runner.spaces.values import NUMERIC, numbers, sketch
from runner.store.format import Stream
from runner.vector.base import ResetOptions, VectorEnv, by_value
from runner.vector.episode_log import EnvCopy
from runner.vector.tick import ObsGroup, Tick
from runner.vector.tick_builder import ObsBuffer, TickBuilder

MOST_IDLE_STEPS = 10_000
ONE_A_PROCESS = "resources.envs_per_worker=1"


@dataclass(kw_only=True)
class AdaptedCopy(EnvCopy):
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
    lockstep_seats: list[int] = field(
        default_factory=list
    )  # all its seats, while it goes in lockstep


class SerialVectorEnv(VectorEnv):
    env_copies: list[AdaptedCopy]
    most_logged = 50_000

    def _build(self, first: int) -> None:
        self.env_copies, cores = [], set[int]()
        mask_key = self.codecs.mask_key
        for index in range(self.count):
            wrapped = self.factory.build(derive(*self.seeds, Stream.CONSTRUCTION, first + index))
            if (core := id(layers(wrapped.env)[-1])) in cores:
                raise same_object(wrapped.where("__init__"))
            cores.add(core)
            adapter = adapt(wrapped.env, self.agent_spaces.api, mask_key, self.findings)
            self.env_copies.append(AdaptedCopy(index, wrapped, adapter=adapter))

    def env_copy(self, copy: int) -> AdaptedCopy:
        return self.env_copies[copy]

    def due(self) -> np.ndarray:
        return np.array([seat for env_copy in self.env_copies for seat in env_copy.due], int)

    def view(self, seat: int) -> tuple[Any, Any, Any]:
        env_copy, agent = self.env_copies[self.seats.copy[seat]], self.seats.ids[seat]
        info = {**env_copy.last.shared, **env_copy.last.infos.get(agent, NOTHING)}
        return env_copy.last.observations[agent], info, env_copy.adapter.spaces(agent)[1]

    def check_spaces(self, copy: int) -> None:
        env_copy = self.current = self.env_copies[copy]
        with self.blame(self.method):
            for agent in env_copy.last.observations:
                self.agent_spaces.role(agent, env_copy.adapter.spaces(agent), first_look=False)

    def reset(self, copies: np.ndarray, options: ResetOptions = ()) -> Tick:
        for copy, reset_options in zip(copies, options, strict=False):
            self.env_copies[copy].reset_options = reset_options
        builder = TickBuilder()
        with self.blame("reset"):
            self._reset_all([self.env_copies[copy] for copy in copies.tolist()], builder)
            return self._tick(builder, copies, fresh=True)

    def _reset_all(self, env_copies: list[AdaptedCopy], builder: TickBuilder) -> None:
        for env_copy in env_copies:
            self._reset(env_copy, builder)

    def _reset(self, env_copy: AdaptedCopy, builder: TickBuilder, seed: int | None = None) -> None:
        WATCHDOG.beats += 1
        self._begin(env_copy, seed)
        self._enter(
            env_copy, env_copy.adapter.reset(env_copy.seed, env_copy.reset_options), builder
        )

    def _enter(self, env_copy: AdaptedCopy, step: Step, builder: TickBuilder) -> None:
        env_copy.lockstep_seats = []
        if self.seats.dynamic_seats[env_copy.index] and not env_copy.settled:
            for seat in self.seats.release(env_copy.index):
                del env_copy.seats[self.seats.ids[seat]]
        if not env_copy.looked:
            self.central_state.read_state_space(env_copy.wrapped.env)
            env_copy.state = (
                find(env_copy.wrapped.env, "state") if self.central_state.codec else None
            )
        if not env_copy.looked or not (self.agent_spaces.facts or env_copy.settled):
            ids, closed = env_copy.adapter.declared()
            for agent in ids if closed or not self.agent_spaces.facts else ():
                self._admit(env_copy, agent)
            # Seating them anew would read every space again, in each episode of the probe.
            env_copy.settled = closed and not self.agent_spaces.facts
        self._observe(env_copy, step, builder)
        env_copy.looked = True

    def step(self, values: np.ndarray) -> Tick:
        return self._step(
            [env_copy for env_copy in self.env_copies if not env_copy.last.over], values
        )

    def _step(self, env_copies: list[AdaptedCopy], values: np.ndarray) -> Tick:
        builder, start = TickBuilder(), 0
        actions = iter(
            self._unpack([seat for env_copy in env_copies for seat in env_copy.due], values)
        )
        with self.blame("step"):
            for env_copy in env_copies:
                WATCHDOG.beats += 1
                self.current, end = env_copy, start + len(env_copy.due)
                env_copy.steps += 1
                if env_copy.actions is not None:
                    env_copy.actions.append(values[start:end])
                own = zip(env_copy.last.observations, islice(actions, end - start), strict=True)
                self._play(env_copy, dict(own), builder)
                start = end
            return self._tick(
                builder, np.array([env_copy.index for env_copy in env_copies], int), fresh=False
            )

    def _play(self, env_copy: AdaptedCopy, actions: dict[Any, Any], builder: TickBuilder) -> None:
        if env_copy.steps != self.max_steps:
            step = env_copy.adapter.step(actions)
        else:
            step, cut = env_copy.adapter.step_and_cut(actions)
            builder.cut += [env_copy.index] * cut
        self._receive(env_copy, step, builder)

    def _receive(self, env_copy: AdaptedCopy, step: Step, builder: TickBuilder) -> None:
        self._observe(env_copy, step, builder)
        self._outcome(env_copy, step, builder)
        if step.infos or step.shared or self.metrics.attributes:
            self._measure(env_copy, builder)

    def _unpack(self, seats: list[int], values: np.ndarray) -> Iterable[Any]:
        actions: list[Any] = [None] * len(seats)
        for role, which in by_value(self.seats.role[seats]):
            unpacked = self.codecs.action[role].unpack(values[which])
            if isinstance(which, slice):
                return unpacked
            for position, action in zip(which.tolist(), unpacked, strict=True):
                actions[position] = action
        return actions

    def _admit(self, env_copy: AdaptedCopy, agent: Any) -> int:
        if agent not in env_copy.seats:
            spaces = env_copy.adapter.spaces(agent)
            # Where new agents keep coming, they mostly bring the very objects that the last did.
            if not (
                self.agent_spaces.open_ended and all(map(operator.is_, spaces, env_copy.spaces))
            ):
                env_copy.role = self.agent_spaces.role(
                    agent, spaces, first_look=not env_copy.looked
                )
                env_copy.spaces = spaces
            env_copy.seats[agent] = self.seats.admit(env_copy.index, agent, env_copy.role)
        return env_copy.seats[agent]

    def _observe(self, env_copy: AdaptedCopy, step: Step, builder: TickBuilder) -> None:
        env_copy.last, observations = step, step.observations
        try:
            env_copy.due = list(map(env_copy.seats.__getitem__, observations))
        except KeyError:
            env_copy.due = [self._admit(env_copy, agent) for agent in observations]
        env_copy.idle = 0 if observations or step.over else env_copy.idle + 1
        if env_copy.idle > MOST_IDLE_STEPS:
            raise fault(
                "stalled",
                f"the episode goes on, though nobody has been due for {MOST_IDLE_STEPS:,} steps",
                help='end it with terminated["__all__"] = True, or skip ahead to the next decision',
            )
        self._show(env_copy, builder)

    def _show(self, env_copy: AdaptedCopy, builder: TickBuilder) -> None:
        step = env_copy.last
        if step.observations:
            self._pile(env_copy, step.observations, env_copy.due, builder.due, step)
        if self.central_state.codec and env_copy.state and (step.observations or step.truncated):
            state = env_copy.state()
            builder.state_copies.append(env_copy.index)
            builder.states.append(
                self.central_state.codec.take([state])
                or self.central_state.codec.take_one(state, self.say)
            )

    def _pile(
        self,
        env_copy: AdaptedCopy,
        seen: ByAgent,
        seats: list[int],
        buffers: dict[int, ObsBuffer],
        step: Step | None,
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
            codec, buffer = self.codecs.observation[index], buffers[index]
            if taken := codec.take(values):
                buffer.takes.append(taken)
            else:
                buffer.takes += [
                    codec.take_one(value, partial(self.say, seat=seat))
                    for value, seat in zip(values, own, strict=True)
                ]
            if step and (
                codec.space.nested or step.infos or step.shared or env_copy.adapter.mask_method
            ):
                self._masks(env_copy, step, agents, self.codecs.action[index], buffer)
            buffer.seats += own

    def _masks(
        self, env_copy: AdaptedCopy, step: Step, agents: list[Any], codec: Any, buffer: ObsBuffer
    ) -> None:
        for position, agent in enumerate(agents if codec.layout.flags else (), len(buffer.seats)):
            if (mask := env_copy.adapter.mask(agent, step)) is not None:
                buffer.offered.append(position)
                buffer.masks.append(
                    take_mask(codec, mask, partial(self.say, seat=env_copy.seats[agent]))
                )

    def _outcome(self, env_copy: AdaptedCopy, step: Step, builder: TickBuilder) -> None:
        seats, rewards = env_copy.seats, step.rewards
        if not rewards.keys() <= seats.keys():
            rewards = {a: r for a, r in rewards.items() if self._may_be_paid(env_copy, a, r)}
        builder.paid += map(seats.__getitem__, rewards)
        builder.rewards += rewards.values()
        if step.terminated:
            builder.terminated += map(seats.__getitem__, step.terminated)
        if step.truncated:
            finals = env_copy.adapter.finals(step)
            builder.unobserved += [
                self._admit(env_copy, a) for a in step.truncated if a not in finals
            ]
            if finals:
                self._pile(
                    env_copy, finals, [seats[agent] for agent in finals], builder.final, None
                )
        if step.over:
            builder.finished.append(env_copy.index)

    def _measure(self, env_copy: AdaptedCopy, builder: TickBuilder) -> None:
        step = env_copy.last
        for agent, info in [(self, step.shared), *step.infos.items()]:  # we are no agent
            # What is left over still shows a level, but must not be added up again.
            seat, done = (
                env_copy.seats.get(agent, -1),
                self.metrics.summed if agent in step.stale else (),
            )
            for column, value in self.metrics.read(info) if isinstance(info, Mapping) else ():
                if column not in done:
                    builder.metrics += env_copy.index, seat, column, value
        for column, array in self.metrics.read_attributes(env_copy.wrapped.env):
            builder.metrics += env_copy.index, -1, column, array.item()

    def _may_be_paid(self, env_copy: AdaptedCopy, agent: Any, reward: Any) -> bool:
        if agent in env_copy.seats:
            return True
        if name_of(agent) in self.seats.columns:
            return self._admit(env_copy, agent) >= 0
        array = numbers(reward)
        if array is not None and not array.any():
            return False  # a zero for somebody who has yet to appear loses nothing
        if env_copy.adapter.knows(agent):
            return self._admit(env_copy, agent) >= 0
        message = f"a reward goes to {agent!r}, which is no agent that was declared or seen"
        help = f"{nearest(agent, map(name_of, env_copy.seats))}; possible_agents declares ids"
        self.say(Finding("unknown-agent", message, key="reward", help=help))
        return False

    def _rewards(self, builder: TickBuilder) -> np.ndarray:
        try:
            rewards = np.array(builder.rewards)
            if rewards.ndim == 1 and rewards.dtype.kind in NUMERIC:
                return rewards.astype(np.float64)
        except (TypeError, ValueError, RuntimeError):
            pass
        return np.array(
            [self._reward(*pair) for pair in zip(builder.rewards, builder.paid, strict=True)]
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
        if array.ndim and not self.findings.seen("boxed-reward", "reward"):
            message = "a reward comes as an array of one element; the number in it is used"
            help = "return it as a float: reward.item()"
            finding = Finding("boxed-reward", message, "repair", key="reward", help=help)
            self.findings.add(self._about_seat(finding, seat))
        return float(array.item())

    def _tick(self, builder: TickBuilder, copies: np.ndarray, fresh: bool) -> Tick:
        tick = Tick(
            due=self._pack(builder.due),
            final=self._pack(builder.final),
            unobserved=np.array(builder.unobserved, int),
            terminated=np.array(builder.terminated, int),
            paid=np.array(builder.paid, int),
            rewards=self._rewards(builder),
            stepped=copies,
            finished=np.array(builder.finished, int),
            cut=np.array(builder.cut, int),
            metrics=np.array(builder.metrics, np.float64).reshape(-1, 4),
        )
        self._check_rewards(tick.paid, tick.rewards)
        return self._add_central_state(
            tick, np.array(builder.state_copies, int), builder.states, fresh
        )

    def _pack(self, buffers: dict[int, ObsBuffer]) -> list[ObsGroup]:
        return [
            self._seen(role, np.array(p.seats), p.takes, p.offered, np.array(p.masks))
            for role, p in buffers.items()
        ]

    def explain(self, refusal: Fault) -> Fault:
        """An exception is often the symptom of an absent agent, or of a space that has changed."""
        finding = refusal.findings[0]
        if isinstance(env_copy := self.current, AdaptedCopy) and finding.code == "exception":
            absent = (
                env_copy.seats.keys() - env_copy.last.observations.keys() if env_copy.steps else ()
            )
            if any(finding.message.endswith(f"KeyError: {agent!r}") for agent in absent):
                note = "only agents that got an observation, and have not finished, get an action"
                refusal = Fault(replace(finding, note=note, help="loop over actions.items()"))
            try:
                for agent in env_copy.last.observations:
                    self.agent_spaces.role(agent, env_copy.adapter.spaces(agent), first_look=False)
            except Fault as cause:
                refusal = cause
            except Exception:  # the env is past answering; the first exception says why
                pass
        return super().explain(refusal)

    def replay(self, saved: list[EpisodeLog]) -> Iterator[Tick]:
        builder, pairs = TickBuilder(), list(zip(self.env_copies, saved, strict=True))
        with self.blame("reset"):
            for env_copy, episode in pairs:
                self._prepare_replay(env_copy, episode)
                self._reset(env_copy, builder, episode.seed)
            tick = self._tick(builder, np.arange(self.count), fresh=True)
        yield tick
        logs = [np.asarray(episode.actions) for episode in saved]
        while True:
            env_copies, values = [], []
            for env_copy, episode in pairs:
                log, count = logs[env_copy.index], len(env_copy.due)
                if env_copy.steps < episode.steps and not env_copy.last.over and len(log) >= count:
                    self._redo_changes(env_copy, episode)
                    env_copies.append(env_copy)
                    values.append(log[:count])
                    logs[env_copy.index] = log[count:]
            if not env_copies:
                break
            yield self._step(env_copies, np.concatenate(values))
        for env_copy, episode in pairs:
            self._redo_changes(env_copy, episode)


def same_object(where: str) -> Fault:
    return fault(
        "same-object",
        "env._target_ gives the same object every time, so all copies would be one env",
        where=where,
        help=f"build a new env on each call; or keep to one a process with {ONE_A_PROCESS}",
    )
