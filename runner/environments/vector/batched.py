"""The vector env for a batched env, which steps many copies at once as NumPy or torch arrays.

docs/speed.md describes the API that such an env follows. Another library's gets a bridge to it.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.ma import MaskedArray

from runner.core.findings import Finding, fault, ignore, nearest
from runner.core.lists import content_of
from runner.core.seeds import derive
from runner.core.state import Attributes, EpisodeLog
from runner.environments.adapters import gym_vector, isaac, jaxmarl
from runner.environments.adapters.layers import find, held_fixed
from runner.environments.adapters.protocol import (
    MASK_METHODS,
    NOTHING,
    malformed,
    mask_method,
    reset_returned_nothing,
)
from runner.environments.spaces.declared import space_of
from runner.environments.spaces.masks import MaskMethod, entry_by_agent, find_mask, take_mask
from runner.environments.spaces.values import is_numeric, numbers, sketch, squeezes_to
from runner.environments.vector.base import ResetOptions, VectorEnv
from runner.environments.vector.env_copy import EnvCopy
from runner.environments.vector.timestep import NO_INDICES, ObsGroup, TimeStep
from runner.environments.vector.wrapped import WrappedEnv
from runner.process.watchdog import WATCHDOG
from runner.usercode.calls import accepts


class BatchedVectorEnv(VectorEnv):
    """A vector env around one object that holds all copies.

    Every agent acts on every step, and all agents of a copy finish together. The one `EnvCopy` logs
    all copies' actions, from the last time that they were reset together.

    Behind the bridge to Gymnasium's VectorEnv, a copy may have to wait for its next episode.
    Until then it is not due, and its steps do not count.
    """

    # Set by the first reset.
    agents: list[Any]
    roles: list[int]  # of each agent
    # Set by every reset and step.
    observations: Mapping[Any, Any]
    infos: Mapping[Any, Any]
    convert: Callable[[np.ndarray], Any]  # to the env's type of array

    further: tuple[WrappedEnv, ...] = ()  # objects, where one holds fewer copies than we need
    bridge: gym_vector.VectorBridge | None = None
    most_logged = 2_000_000
    steps_since = "since all began with"

    def _build(self, first_copy: int) -> None:
        wrapped = self._construct(first_copy, self.count)
        self.env_copies = [EnvCopy(0, wrapped)]
        self.env, self.all_copies = self._in_our_api(wrapped.env), np.arange(self.count)
        self.episode_steps = np.zeros(self.count, int)  # of each copy's open episode
        self.grid = np.empty((self.count, 0), int)  # the seat of each copy and agent
        names = self.codecs.mask_key, MASK_METHODS[0]
        self.mask_method = mask_method(self.env, names) if self.env is wrapped.env else None
        if not (accepts(self.env.reset, "seed") and accepts(self.env.reset, "options")):
            raise fault(
                "bad-result",
                "a batched env's reset must take `seed` and `options`",
                where=wrapped.where("reset"),
                help='def reset(self, seed, options): restart the copies in options["reset_mask"],'
                " or all if options is None",
            )

    def _in_our_api(self, env: Any) -> Any:
        """The env, or a bridge to it if it follows another library's batched API."""
        mask_key = self.codecs.mask_key
        if self.factory.api == "jaxmarl":
            if self.factory.settings.schedules:
                message = "schedules cannot change a JaxMARL env, whose attributes are compiled in"
                raise fault("bad-value", message)
            bridge = jaxmarl.JaxBridge(env, self.count, mask_key)
            self.resets_in_step = bridge.resets_in_step
            return bridge
        is_isaac = self.factory.api == "isaac" or isaac.recognises(env)
        if not (is_isaac or self.factory.api == "gym_vector" or gym_vector.recognises(env)):
            return env
        # A constructor's `num_envs` may have made it seem ours.
        self.agent_spaces.api = "isaac" if is_isaac else "gym_vector"
        objects = math.ceil(self.count / find(env, "num_envs"))
        self.further = tuple(self._construct(n, self.count) for n in range(1, objects))
        envs = [env, *(wrapped.env for wrapped in self.further)]
        if is_isaac:
            return isaac.IsaacBridge(envs, self.count, self.note_reset_in_step)
        self.bridge = gym_vector.VectorBridge(envs, self.count, mask_key, self.note_reset_in_step)
        return self.bridge

    def _assign(self, env: Any, values: Attributes) -> list[str]:
        for wrapped in self.further:
            super()._assign(wrapped.env, values)
        return super()._assign(env, values)

    def _playing(self) -> slice | np.ndarray:
        """An index of the copies that are in an episode."""
        return np.flatnonzero(~self.bridge.waiting()) if self.bridge else slice(None)

    def env_copy(self, copy: int) -> EnvCopy:
        return self.env_copies[0]

    def due(self) -> np.ndarray:
        return self.grid[self._playing()].ravel()

    def view(self, seat: int) -> tuple[Any, Any, Any]:
        copy, agent = self.seats.copy[seat], self.seats.ids[seat]
        observation, info = self.observations[agent], self.infos.get(agent, NOTHING)
        observation, info = _row(observation, copy, self.count), _row(info, copy, self.count)
        return observation, info, self.env.action_space(agent)

    def say(self, finding: Finding, seat: int | None = None) -> None:
        if seat is not None:
            copy = self.seats.copy[seat]
            in_copy = f"copy {copy}, at step {self.episode_steps[copy]} of its episode"
            finding = replace(finding, when=f"{in_copy}; {self._when(self.env_copies[0])}")
        super().say(finding, seat)

    def check_spaces(self, copy: int) -> None:
        with self.blame(self.method):
            self._read_roles(new_copy=False)

    def _read_roles(self, new_copy: bool) -> list[int]:
        env = self.env
        spaces = {a: (self._observation_space(a), env.action_space(a)) for a in env.possible_agents}
        return [self.agent_spaces.role(agent, pair, new_copy) for agent, pair in spaces.items()]

    def _observation_space(self, agent: Any) -> Any:
        if self.factory.settings.adapter.infer_observations:
            return space_of(_row(self.observations[agent], 0, self.count))
        return self.env.observation_space(agent)

    def reset(
        self, copies: np.ndarray, options: ResetOptions = (), seeds: Sequence[int] = ()
    ) -> TimeStep:
        if options or seeds:
            message = "a batched env's reset serves many copies, so it takes no options for one"
            raise fault("bad-value", message, help="give the env's unbatched form, if it has one")
        timestep = self._reset(copies)
        if self.bridge and self.bridge.waiting().all():
            return self._reset(self.all_copies)
        return timestep

    def skip_reset(self, copies: np.ndarray) -> TimeStep:
        """Like `reset`, but the env is not told. It shows what finished copies do if left alone."""
        return self._reset(copies, tell_env=False)

    def _reset(
        self, copies: np.ndarray, seed: int | None = None, tell_env: bool = True
    ) -> TimeStep:
        env_copy, resets_all = self.env_copies[0], len(copies) == self.count
        WATCHDOG.beats += 1
        with self.blame("reset"):
            if resets_all:
                self._begin_episode(env_copy, seed)
            mask = np.zeros(self.count, bool)
            mask[copies] = True
            self.episode_steps[copies] = 0
            reset_seed = env_copy.seed if resets_all else derive(env_copy.seed, env_copy.steps)
            options = None if resets_all else {"reset_mask": self.convert(mask)}
            if tell_env:
                with held_fixed(env_copy.wrapped.env, self.attributes):
                    result = self.env.reset(seed=reset_seed, options=options)
            else:
                result = self.observations, self.infos
            if result is None:
                raise reset_returned_nothing()
            if not isinstance(result, tuple) or len(result) != 2:
                raise malformed("reset", "observations, infos", result)
            if not self.grid.size:
                self.observations = result[0]
                self._seat_agents()
            self._receive(*result)
            if self.attributes and env_copy.changes:
                self._keep_attributes(env_copy)
            timestep = TimeStep(due=self._obs_groups(self._in_play(mask)), stepped=copies)
            return self._finish_timestep(timestep, after_reset=True)

    def _in_play(self, chosen: np.ndarray) -> np.ndarray:
        """Those of the chosen copies that are in an episode."""
        playing = self._playing()
        return self.all_copies[playing][chosen[playing]]

    def restarted_unasked(self, before: list[ObsGroup], asked: np.ndarray) -> bool:
        """Whether the last reset changed the other copies just as a reset of all of them does."""
        env_copy, others = self.env_copies[0], np.setdiff1d(self.all_copies, asked)

        def content(groups: list[ObsGroup]) -> list[bytes]:
            inputs = (group.inputs for group in groups)
            return [x.flat.tobytes() + x.image.tobytes() + content_of(x.lists) for x in inputs]

        after = content(self._obs_groups(others, is_final=True))
        self._reset(self.all_copies, derive(env_copy.seed, env_copy.steps))
        return content(before) != after == content(self._obs_groups(others, is_final=True))

    def _seat_agents(self) -> None:
        self.agents, self.roles = list(self.env.possible_agents), self._read_roles(new_copy=True)
        pairs = list(zip(self.agents, self.roles, strict=True))
        rows = [[self.seats.admit(copy, *pair) for pair in pairs] for copy in range(self.count)]
        self.grid = np.array(rows)
        self.central_state.read_state_space(self.env)

    def step(self, values: np.ndarray) -> TimeStep:
        """A replay has a row for every seat. What becomes of copies that wait is ignored."""
        env_copy, playing = self.env_copies[0], self._playing()
        if len(values) < self.grid.size:  # a copy that waits needs some action all the same
            rows = np.tile(values[0], (self.count, 1))
            rows[playing] = values
            values = rows
        WATCHDOG.beats += 1
        with self.blame("step"):
            env_copy.steps += 1
            self.episode_steps[playing] += 1
            if env_copy.actions is not None:
                env_copy.actions.append(values)
            result = self.env.step(self._actions(values))
            if not isinstance(result, tuple) or len(result) != 5:
                expected = "observations, rewards, terminated, truncated, infos"
                raise malformed("step", expected, result)
            observations, rewards, terminations, truncations, infos = result
            self._receive(observations, infos)
            terminated = self._for_each_copy(terminations, "terminated") != 0
            truncated = (self._for_each_copy(truncations, "truncated") != 0) & ~terminated
            if not isinstance(playing, slice):
                sat_out = np.setdiff1d(self.all_copies, playing)
                terminated[sat_out] = truncated[sat_out] = False
            cut = (self.episode_steps == self.max_steps) & ~terminated & ~truncated
            over = terminated | truncated | cut
            unobserved = truncated & self.resets_in_step
            timestep = TimeStep(
                due=self._obs_groups(self._in_play(~over)),
                final=self._obs_groups(
                    self.all_copies[(truncated | cut) ^ unobserved], is_final=True
                ),
                unobserved=self.grid[unobserved].ravel(),
                terminated=self.grid[terminated].ravel(),
                paid=self.grid[playing].ravel(),
                rewards=self._rewards(rewards)[playing].ravel(),
                stepped=self.all_copies[playing],
                finished=self.all_copies[over],
                cut=self.all_copies[cut],
                metrics=self._metrics(playing),
            )
            return self._finish_timestep(timestep, after_reset=False)

    def _actions(self, values: np.ndarray) -> dict[Any, Any]:
        """The rows of all seats as the env takes them: for each agent, arrays over the copies."""
        rows = values.reshape(*self.grid.shape, -1)
        return {
            agent: self.codecs.action[self.roles[column]].unpack_batch(
                rows[:, column], self.convert, self.action_form
            )
            for column, agent in enumerate(self.agents)
        }

    def _receive(self, observations: Any, infos: Any) -> None:
        """Keep the env's latest results, and note whether it works in NumPy or in torch."""
        self._require_agents(observations, "observations")
        self.observations, self.infos = observations, infos or NOTHING
        first = observations[self.agents[0]]
        while isinstance(first, (Mapping, tuple)):
            first = next(iter(first.values() if isinstance(first, Mapping) else first))
        torch = sys.modules.get("torch")
        self.convert = np.asarray
        if torch and isinstance(first, torch.Tensor):
            self.convert = lambda array: torch.as_tensor(array, device=first.device)

    def _require_agents(self, values: Any, name: str) -> None:
        if not isinstance(values, Mapping) or len(values) < len(self.agents):
            raise malformed(f"`{name}`", "a dict with an array for each agent", values)
        for agent in values.keys() - set(self.agents):
            message = f"`{name}` has the key {agent!r}, which is not in possible_agents"
            raise fault("unknown-agent", message, help=nearest(agent, self.agents))

    def _for_each_copy(self, values: Any, name: str) -> np.ndarray:
        """The values as an array with one number for each copy."""
        array = numbers(values)
        if array is None or not squeezes_to(array.shape, (self.count,)):
            message = f"{name} is not one number for each copy"
            expected = f"shape (num_envs,), which here is ({self.count},)"
            help = "return one array over the copies; all agents of a copy finish together"
            raise fault("bad-result", message, expected=expected, got=sketch(values), help=help)
        return array.reshape(-1)

    def _rewards(self, rewards: Any) -> np.ndarray:
        self._require_agents(rewards, "rewards")
        columns = [self._for_each_copy(rewards[agent], "a reward") for agent in self.agents]
        return np.stack(columns, axis=1, dtype=np.float64)

    def _obs_groups(self, copies: np.ndarray, is_final: bool = False) -> list[ObsGroup]:
        """The latest observations in those copies, and their masks, by codec."""
        if not len(copies):
            return []
        readers = [self.codecs.reader[role] for role in self.roles]
        method = self.mask_method.for_one_step() if self.mask_method else None
        groups = []
        for reader in dict.fromkeys(readers):
            codec, action_codec = self.codecs.observation[reader], self.codecs.action[reader]
            columns = [column for column, other in enumerate(readers) if other == reader]
            blocks, offered, flags = [], [NO_INDICES], []
            for position, column in enumerate(columns):
                agent = self.agents[column]
                # Such a finding is about the agent's whole array, so it names no copy.
                report = partial(VectorEnv.say, self, seat=self.grid[copies[0], column])
                leaves = codec.take_one(self.observations[agent], report, self.count)
                blocks.append([leaf[copies] for leaf in leaves])
                # No env has to know what is legal once its episode is over.
                with suppress(Exception) if is_final else nullcontext():
                    mask = self._mask(agent, method) if action_codec.declared.flags else None
                    if mask is not None:
                        say = ignore if is_final else report
                        flags.append(take_mask(action_codec, mask, say, (self.count,))[copies])
                        offered.append(np.arange(len(copies)) + position * len(copies))
            seats = self.grid[copies][:, columns].T.ravel()
            all_flags = np.concatenate(flags) if flags else NO_INDICES
            groups.append(
                self.obs_group(reader, seats, blocks, np.concatenate(offered), all_flags, is_final)
            )
        return groups

    def _mask(self, agent: Any, method: MaskMethod | None) -> Any:
        path = self.codecs.mask_path[self.roles[self.agents.index(agent)]]
        observation, info = self.observations[agent], self.infos.get(agent)
        key = self.codecs.mask_key
        return find_mask(key, observation, info, self.infos, method, agent, self._mask_entry, path)

    def _mask_entry(self, masks: Any, agent: Any) -> Any:
        """One agent's masks, from a dict by agent or from an array [copies, agents, flags]."""
        shape = tuple(getattr(masks, "shape", ()))
        if len(shape) > 2 and shape[:2] == self.grid.shape:
            return masks[:, self.agents.index(agent)]
        return entry_by_agent(masks, agent)

    def _metrics(self, playing: slice | np.ndarray) -> np.ndarray:
        """The rows of `TimeStep.metrics`, from the latest infos and the logged attributes."""
        no_seat = np.full(self.count, -1)
        shared = {key: value for key, value in self.infos.items() if key not in self.agents}
        sources: list[tuple[np.ndarray, Any]] = [(no_seat, shared)]
        sources += [
            (self.grid[:, i], self.infos.get(a) or NOTHING) for i, a in enumerate(self.agents)
        ]
        attributes = self.metrics.read_attributes(self.env_copies[0].wrapped.env, self.count)
        found = [(no_seat, column, values) for column, values in attributes]
        gaps: list[tuple[int, np.ndarray]] = []  # a position in `found`, and who gave no value
        for seats, info in sources:
            for key, value in self.metrics.flatten(info):
                array = numbers(value) if is_numeric(value) or type(value) is list else None
                # Shape (1,) is not for all: it may be a selection, such as `time[finished]`.
                if array is None or (array.ndim and not squeezes_to(array.shape, (self.count,))):
                    self.metrics.skip(key)
                    continue
                for column in self.metrics.columns(key):
                    if isinstance(value, MaskedArray):
                        gaps.append((len(found), np.ma.getmaskarray(value).reshape(-1)))
                    found.append((seats, column, array.reshape(-1)))
        table = np.empty((4, len(found), self.count))
        table[0] = self.all_copies
        for i, entry in enumerate(found):
            table[1, i], table[2, i], table[3, i] = entry
        for i, gap in gaps:
            table[0, i, gap] = -1
        rows = table[..., playing].reshape(4, -1).T
        return self.metrics.finite(rows[rows[:, 0] >= 0] if gaps else rows)

    def _finish_timestep(self, timestep: TimeStep, after_reset: bool) -> TimeStep:
        codec = self.central_state.codec
        states = [codec.take_one(find(self.env, "state")(), self.say, self.count)] if codec else []
        return self._complete(timestep, self.all_copies, states, after_reset)

    def replay(self, saved: list[EpisodeLog]) -> Iterator[TimeStep]:
        """Play again from the last time that all copies were reset together."""
        (episode,) = saved
        env_copy = self.env_copies[0]
        self._prepare_replay(env_copy, episode)
        yield self._reset(self.all_copies, episode.seed)
        steps = np.split(np.asarray(episode.actions), episode.steps) if episode.steps else []
        for values in steps:
            self._redo_changes(env_copy, episode)
            timestep = self.step(values)
            yield timestep
            if len(timestep.finished):
                yield self.reset(timestep.finished)
        self._redo_changes(env_copy, episode)


def _row(value: Any, copy: int, count: int) -> Any:
    """One copy's part of a batched value. What has no axis over the copies stays whole."""
    if isinstance(value, Mapping):
        return {key: _row(part, copy, count) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(_row(part, copy, count) for part in value)
    is_sequence = isinstance(value, list) or np.ndim(value) > 0
    return numbers(value[copy]) if is_sequence and len(value) == count else value
