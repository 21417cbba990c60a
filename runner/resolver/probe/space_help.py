"""Help for findings about spaces: the declaration to paste, inferred from what the env gave."""

from __future__ import annotations

import copy
import inspect
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from runner.core.facts import name_of
from runner.core.findings import Fault, Finding, some
from runner.core.space import Space
from runner.environments.adapters.layers import by_user
from runner.environments.adapters.protocol import Adapter
from runner.environments.spaces.declared import KINDS, infer_space, read_space
from runner.environments.vector.base import VectorEnv
from runner.environments.vector.timestep import TimeStep
from runner.process.watchdog import WATCHDOG
from runner.resolver.probe.blame import Blame
from runner.resolver.probe.trials import BATCHED_COPIES

RESETS = 50  # to find the largest action space
MOST_SAMPLES = 256


class Mismatches:
    """A record of the observations that miss their space, to infer the one that they call for."""

    def __init__(self, vector: VectorEnv) -> None:
        self.vector = vector
        self.samples: defaultdict[int, list[Any]] = defaultdict(list)  # raw observations, by role
        self.fitting: dict[str, None] = {}  # agents that were seen to fit while others did not

    def watch(self, timestep: TimeStep, faults: list[Finding]) -> None:
        blamed = {a for f in faults if f.code == "space-mismatch" for a in f.agents}
        if not blamed:
            return
        seats = self.vector.seats
        for seat in (seat for group in timestep.due for seat in group.seats.tolist()):
            samples = self.samples[seats.role[seat]]
            if (name := name_of(seats.ids[seat])) not in blamed:
                self.fitting[name] = None
            elif len(samples) < MOST_SAMPLES:
                samples.append(copy.deepcopy(self.vector.view(seat)[0]))

    def explain(self, finding: Finding, blame: Blame) -> Finding:
        """A space-mismatch, with the layer that causes it and a space that would fit."""
        if self.vector.agent_spaces.api == "batched":
            help = f"put the copies, of which the check makes {BATCHED_COPIES}, on each array's"
            help += " first axis, also when reset restarts only some; the space is one copy's"
            return replace(finding, help=help)
        if self.vector.factory.batched:
            help = "if the observations are right, add adapter.infer_observations=true"
            return replace(finding, help=help)
        if not finding.agents:
            return finding
        if not (culprit := blame.culprit_of(finding, "expected")):
            return self._with_help(finding, blame.wrapped.env)
        finding = replace(finding, where=culprit.where_of(finding))
        if culprit.inner is not None:
            message = f"the wrapper {type(culprit.layer).__name__} returns observations that its"
            message += " observation_space does not describe"
            note = f"it still fitted when it left {type(culprit.inner).__name__}"
            note = note if culprit.is_certain else ""
            finding = replace(finding, code="stale-space", message=message, note=note)
        return self._with_help(finding, culprit.layer)

    def _with_help(self, finding: Finding, layer: Any) -> Finding:
        roles = self.vector.agent_spaces.agents
        role = roles[finding.agents[0]]
        samples, declared = self.samples[role], list(self.vector.codecs.roles)[role].observation
        space = infer_space(samples, declared) if samples else None
        if fitting := [a for a in self.fitting if a not in finding.agents and roles[a] == role]:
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
        count = len(samples)
        lines = [
            f"if the observations are right, add this {place} (inferred from {count} of them)",
            *(f"    {line}" for line in code),
            "  and this at the top of the file",
            f"    import numpy as np; from gymnasium.spaces import {', '.join(kinds)}",
        ]
        unchanged = "to leave the code as it is, add adapter.infer_observations=true"
        note = "; ".join(filter(None, [finding.note, unchanged]))
        return replace(finding, note=note, help="\n".join(lines))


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
