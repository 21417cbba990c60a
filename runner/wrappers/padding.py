"""`pad_and_mask`: a fixed observation and action space for choosing from a list that varies."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from pettingzoo.utils.wrappers import BaseParallelWrapper, BaseWrapper

from runner.environments.adapters.dicts import ALL, COMMON
from runner.environments.adapters.protocol import MASK_METHODS, mask_method
from runner.environments.spaces.masks import MaskMethod, offered_masks
from runner.usercode.calls import accepts

MASK = "action_mask"

# These describe the inner env's actions and observations, so they must not show through.
_REPLACED = frozenset(
    {"observation_space", "observation_spaces", "get_observation_space"}
    | {"action_space", "action_spaces", "get_action_space", *MASK_METHODS}
)


def pad_and_mask(env: Any, key: str, size: int) -> Any:
    """Pad the list `observation[key]` with zeros to `size` rows, and mask the padding.

    The action becomes the index of a row, `Discrete(size)`, and reaches the env unchanged. Every
    mask that the env already has still holds: in the observation, in the infos, or from
    `action_masks`. `env` may follow Gymnasium, either PettingZoo API or RLlib's convention, and the
    result follows the same one.
    """
    if isinstance(size, bool) or not isinstance(size, int | np.integer) or size < 1:
        raise ValueError(f"pad_and_mask: size must be a whole number of at least 1, got {size!r}")
    if callable(getattr(env, "observation_space", None)):
        turn_based = hasattr(env, "observe") and hasattr(env, "last")
        return (PadAndMaskAEC if turn_based else PadAndMaskParallel)(env, key, int(size))
    wrapper = PadAndMaskGymnasium if isinstance(env, gymnasium.Env) else PadAndMask
    return wrapper(env, key, int(size))


def _entries(space: Any) -> Mapping[Any, Any]:
    """The parts of a Dict space, Gymnasium's or the old gym's. Other spaces have none."""
    parts = getattr(space, "spaces", None)
    return parts if isinstance(parts, Mapping) else {}


def _missing(key: str, where: str, found: Any) -> ValueError:
    if isinstance(found, Mapping) and found:
        fix = f"set key to the entry that holds the list, one of: {', '.join(map(str, found))}"
    else:
        fix = f"make the observation a dict with the list under {key!r}, and its space a Dict"
    return ValueError(f"pad_and_mask: the {where} has no entry {key!r}; {fix}")


def _shared_info(infos: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """The part of a multi-agent env's infos that may hold the masks of all agents."""
    for key in (COMMON, ALL):
        if isinstance(infos.get(key), Mapping) and MASK in infos[key]:
            return infos[key]
    return infos


def _has_finished(agent: Any, endings: Sequence[Any]) -> bool:
    """`endings` are a step's terminated and truncated: each a dict by agent, or one flag."""
    for ending in endings:
        flags = (ending.get(agent), ending.get(ALL)) if isinstance(ending, Mapping) else (ending,)
        if any(np.any(flag) for flag in flags if flag is not False and flag is not None):
            return True
    return False


