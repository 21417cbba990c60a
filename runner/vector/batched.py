"""An env that steps many copies at once, as NumPy or torch arrays. docs/speed.md has its API."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from runner.adapters.layers import find
from runner.adapters.protocol import NOTHING, malformed, mask_method, reset_returned_nothing
from runner.data.findings import Finding, fault, nearest
from runner.data.seeds import derive
from runner.data.state import EpisodeLog
from runner.process.watchdog import WATCHDOG
from runner.spaces.masks import MaskMethod, entry_by_agent, find_mask, take_mask
from runner.spaces.values import numbers, sketch, squeezes_to
from runner.store.format import Stream
from runner.usercode.calls import VARIADIC, parameters
from runner.vector.base import ResetOptions, VectorEnv
from runner.vector.episode_log import EnvCopy
from runner.vector.tick import NO_INDICES, ObsGroup, Tick


class BatchedVectorEnv(VectorEnv):
    """Every agent acts on every step, and all agents of a copy finish together."""

    most_logged = 2_000_000
    since = "since all began with"

    def _build(self, first: int) -> None:
        wrapped = self.factory.build(derive(*self.seeds, Stream.CONSTRUCTION, first), self.count)
        self.env_copies = [EnvCopy(0, wrapped)]
        self.env, self.every = wrapped.env, np.arange(self.count)
        self.ages = np.zeros(self.count, int)
        self.grid = np.empty((self.count, 0), int)  # the seat of each copy and agent
        self.mask_method = mask_method(self.env)
        takes = parameters(self.env.reset)
        if not {"seed", "options"} <= set(takes) and all(
            p.kind not in VARIADIC for p in takes.values()
        ):
            raise fault(
                "bad-result",
                "a batched env's reset must take `seed` and `options`",
                where=wrapped.where("reset"),
                help='def reset(self, seed, options): restart the copies in options["reset_mask"],'
                " or all if options is None",
            )

    def env_copy(self, copy: int) -> EnvCopy:
        return self.env_copies[0]

    def due(self) -> np.ndarray:
        return self.grid.ravel()

    def view(self, seat: int) -> tuple[Any, Any, Any]:
        copy, agent = self.seats.copy[seat], self.seats.ids[seat]
        observation, info = self.observations[agent], self.infos.get(agent, NOTHING)
        own = (_row(values, copy, self.count) for values in (observation, info))
        return next(own), next(own), self.env.action_space(agent)

    def say(self, finding: Finding, seat: int | None = None) -> None:
        if seat is not None:
            copy = self.seats.copy[seat]
            own = f"copy {copy}, at step {self.ages[copy]} of its episode"
            finding = replace(finding, when=f"{own}; {self._when(self.env_copies[0])}")
        super().say(finding, seat)

    def check_spaces(self, copy: int) -> None:
        with self.blame(self.method):
            self._roles(first_look=False)

    def _roles(self, first_look: bool) -> list[int]:
        env = self.env
        spaces = {a: (env.observation_space(a), env.action_space(a)) for a in env.possible_agents}
        return [self.agent_spaces.role(agent, pair, first_look) for agent, pair in spaces.items()]

    def reset(self, copies: np.ndarray, options: ResetOptions = ()) -> Tick:
        if options:
            message = "a batched env's reset serves many copies, so it takes no options for one"
            raise fault("bad-value", message, help="give the env's unbatched form, if it has one")
        return self._reset(copies)

    def skip_reset(self, copies: np.ndarray) -> Tick:
        """Like `reset`, but the env is not told. It shows what finished copies do if left alone."""
        return self._reset(copies, tell_env=False)

    def _reset(self, copies: np.ndarray, seed: int | None = None, tell_env: bool = True) -> Tick:
        env_copy, whole = self.env_copies[0], len(copies) == self.count
        WATCHDOG.beats += 1
        with self.blame("reset"):
            if whole:
                self._begin(env_copy, seed)
            mask = np.zeros(self.count, bool)
            mask[copies], self.ages[copies] = True, 0
            own = env_copy.seed if whole else derive(env_copy.seed, env_copy.steps)
            options = None if whole else {"reset_mask": self.convert(mask)}
            if tell_env:
                result = self.env.reset(seed=own, options=options)
            else:
                result = self.observations, self.infos
            if result is None:
                raise reset_returned_nothing()
            if not isinstance(result, tuple) or len(result) != 2:
                raise malformed("reset", "observations, infos", result)
            if not self.grid.size:
                self._seat()
            self._receive(*result)
            tick = Tick(due=self._look(copies, masks=True), stepped=copies)
            return self._with_states(tick, fresh=True)

    def restarted_unasked(self, before: list[ObsGroup], asked: np.ndarray) -> bool:
        """Whether the last reset changed the other copies just as a reset of all of them does."""
        env_copy, others = self.env_copies[0], np.setdiff1d(self.every, asked)

        def content(seen: list[ObsGroup]) -> list[bytes]:
            return [x.inputs.flat.tobytes() + x.inputs.image.tobytes() for x in seen]

        after = content(self._look(others, masks=False))
        self._reset(self.every, derive(env_copy.seed, env_copy.steps))
        return content(before) != after == content(self._look(others, masks=False))

    def _seat(self) -> None:
        self.agents, self.roles = list(self.env.possible_agents), self._roles(first_look=True)
        pairs = list(zip(self.agents, self.roles, strict=True))
        rows = [[self.seats.admit(copy, *pair) for pair in pairs] for copy in range(self.count)]
        self.grid = np.array(rows)
        self.central_state.read_state_space(self.env)

    def step(self, values: np.ndarray) -> Tick:
        env_copy = self.env_copies[0]
        WATCHDOG.beats += 1
        with self.blame("step"):
            env_copy.steps += 1
            self.ages += 1
            if env_copy.actions is not None:
                env_copy.actions.append(values)
            blocks = values.reshape(*self.grid.shape, -1)
            result = self.env.step(
                {
                    agent: self.codecs.action[role].unpack_batch(blocks[:, column], self.convert)
                    for column, (agent, role) in enumerate(
                        zip(self.agents, self.roles, strict=True)
                    )
                }
            )
            if not isinstance(result, tuple) or len(result) != 5:
                raise malformed(
                    "step", "observations, rewards, terminated, truncated, infos", result
                )
            self._receive(result[0], result[4])
            ended = self._column(result[2], "terminated") != 0
            truncated = (self._column(result[3], "truncated") != 0) & ~ended
            cut = (self.ages == self.max_steps) & ~ended & ~truncated
            over = ended | truncated | cut
            tick = Tick(
                due=self._look(self.every[~over], masks=True),
                final=self._look(self.every[truncated | cut], masks=False),
                terminated=self.grid[ended].ravel(),
                paid=self.grid.ravel(),
                rewards=self._rewards(result[1]),
                stepped=self.every,
                finished=self.every[over],
                cut=self.every[cut],
                metrics=self._metrics(),
            )
            self._check_rewards(tick.paid, tick.rewards)
            return self._with_states(tick, fresh=False)

    def _receive(self, observations: Any, infos: Any) -> None:
        self._require_agents(observations, "observations")
        self.observations, self.infos = observations, infos or NOTHING
        first = observations[self.agents[0]]
        while isinstance(first, Mapping | tuple):
            first = next(iter(first.values() if isinstance(first, Mapping) else first))
        torch = sys.modules.get("torch")
        self.convert: Any = np.asarray
        if torch and isinstance(first, torch.Tensor):
            self.convert = lambda array: torch.as_tensor(array, device=first.device)

    def _require_agents(self, values: Any, name: str) -> None:
        if not isinstance(values, Mapping) or len(values) < len(self.agents):
            raise malformed(f"`{name}`", "a dict with an array for each agent", values)
        for agent in values.keys() - set(self.agents):
            message = f"`{name}` has the key {agent!r}, which is not in possible_agents"
            raise fault("unknown-agent", message, help=nearest(agent, self.agents))

    def _column(self, values: Any, name: str) -> np.ndarray:
        array = numbers(values)
        if array is None or not squeezes_to(array.shape, (self.count,)):
            message = f"{name} is not one number for each copy"
            expected = f"shape (num_envs,), which here is ({self.count},)"
            help = "return one array over the copies; all agents of a copy finish together"
            raise fault("bad-result", message, expected=expected, got=sketch(values), help=help)
        return array.reshape(-1)

    def _rewards(self, rewards: Any) -> np.ndarray:
        self._require_agents(rewards, "rewards")
        columns = [self._column(rewards[agent], "a reward") for agent in self.agents]
        return np.stack(columns, axis=1, dtype=np.float64).ravel()

    def _look(self, copies: np.ndarray, masks: bool) -> list[ObsGroup]:
        """The observations of those copies, by codec."""
        readers = [self.codecs.reader[role] for role in self.roles] if len(copies) else []
        found = []
        method = self.mask_method.for_one_step() if self.mask_method else None
        for reader in dict.fromkeys(readers):
            columns = [column for column, other in enumerate(readers) if other == reader]
            takes, offered, flags = [], [NO_INDICES], []
            for place, column in enumerate(columns):
                agent, seat = self.agents[column], self.grid[copies[0], column]

                def report(finding: Finding, seat: int = seat) -> None:
                    VectorEnv.say(self, finding, seat)  # of the whole array, so it names no copy

                taken = self.codecs.observation[reader].take_one(
                    self.observations[agent], report, self.count
                )
                takes.append([leaf[copies] for leaf in taken])
                codec = self.codecs.action[reader]
                if masks and codec.layout.flags and (mask := self._mask(agent, method)) is not None:
                    offered.append(np.arange(len(copies)) + place * len(copies))
                    flags.append(take_mask(codec, mask, report, (self.count,))[copies])
            seats = self.grid[copies][:, columns].T.ravel()
            every_mask = np.concatenate(flags) if flags else None
            found.append(self._seen(reader, seats, takes, np.concatenate(offered), every_mask))
        return found

    def _mask(self, agent: Any, method: MaskMethod | None) -> Any:
        observation, info = self.observations[agent], self.infos.get(agent)
        key = self.codecs.mask_key
        return find_mask(key, observation, info, self.infos, method, agent, self._mask_entry)

    def _mask_entry(self, masks: Any, agent: Any) -> Any:
        """One agent's masks, from a dict by agent or from an array [copies, agents, flags]."""
        shape = tuple(getattr(masks, "shape", ()))
        if len(shape) > 2 and shape[:2] == self.grid.shape:
            return masks[:, self.agents.index(agent)]
        return entry_by_agent(masks, agent)

    def _metrics(self) -> np.ndarray:
        nobody = np.full(self.count, -1)
        shared = {key: value for key, value in self.infos.items() if key not in self.agents}
        sources: list[tuple[np.ndarray, Any]] = [(nobody, shared)]
        sources += [
            (self.grid[:, i], self.infos.get(a) or NOTHING) for i, a in enumerate(self.agents)
        ]
        found = [(nobody, c, v) for c, v in self.metrics.read_attributes(self.env, self.count)]
        for seats, info in sources:
            for key, value in self.metrics.flatten(info):
                array = numbers(value)
                # Shape (1,) is not for all: it may be a selection, such as `time[finished]`.
                if array is None or (array.ndim and not squeezes_to(array.shape, (self.count,))):
                    self.metrics.skip(key)
                else:
                    found += [
                        (seats, column, array.reshape(-1)) for column in self.metrics.columns(key)
                    ]
        table = np.empty((4, len(found), self.count))
        table[0] = self.every
        for i, entry in enumerate(found):
            table[1, i], table[2, i], table[3, i] = entry
        return table.reshape(4, -1).T

    def _with_states(self, tick: Tick, fresh: bool) -> Tick:
        codec = self.central_state.codec
        states = [codec.take_one(find(self.env, "state")(), self.say, self.count)] if codec else []
        return self._add_central_state(tick, self.every, states, fresh)

    def replay(self, saved: list[EpisodeLog]) -> Iterator[Tick]:
        """From the last time that all copies were reset together."""
        (env_copy,), (episode,) = self.env_copies, saved
        self._prepare_replay(env_copy, episode)
        yield self._reset(self.every, episode.seed)
        for values in np.split(np.asarray(episode.actions), episode.steps) if episode.steps else []:
            self._redo_changes(env_copy, episode)
            yield (tick := self.step(values))
            if len(tick.finished):
                yield self.reset(tick.finished)
        self._redo_changes(env_copy, episode)


def _row(value: Any, copy: int, count: int) -> Any:
    """What has no axis over the copies stays whole."""
    if isinstance(value, Mapping):
        return {key: _row(part, copy, count) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(_row(part, copy, count) for part in value)
    listed = isinstance(value, list) or np.ndim(value) > 0
    return numbers(value[copy]) if listed and len(value) == count else value
