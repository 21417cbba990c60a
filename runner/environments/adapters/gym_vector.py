"""The bridge from Gymnasium's VectorEnv, in each autoreset mode, to our batched API.

A finished copy starts again in one of three ways. `step` has restarted it, and put the final
observation into the info; or `reset` takes a mask of copies; or the next `step` restarts it, and
ignores its action. In the last case the copy is *waiting*: it sits out that step.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from runner.environments.adapters.protocol import FINAL_KEYS, LONE
from runner.environments.spaces.values import NUMERIC, is_numeric

Infos = dict[str, np.ma.MaskedArray]  # by flat key; masked for the copies that gave none
FINAL_INFO = "final_info"


def recognises(env: Any) -> bool:
    has_copies = hasattr(env, "num_envs") and any(
        hasattr(env, n) for n in ("single_action_space", "step_async")
    )
    return has_copies and not hasattr(env, "possible_agents")


def _single_space(env: Any, what: str) -> Any:
    """One copy's space. SuperSuit's vector envs declare no other."""
    return getattr(
        env, f"single_{what}_space" if hasattr(env, "single_action_space") else f"{what}_space"
    )


class VectorBridge:
    """`count` copies, which are the first of all those that some VectorEnvs hold."""

    possible_agents = [LONE]

    def __init__(
        self, envs: list[Any], count: int, mask_key: str, no_final: Callable[[], None]
    ) -> None:
        """`no_final` is called if a step restarts a truncated copy, and shows no final state."""
        self.env, self.count, self.size = envs[0], count, envs[0].num_envs
        self.blocks = [_Block(env, mask_key, no_final) for env in envs]

    def observation_space(self, agent: Any) -> Any:
        return _single_space(self.env, "observation")

    def action_space(self, agent: Any) -> Any:
        return _single_space(self.env, "action")

    def waiting(self) -> np.ndarray:
        """For each copy, whether it has yet to show the first observation of its next episode."""
        return self._join([block.waiting for block in self.blocks])

    def reset(self, seed: int, options: dict[str, Any] | None) -> Any:
        for number, block in enumerate(self.blocks):
            block_seed = (seed + number * self.size) % (2**31 - self.size)
            if options is None:
                block.reset(block_seed)
            else:
                block.restart(block_seed, self._share(options["reset_mask"], number, False))
        shown = self._join([block.observations for block in self.blocks])
        return {LONE: shown}, {LONE: self._join_infos([block.infos for block in self.blocks])}

    def step(self, actions: dict[Any, Any]) -> Any:
        results, hold = [], any(block.abandoned.any() for block in self.blocks)
        for number, block in enumerate(self.blocks):
            used = self._share(np.ones(self.count, bool), number, False)
            share = each_array(lambda a, n=number: self._share(a, n, a[0]), actions[LONE])
            results.append(block.step(share, used, hold))
        *arrays, infos = zip(*results, strict=True)
        observations, rewards, terminated, truncated = map(self._join, arrays)
        by_agent = {LONE: self._join_infos(infos)}
        return {LONE: observations}, {LONE: rewards}, terminated, truncated, by_agent

    def _share(self, array: np.ndarray, number: int, filler: Any) -> np.ndarray:
        """One block's rows. Copies past `count` get the filler."""
        rows = array[number * self.size : (number + 1) * self.size]
        if len(rows) == self.size:
            return rows
        return np.concatenate([rows, np.full((self.size - len(rows), *rows.shape[1:]), filler)])

    def _join(self, trees: Any) -> Any:
        return each_array(lambda *arrays: np.concatenate(arrays)[: self.count], *trees)

    def _join_infos(self, infos: Any) -> Infos:
        examples = {key: value for info in infos for key, value in info.items()}
        return {
            key: np.ma.concatenate([i.get(key, np.ma.masked_all_like(example)) for i in infos])[
                : self.count
            ]
            for key, example in examples.items()
        }


