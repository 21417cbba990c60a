"""Blame: which layer of a wrapped env causes a finding, and what to write there instead.

The probe plays again with a spy on each layer, and sees in which one the trouble starts.
"""

from __future__ import annotations

import copy
import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from runner.core.facts import name_of
from runner.core.findings import Fault, Finding, Findings, some
from runner.core.space import Space
from runner.environments.adapters.detect import adapt
from runner.environments.adapters.layers import by_user, layers
from runner.environments.adapters.protocol import Adapter, has_info, reset_returned_nothing
from runner.environments.adapters.pymarl import PymarlAdapter
from runner.environments.spaces.declared import KINDS, infer_space, read_space
from runner.environments.spaces.observations import ObservationCodec
from runner.environments.vector.wrapped import WrappedEnv
from runner.process.watchdog import WATCHDOG

RESETS = 50  # to find the largest action space


class Spies:
    """Recorders on every layer of an env, which keep its latest reset, step or observe result."""

    def __init__(self, wrapped: WrappedEnv) -> None:
        self.wrapped, self.layers = wrapped, layers(wrapped.env)
        self.latest: dict[int, tuple[str, Any]] = {}  # method and result, by the layer's depth
        self.observed: dict[tuple[int, Any], Any] = {}  # for AEC, by depth and agent
        for depth, layer in enumerate(self.layers):
            turns = hasattr(layer, "agent_iter")
            for method in ("observe",) if turns else ("reset", "step"):
                with suppress(AttributeError):  # a class with __slots__ cannot be spied on
                    setattr(layer, method, self._spy(depth, method, getattr(layer, method)))

    def _spy(self, depth: int, method: str, original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)  # the adapters read its signature
        def spy(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            with suppress(Exception):  # copied, since the next layer may change it in place
                if method == "observe":
                    self.observed[depth, (*args, *kwargs.values())[0]] = copy.deepcopy(result)
                elif isinstance(result, tuple):  # but not the info, which may hold anything
                    self.latest[depth] = method, (copy.deepcopy(result[0]), *result[1:])
                else:
                    self.latest[depth] = method, copy.deepcopy(result)
            return result

        return spy

    def reset_without_result(self) -> Finding | None:
        """The innermost reset that returned None, however a wrapper then stumbled over it."""
        for depth in sorted(self.latest, reverse=True):
            method, result = self.latest[depth]
            must_return = not PymarlAdapter.recognises(self.layers[depth])
            if result is None and method == "reset" and must_return:
                where = self.wrapped.where("reset", self.layers[depth])
                return reset_returned_nothing(where=where).findings[0]
        return None

    def mismatches(self, depth: int, agent: Any, api: str, mask_key: str) -> list[Finding] | None:
        """How a layer's latest observation misses that layer's space. None if we cannot tell."""
        layer, found = self.layers[depth], list[Finding]()
        try:
            if hasattr(layer, "agent_iter"):
                observation, space = self.observed[depth, agent], layer.observation_space(agent)
            else:
                method, result = self.latest[depth]
                observation = result[0] if method == "step" or has_info(layer, result) else result
                layer_api = "parallel" if api == "aec" else api
                adapter = adapt(layer, layer_api, mask_key, Findings(), first_agents=[agent])
                observation, space = adapter.entry(observation, agent), adapter.spaces(agent)[0]
            codec = ObservationCodec(read_space(space, "observation_space"), masks=[(mask_key,)])
            codec.take_one(observation, found.append)
        except Exception:  # an inner layer may speak another API, or have other agents
            return None
        return [finding for finding in found if finding.level == "error"]

    def culprit(self, finding: Finding, agent: Any, api: str, mask_key: str) -> tuple[Any, str]:
        """The layer in which the mismatch first shows, and a note on the one inside it."""
        for depth in range(1, len(self.layers)):
            inner = self.mismatches(depth, agent, api, mask_key)
            same = [f for f in inner or [] if (f.key, f.got) == (finding.key, finding.got)]
            if not same:
                note = f"it still fitted when it left {type(self.layers[depth]).__name__}"
                return self.layers[depth - 1], note if inner == [] else ""
        return self.layers[-1], ""


def explain_mismatch(
    finding: Finding,
    wrapped: WrappedEnv,
    layer: Any,
    note: str,
    samples: list[Any],
    declared: Space,
    fitting: list[str],  # the agents whose observations do fit that space
) -> Finding:
    """A space-mismatch, pointed at `layer`, with code for a space that fits the `samples`."""
    name, is_wrapper = type(layer).__name__, layer is not layers(wrapped.env)[-1]
    called = "reset" if finding.when.startswith("reset") else "step"
    method = next((m for m in ("observation", "observe") if hasattr(type(layer), m)), called)
    finding = replace(finding, where=wrapped.where(method, layer), note=note)
    if is_wrapper:
        message = (
            f"the wrapper {name} returns observations that its observation_space does not describe"
        )
        finding = replace(finding, code="stale-space", message=message)
    space = infer_space(samples, declared) if samples else None
    if fitting:
        help = f"make them like those of {some(fitting)}, which fit the same space"
        other = f"; or give these agents\n    {space}" if space else ""
        return replace(finding, help=help + other)
    if space is None:
        help = "return numbers in one fixed structure and shape, from reset and from every step"
        for key in islice(_varying(samples), 1):
            help += f"; or declare {key} as a gymnasium.spaces.Sequence of one row"
            help += "; or pad that list:\n    wrappers=pad_and_mask"
            help += f" wrappers.pad.key={key} wrappers.pad.size=LARGEST"
        return replace(finding, help=help)
    place, code = _declaration(layer, space, declared)
    kinds = sorted(set(re.findall(rf"\b({'|'.join(KINDS)})\(", str(space))))
    lines = [
        f"if the observations are right, add this {place} (inferred from {len(samples)} of them)",
        *(f"    {line}" for line in code),
        "  and this at the top of the file",
        f"    import numpy as np; from gymnasium.spaces import {', '.join(kinds)}",
    ]
    unchanged = "to leave the code as it is, add adapter.infer_observations=true"
    return replace(finding, note="; ".join(filter(None, [note, unchanged])), help="\n".join(lines))


def _declaration(layer: Any, space: Space, declared: Space) -> tuple[str, list[str]]:
    """Where to declare the space, and the lines of code that do it."""
    cls, current = type(layer), getattr(layer, "observation_space", None)
    name = cls.__name__
    if callable(current):
        return f"to {name}", ["def observation_space(self, agent):", f"    return {space}"]
    try:
        shared = read_space(current, "observation_space") == declared
    except Fault:
        shared = False
    if not shared:
        return f"in {name}, as the observation space of those agents", [str(space)]
    line = f"self.observation_space = {space}"
    if inspect.isfunction(cls.__init__) and by_user(cls.__init__):
        return f"at the end of {name}.__init__", [line]
    start = ["def __init__(self, *args, **kwargs):", "    super().__init__(*args, **kwargs)"]
    return f"to {name}", [*start, f"    {line}"]


def explain_change(finding: Finding, adapter: Adapter) -> Finding:
    """The finding, with the space to declare, if it is a Discrete that reset sizes anew."""
    if finding.key != "action_space":
        return finding
    sizes = set[int]()
    for seed in range(RESETS):
        WATCHDOG.beats += 1
        for agent in adapter.reset(seed).observations:
            space = read_space(adapter.spaces(agent)[1], "action_space")
            if name_of(agent) in finding.agents and space.kind == "Discrete" and not any(space.low):
                sizes.update(space.choices())
    if len(sizes) < 2:
        return finding
    size, by_method = max(sizes), callable(getattr(adapter.env, "action_space", None))
    place = "in every episode" if by_method else "in the constructor, and only there"
    lines = [
        f"declare the largest {place} (the largest in {RESETS} episodes is {size})",
        f"    {'return' if by_method else 'self.action_space ='} Discrete({size})",
        "  and where only the first n actions exist, say so in the info of reset and step",
        f'    info["{adapter.mask_key}"] = np.arange({size}) < n',
        "  if the action picks a row of a list, observation[KEY], a wrapper does both instead",
        f"    wrappers=pad_and_mask wrappers.pad.key=KEY wrappers.pad.size={size}",
    ]
    return replace(finding, help="\n".join(lines))


def _varying(samples: list[Any]) -> Iterator[Any]:
    """The keys of dict observations whose lists vary in length."""
    if samples and all(isinstance(sample, Mapping) for sample in samples):
        for key in samples[0]:
            values = [sample.get(key) for sample in samples]
            if all(hasattr(v, "__len__") for v in values) and len(set(map(len, values))) > 1:
                yield key
