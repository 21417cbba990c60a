"""What random play shows of the lists in observations, and whether an action picks from one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from runner.core.facts import Role, name_of
from runner.core.findings import Fault, Finding, nearest, some
from runner.core.moments import Moments
from runner.core.outliers import add_without_outliers
from runner.core.space import KeyPath, dotted, key_text
from runner.environments.spaces.graphs import no_entry
from runner.environments.spaces.picking import PickCodec, pickable
from runner.environments.vector.base import VectorEnv
from runner.environments.vector.timestep import ObsGroup

MOST_KEPT = 2**22  # numbers of items, before they are folded into moments


class ListSurvey:
    """A record of the lists that agents were shown."""

    def __init__(self, vector: VectorEnv) -> None:
        self.vector = vector
        self.items: defaultdict[str, list[list[np.ndarray]]] = defaultdict(list)  # by agent
        self.unfolded = 0  # how many numbers `items` holds
        self.moments: dict[str, list[Moments]] = {}
        self.longest: defaultdict[tuple[str, KeyPath], int] = defaultdict(int)  # by agent and list

    def watch(self, group: ObsGroup) -> None:
        layout, _ = self.vector.codecs.layouts[group.layout]
        for seat, lists in (
            zip(group.seats, group.inputs.lists, strict=True) if layout.lists else ()
        ):
            name, reals = name_of(self.vector.seats.ids[seat]), []
            for (path, item), items in zip(layout.lists, lists, strict=True):
                self.longest[name, path] = max(self.longest[name, path], len(items))
                reals.append(items[:, : item.reals])
                self.unfolded += items.size
            self.items[name].append(reals)
        if self.unfolded > MOST_KEPT:
            self.warm_up()

    def warm_up(self) -> dict[str, list[Moments]]:
        """For each agent, the moments of each list's items so far."""
        for name, decisions in self.items.items():
            new = [np.concatenate(each) for each in zip(*decisions, strict=True)]
            known = self.moments.get(name) or [Moments.empty(items.shape[1]) for items in new]
            self.moments[name] = list(map(add_without_outliers, known, new))
        self.items.clear()
        self.unfolded = 0
        return self.moments

    def findings(self, masked: set[str]) -> Iterator[Finding]:
        """`masked` are the agents that were offered a mask."""
        codecs = self.vector.codecs
        names = {dotted(path) for role in codecs.roles for path, _ in role.observation.leaves()}
        if codecs.graph and names and codecs.graph[0] not in names:
            raise no_entry(codecs.graph[0], next(iter(codecs.roles)).observation)
        for codec in (each for each in codecs.action if isinstance(each, PickCodec)):
            if codec.space.kind == "Dict" and len(codec.discrete) > 1:
                message = f"{key_text('action', codec.discrete[0][0])} picks from {codec.pick.name}"
                help = (
                    'Gymnasium sorts the keys of a dict; to put another first, write Dict([("job",'
                )
                yield Finding("picking-part", message, "note", help=f"{help} ...), ...])")
        if finding := self._nothing_picks():
            yield finding
        elif name := self._suggestion(masked):
            yield Finding(
                "could-pick",
                f"the action looks as if it chooses an item of {name}",
                "note",
                help=f"if action i means item i, add adapter.pick={name}: it learns faster, and"
                " carries over to longer lists. If the first or last action is another, such as"
                " `wait`, add adapter.fixed_before=1 or adapter.fixed_after=1 too",
            )

    def explain(self, failure: Fault) -> Fault:
        """An env may raise because it was given an action past the end of its list."""
        first = failure.findings[0]
        if first.code != "exception" or not first.when.startswith("step"):
            return failure
        if finding := self._nothing_picks():
            return Fault(finding)
        if name := self._suggestion(masked=set()):
            help = (
                f"if action i means item i of {name}, add adapter.pick={name}, which masks the rest"
            )
            failure.amend(replace(first, help=help))
        return failure

    def _suggestion(self, masked: set[str]) -> str | None:
        roles = {} if self.vector.codecs.pick else self.vector.agent_spaces.roles_by_agent()
        return next((n for a, role in roles.items() for n in self._likely(a, role, masked)), None)

    def _likely(self, agent: str, role: Role, masked: set[str]) -> Iterator[str]:
        """The lists that the agent has enough actions for; and arrays with a row for each."""
        if role.action.kind != "Discrete":
            return
        (actions,), leaves = role.action.choices(), dict(role.observation.leaves())
        for name, path in pickable(role.observation, self.vector.codecs.mask_key).items():
            shape = leaves[path].shape
            is_padded = len(shape) == 2 and shape[0] == actions and agent in masked
            if is_padded or 0 < self.longest[agent, path] <= actions:
                yield name

    def _nothing_picks(self) -> Finding | None:
        """The error for an `adapter.pick` that holds for no agent."""
        codecs = self.vector.codecs
        if not (codecs.pick and codecs.roles) or any(
            isinstance(c, PickCodec) for c in codecs.action
        ):
            return None
        name, key, roles = codecs.pick.name, codecs.mask_key, list(codecs.roles)
        known = {each: role for role in roles for each in pickable(role.observation, key)}
        if name in known:
            message = "adapter.pick needs an action with a discrete choice"
            help = "put a Discrete beside it in a Tuple or a Dict, or drop adapter.pick"
            got = str(known[name].action)
            return Finding("bad-value", message, key="action_space", got=got, help=help)
        message = f"adapter.pick: the observation has no list {name}"
        help = nearest(name, known) if known else "declare the list as a Sequence"
        got = some((str(role.observation) for role in roles), 2)
        return Finding("bad-value", message, key="observation_space", got=got, help=help)