class _Padding:
    """The new spaces for one declared observation space, and the padding that fills them."""

    def __init__(self, space: Any, key: str, size: int) -> None:
        entries = _entries(space)
        if key not in entries:
            raise _missing(key, "observation space", entries)
        # The other entries are kept, and a Dict takes only the spaces of the same library.
        old = type(space).__module__.startswith("gym.")
        spaces = sys.modules["gym.spaces"] if old else gymnasium.spaces
        entry = entries[key]
        if isinstance(row := getattr(entry, "feature_space", None), spaces.Box):
            low, high, self.dtype = row.low, row.high, row.dtype
        elif isinstance(entry, spaces.Box) and entry.shape:
            low, high = entry.low.min(axis=0, initial=0), entry.high.max(axis=0, initial=0)
            self.dtype = entry.dtype
        else:
            raise ValueError(
                f"pad_and_mask: {key!r} is declared as {entry}; declare it as Sequence(Box(...)) "
                "of one row, or as a Box whose first axis counts the rows"
            )
        self.key, self.size, self.shape = key, size, (size, *np.shape(low))
        zeros = np.zeros(self.shape, self.dtype)
        padded = spaces.Box(np.minimum(low, zeros), np.maximum(high, zeros), dtype=self.dtype)
        self.observation_space = spaces.Dict(
            {**entries, key: padded, MASK: spaces.MultiBinary(size)}
        )
        self.action_space = spaces.Discrete(size)

    def __call__(self, observation: Any, env_masks: Iterable[Any]) -> dict[str, Any]:
        """The padded observation. A row is legal if it exists and all of `env_masks` allow it."""
        if not isinstance(observation, Mapping) or self.key not in observation:
            raise _missing(self.key, "observation", observation)
        rows = self._rows(observation[self.key])
        count = len(rows)
        # Fractions in an integer Box keep their type: a cast would hide the env's mistake.
        castable = not count or rows.dtype.kind != "f" or self.dtype.kind == "f"
        padded = np.zeros(self.shape, self.dtype if castable else rows.dtype)
        padded[:count] = rows
        mask = np.zeros(self.size, np.int8)
        mask[:count] = 1
        for existing in env_masks:
            if existing is None:
                continue
            if np.ndim(existing) != 1 or len(existing) < count:
                raise ValueError(
                    f"pad_and_mask: the env's action mask has shape {np.shape(existing)}; "
                    f"give it one flag for each of the {count} entries of {self.key!r}"
                )
            mask[:count] &= np.asarray(existing[:count], bool)
        return {**observation, self.key: padded, MASK: mask}

    def _rows(self, entry: Any) -> np.ndarray:
        """The list as an array, if its rows have the declared shape and are not too many."""
        rows = np.asarray(entry)
        if rows.ndim and not len(rows):
            return rows.reshape(0, *self.shape[1:])
        if not rows.ndim or rows.shape[1:] != self.shape[1:]:
            raise ValueError(
                f"pad_and_mask: {self.key!r} has shape {rows.shape}; return a list of rows of "
                f"shape {self.shape[1:]}, or declare the rows' real shape in the observation space"
            )
        if len(rows) > self.size:
            raise ValueError(
                f"pad_and_mask: {self.key!r} has {len(rows)} entries, but size is {self.size}; "
                f"raise size (wrappers.pad.size) to the most it can hold, at least {len(rows)}"
            )
        return rows


class _Padded:
    """The base of the wrappers for all APIs: a padding for each agent, and the env's attributes."""

    env: Any

    def __init__(self, env: Any, key: str, size: int) -> None:
        self.env, self._key, self._size = env, key, size
        self._paddings: dict[Any, _Padding] = {}
        self._mask_method = mask_method(env)
        self._reset_takes = [name for name in ("seed", "options") if accepts(env.reset, name)]

    def __getattr__(self, name: str) -> Any:
        private = name.startswith("_") and name not in ("_cumulative_rewards", "_agent_ids")
        if private or name == "env" or name in _REPLACED:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return getattr(self.env, name)

    def _declared(self, agent: Any) -> Any:
        """The agent's observation space before padding."""
        return self.env.observation_space(agent)

    def _padding(self, agent: Any) -> _Padding:
        if agent not in self._paddings:
            self._paddings[agent] = _Padding(self._declared(agent), self._key, self._size)
        return self._paddings[agent]

    def _must_act(self, agent: Any, endings: Sequence[Any]) -> bool:
        return not _has_finished(agent, endings)

    def _pad(self, observations: Any, infos: Any, endings: Sequence[Any]) -> Any:
        """Pad a dict of observations by agent."""
        if not isinstance(observations, Mapping):
            return observations
        infos = infos if isinstance(infos, Mapping) else {}
        shared = _shared_info(infos)
        method = self._mask_method.for_one_step() if self._mask_method else None
        padded = dict(observations)
        for agent, observation in observations.items():
            if observation is None:
                continue
            # An env need have no answer about an agent that has no move to make.
            if (method or MASK in shared) and self._must_act(agent, endings):
                masks = offered_masks(MASK, observation, infos.get(agent), shared, method, agent)
            else:
                masks = offered_masks(MASK, observation, infos.get(agent))
            padded[agent] = self._padding(agent)(observation, masks)
        return padded

    def _pad_result(self, result: Any) -> Any:
        """Pad what `reset` or `step` returned, in the new form or the old."""
        if isinstance(result, tuple | list) and result:
            return (self._pad(result[0], result[-1], endings=result[2:-1]), *result[1:])
        return self._pad(result, None, endings=())

    def _reset(self, seed: int | None, options: dict | None) -> Any:
        """The inner `reset`, which in older envs takes neither argument."""
        is_seeded = seed is None or "seed" in self._reset_takes
        if not is_seeded and callable(getattr(self.env, "seed", None)):
            self.env.seed(seed)
        given = {"seed": seed, "options": options}
        return self.env.reset(**{name: given[name] for name in self._reset_takes})