class _Block:
    """One VectorEnv, and where each of its copies stands."""

    observations: Any  # from which each copy goes on, so not the final ones
    infos: Infos

    def __init__(self, env: Any, mask_key: str, no_final: Callable[[], None]) -> None:
        self.env, self.mask_key, self.no_final, self.size = env, mask_key, no_final, env.num_envs
        inner = getattr(env, "unwrapped", env)
        mode = getattr(inner, "autoreset_mode", None) or getattr(env, "metadata", {}).get(
            "autoreset_mode"
        )
        self.mode = getattr(mode, "value", mode)  # None before Gymnasium 1.1
        # Wrappers, and envs that are vectorised by hand, mostly restart all copies instead.
        is_plain = type(env).__name__ in ("SyncVectorEnv", "AsyncVectorEnv")
        self.takes_mask = self.mode == "Disabled" or (is_plain and self.mode is not None)
        # Without shared memory, an AsyncVectorEnv's copy that has ended spends its next step on a
        # restart, even if `reset` has restarted it since.
        self.restarts_anyway = self.mode in (None, "NextStep") and (
            getattr(inner, "shared_memory", True) is False
        )
        self.takes_mask &= not self.restarts_anyway
        self.owed = np.zeros(self.size, bool)  # the copies that are yet to do so
        self.actions: Any = None  # of the last step
        self.masks_by_method = False
        with suppress(AttributeError):
            self.masks_by_method = bool(self.mode) and all(
                inner.call("has_wrapper_attr", "action_masks")
            )

    def reset(self, seed: int) -> None:
        self._begin(seed)
        if self.owed.any():  # a step that nobody sees gets it over with
            self.step(self.actions, used=np.zeros(self.size, bool), hold=False)
            self._begin(seed)

    def _begin(self, seed: int) -> None:
        self._show(*self.env.reset(seed=seed))
        none = np.zeros(self.size, bool)
        self.waiting = self.owed.copy()
        self.abandoned = none.copy()  # cut by us, with no way to restart just that copy
        self.ended, self.restarted = self.owed.copy(), none.copy()  # by the last step

    def restart(self, seed: int, chosen: np.ndarray) -> None:
        chosen = chosen & ~self.restarted
        if self.takes_mask and chosen.any():
            observations, info = self.env.reset(seed=seed, options={"reset_mask": chosen.copy()})
            self._show(observations, info, chosen)
            self.ended &= ~chosen
        else:
            self.waiting |= chosen
            self.abandoned |= chosen & ~self.ended

    def step(self, actions: Any, used: np.ndarray, hold: bool) -> Any:
        """With `hold`, finished copies go on waiting, until all can be reset together."""
        if self.mode == "Disabled" and self.ended.any():  # they are copies that nobody uses
            self.restart(0, self.ended)
        idle = self.waiting | ~used
        observations, rewards, terminated, truncated, info = self.env.step(
            self._made_legal(actions, idle) if idle.any() else actions
        )
        self._show(observations, info := _by_key(info))
        self.ended = np.logical_or(terminated, truncated)
        final_key = next((key for key in FINAL_KEYS if key in info), None)
        self.restarted = self.ended & bool(final_key or self.mode == "SameStep") & (not hold)
        self.owed, self.actions = self.ended & (self.restarts_anyway and not final_key), actions
        self.waiting = self.waiting & hold
        self.abandoned |= self.ended & hold
        if self.mode == "SameStep" and not final_key and np.any(truncated):
            self.no_final()
        shown, infos = self.observations, self.infos
        if final_key:
            shown = each_array(np.array, shown)
            for copy in np.flatnonzero(self.ended):
                each_array(lambda a, x, c=copy: a.__setitem__(c, x), shown, info[final_key][copy])
            final_infos = dict(_flatten(_by_key(info.get(FINAL_INFO)), self.size))
            infos = _overlay(infos, final_infos, self.ended) if FINAL_INFO in info else infos
        return shown, rewards, terminated, truncated, infos

    def _made_legal(self, actions: Any, idle: np.ndarray) -> Any:
        """The actions, with the first legal one for each idle copy, if there is a mask."""
        shown = self.observations if isinstance(self.observations, Mapping) else {}
        masks = shown.get(self.mask_key, self.infos.get(self.mask_key))
        if masks is None or not isinstance(actions, np.ndarray) or actions.ndim > 1:
            return actions
        first = getattr(_single_space(self.env, "action"), "start", 0)
        return np.where(idle, first + np.asarray(masks).argmax(1), actions)

    def _show(self, observations: Any, info: Any, chosen: np.ndarray | None = None) -> None:
        infos = dict(_flatten(_by_key(info), self.size))
        self.observations = observations
        self.infos = infos if chosen is None else _overlay(self.infos, infos, chosen)
        if self.masks_by_method:
            self.infos[self.mask_key] = np.ma.array(self.env.unwrapped.call("action_masks"))


def _by_key(value: Any) -> Any:
    """A dict or None for each copy, as a dict of arrays. Any other value stays as it is."""
    is_objects = isinstance(value, np.ndarray) and value.dtype.kind == "O" and value.ndim == 1
    if not (
        (is_objects or isinstance(value, list))
        and any(isinstance(entry, Mapping) for entry in value)
    ):
        return value
    info: dict[Any, Any] = {}
    for key in {key: None for entry in value for key in entry or ()}:
        given = np.array([key in (entry or ()) for entry in value])
        example = value[given.argmax()][key]
        filler = None if isinstance(example, Mapping) else example
        column = [entry[key] if has else filler for entry, has in zip(value, given, strict=True)]
        if key in FINAL_KEYS:
            info[key] = column
        elif isinstance(example, Mapping) or is_numeric(example):
            with suppress(ValueError):  # their shapes differ
                info[key], info[f"_{key}"] = np.array(column), given
    return info


def _flatten(info: Any, size: int, prefix: str = "") -> Iterator[tuple[str, np.ma.MaskedArray]]:
    """The arrays of numbers in a VectorEnv's info, where `_key` says which copies gave `key`."""
    for key, value in info.items() if isinstance(info, Mapping) else ():
        if key in (FINAL_INFO, *FINAL_KEYS) or (str(key)[:1] == "_" and key[1:] in info):
            continue
        if isinstance(value := _by_key(value), Mapping):
            yield from _flatten(value, size, f"{prefix}{key}/")
        elif isinstance(value, np.ndarray) and value.shape[:1] == (size,):
            given = info.get(f"_{key}", np.ones(size, bool))
            if value.dtype.kind == "O" and isinstance(example := value[given.argmax()], np.ndarray):
                value = np.stack([example if entry is None else entry for entry in value])
            if value.dtype.kind in NUMERIC:
                array = np.ma.array(value)
                array[~given] = np.ma.masked
                yield f"{prefix}{key}", array


def _overlay(below: Infos, above: Infos, copies: np.ndarray) -> Infos:
    """`below`, but with only what is `above` for the chosen copies."""
    merged = {key: np.ma.masked_all_like(value) for key, value in above.items()}
    merged |= {key: value.copy() for key, value in below.items()}
    for key, value in merged.items():
        if key in above:
            merged[key] = value = value.astype(np.result_type(value, above[key]))
        value[copies] = above[key][copies] if key in above else np.ma.masked
    return merged


def each_array(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """The function of the arrays at each place of some nested dicts and tuples."""
    if isinstance(first, Mapping):
        return {k: each_array(function, v, *(o[k] for o in others)) for k, v in first.items()}
    if isinstance(first, tuple):
        return tuple(each_array(function, *parts) for parts in zip(first, *others, strict=True))
    return function(first, *others)