class _PaddedPettingZoo(_Padded):
    """The base for both PettingZoo APIs, whose spaces are methods that take an agent."""

    def observation_space(self, agent: Any) -> Any:
        return self._padding(agent).observation_space

    def action_space(self, agent: Any) -> Any:
        return self._padding(agent).action_space


class PadAndMaskAEC(_PaddedPettingZoo, BaseWrapper):
    """The wrapper for PettingZoo's AEC API."""

    def observe(self, agent: Any) -> Any:
        observations = {agent: self.env.observe(agent)}
        endings = [getattr(self.env, name, None) for name in ("terminations", "truncations")]
        return self._pad(observations, self.env.infos, endings)[agent]

    def _must_act(self, agent: Any, endings: Sequence[Any]) -> bool:
        env = self.env
        is_to_move = agent == env.agent_selection and agent in env.agents
        return is_to_move and not _has_finished(agent, endings)


class PadAndMaskParallel(_PaddedPettingZoo, BaseParallelWrapper):
    """The wrapper for PettingZoo's parallel API."""

    def reset(self, seed: int | None = None, options: dict | None = None) -> Any:
        return self._pad_result(self._reset(seed, options))

    def step(self, actions: Any) -> Any:
        return self._pad_result(self.env.step(actions))

    def _must_act(self, agent: Any, endings: Sequence[Any]) -> bool:
        # As in DictAdapter, `env.agents` says who is left unless the env uses `__all__`.
        uses_all = any(isinstance(ending, Mapping) and ALL in ending for ending in endings[:1])
        is_left = uses_all or agent in getattr(self.env, "agents", [agent])
        return is_left and not _has_finished(agent, endings)


class PadAndMask(_Padded):
    """The wrapper for envs whose spaces are attributes: a lone agent's, or RLlib's.

    The two can declare the very same spaces, so only an observation tells them apart.
    """

    observation_space: Any
    action_space: Any

    def __init__(self, env: Any, key: str, size: int) -> None:
        super().__init__(env, key, size)
        by_agent = getattr(env, "observation_spaces", None)
        whole = getattr(env, "observation_space", None)
        parts = whole if isinstance(whole, Mapping) and not _entries(whole) else _entries(whole)
        self._by_agent: Mapping[Any, Any] = {}
        if by_agent:
            self._by_agent = by_agent
            self.observation_spaces = {a: self._padding(a).observation_space for a in by_agent}
            self.action_spaces = {a: self._padding(a).action_space for a in by_agent}
        elif key not in parts and parts and all(key in _entries(p) for p in parts.values()):
            self._by_agent = parts
            old = type(whole).__module__.startswith("gym.")
            join: Any = type(whole) if old or isinstance(whole, dict) else gymnasium.spaces.Dict
            self.observation_space = join({a: self._padding(a).observation_space for a in parts})
            self.action_space = join({a: self._padding(a).action_space for a in parts})
        elif whole is not None or not hasattr(env, "get_observation_space"):
            self.observation_space = self._padding(None).observation_space
            self.action_space = self._padding(None).action_space
        if hasattr(env, "get_observation_space"):
            self.get_observation_space = lambda agent: self._padding(agent).observation_space
            self.get_action_space = lambda agent: self._padding(agent).action_space

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> Any:
        return self._pad_result(self._reset(seed, options))

    def step(self, action: Any) -> Any:
        return self._pad_result(self.env.step(action))

    def _declared(self, agent: Any) -> Any:
        if agent in self._by_agent:
            return self._by_agent[agent]
        if agent is not None and hasattr(self.env, "get_observation_space"):
            return self.env.get_observation_space(agent)
        return getattr(self.env, "observation_space", None)

    def _pad(self, observations: Any, infos: Any, endings: Sequence[Any]) -> Any:
        by_agent = isinstance(observations, Mapping) and all(
            value is None or isinstance(value, Mapping) for value in observations.values()
        )
        if observations is None or by_agent:
            return super()._pad(observations, infos, endings)
        method = None
        if self._mask_method and not _has_finished(None, endings):
            method = MaskMethod(self._mask_method.call, takes_agent=False)  # a lone agent has no id
        masks = offered_masks(MASK, observations, infos, method=method)
        return self._padding(None)(observations, masks)


class PadAndMaskGymnasium(PadAndMask, gymnasium.Wrapper):
    """`PadAndMask` as a `gymnasium.Wrapper`, which Gymnasium's wrappers insist on."""

    def __init__(self, env: Any, key: str, size: int) -> None:
        gymnasium.Wrapper.__init__(self, env)
        PadAndMask.__init__(self, env, key, size)
