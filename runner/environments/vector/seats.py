"""Agents' spaces and seats.

A *seat* is one agent in one env copy. Past the adapters, agents are only seat numbers.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from runner.core.facts import BRIDGED, EnvFacts, Role, name_of
from runner.core.findings import Fault, Finding, fault
from runner.core.space import Space
from runner.environments.spaces.actions import as_shares
from runner.environments.spaces.codecs import Codecs
from runner.environments.spaces.declared import read_space

MOST_CHOICES = 2**24  # past this, a float32 cannot hold an index
MOVING_BOUNDS = Finding(
    "moving-bounds",
    "the bounds of the action move as the env runs; policies choose a share of the present range",
    "repair",
    key="action_space",
    changes={"moving_bounds": True},
)


@dataclass
class AgentSpaces:
    """The table of an env's agents and their roles. It grows in the probe, and is then fixed."""

    api: str
    codecs: Codecs
    agents: dict[str, int] = field(default_factory=dict)  # each one's role, by name
    facts: EnvFacts | None = None  # what the probe found; None while it runs
    ids: dict[str, Any] = field(default_factory=dict)  # the env's id for each name, in the probe
    plain_actions: bool = True  # as in EnvFacts

    @classmethod
    def of(cls, facts: EnvFacts, mask_key: str) -> AgentSpaces:
        codecs = Codecs.of(facts, mask_key)
        return cls(facts.api, codecs, facts.agents, facts, plain_actions=facts.plain_actions)

    @property
    def open_ended(self) -> bool:
        """Whether new ids keep appearing, so that no table can list them all."""
        return bool(self.facts and self.facts.open_ended)

    def roles_by_agent(self) -> dict[str, Role]:
        roles = list(self.codecs.roles)
        return {name: roles[index] for name, index in self.agents.items()}

    def role(self, agent: Any, spaces: tuple[Any, Any], new_copy: bool) -> int:
        """The agent's role, which must be what it was in every other copy and at every time.

        `new_copy` says that the spaces come from a copy's first reset. A difference then means that
        copies disagree, not that a space has changed.
        """
        name = name_of(agent)
        action = read_space(spaces[1], "action_space")
        action = as_shares(action) if self.codecs.moving_bounds else action
        role = Role(read_space(spaces[0], "observation_space"), action)
        roles = self.codecs.roles
        if name in self.agents and not self.open_ended:
            if roles.get(role) != self.agents[name]:
                raise self._change(name, list(roles)[self.agents[name]], role, new_copy)
            return self.agents[name]
        if self.facts is None:
            _check_size(name, role)
            if role.observation.has_lists and self.api in ("batched", *BRIDGED):
                message = "a batched env cannot have lists, since its copies share their arrays"
                help = (
                    "declare a Box with a row for each item, mask the rest, and add adapter.pick;"
                )
                help += " or give the env in a form with one object for each copy"
                raise fault("unsupported-space", message, key="observation_space", help=help)
            self.ids[name] = agent
            return self.agents.setdefault(name, self.codecs.add(role))
        if role not in roles:
            raise self._change(name, next(iter(roles)), role, new_copy)
        return roles[role]

    def _change(self, name: str, before: Role, now: Role, new_copy: bool) -> Fault:
        """The probe follows an action's bounds that move. Any other change is an error."""
        shares = [Role(each.observation, as_shares(each.action)) for each in (before, now)]
        if new_copy or shares[0] != shares[1] or self.api in ("batched", *BRIDGED):
            return _differs(name, before, now, new_copy)
        found = replace(
            MOVING_BOUNDS, agents=(name,), expected=str(before.action), got=str(now.action)
        )
        if self.facts:
            message = "the bounds of the action move, though they stood still in the check"
            help = "add adapter.moving_bounds=true"
            found = replace(found, message=message, level="error", changes={}, help=help)
        return Fault(found)


def _check_size(name: str, role: Role) -> None:
    for what, space in (("observation", role.observation), ("action", role.action)):
        counts = (sum(leaf.choices()) for _, leaf in space.leaves() if "Discrete" in leaf.kind)
        if (count := sum(counts)) > MOST_CHOICES:
            raise fault(
                "too-large",
                f"the {what} space is too large for a network to fit in memory",
                agents=(name,),
                key=f"{what}_space",
                expected=f"a limit of {MOST_CHOICES:,} discrete values",
                got=f"{count:,}, in {space}",
                help="split it into the parts that it is made of, as a MultiDiscrete, or use a Box",
            )


def _differs(name: str, before: Role, now: Role, new_copy: bool) -> Fault:
    """The fault for an agent whose spaces are not what they were."""
    what = "observation" if before.observation != now.observation else "action"
    spaces: list[Space] = [getattr(role, what) for role in (before, now)]
    details: dict[str, Any] = {"agents": (name,), "expected": str(spaces[0]), "got": str(spaces[1])}
    details["key"] = f"{what}_space"
    use_a_mask = 'give the legal actions as flags in info["action_mask"]'
    fix = (
        f"declare the largest {what}_space once, in the constructor, and"
        f" {use_a_mask if what == 'action' else 'pad the observations to it'}\n"
        "  if the action picks a row of a list, observation[KEY], a wrapper does both instead\n"
        "    wrappers=pad_and_mask wrappers.pad.key=KEY wrappers.pad.size=LARGEST"
    )
    if new_copy:
        help = (
            f"if the constructor draws it at random, add adapter.construction_seed=0;\n  or {fix}"
        )
        return fault(
            "copies-disagree",
            f"copies of the env disagree on the {what}_space",
            help=help,
            **details,
        )
    return fault(
        "space-changed", f"the {what}_space changes while the env runs", help=fix, **details
    )


class Seats:
    """The table of a vector env's seats: `copy`, `agent`, `role` and `ids` are indexed by seat.

    The agents in the plan have fixed seats, `slots` of them in each copy, and these come first. Any
    other agent gets a dynamic seat for the length of an episode.
    """

    def __init__(self, agent_spaces: AgentSpaces, copies: int) -> None:
        self.slots = agent_spaces.facts.slots if agent_spaces.facts else 0
        names = list(agent_spaces.agents)[: self.slots]
        self.columns = {name: column for column, name in enumerate(names)}
        self.copy = np.repeat(np.arange(copies), self.slots)
        self.agent = np.tile(np.arange(self.slots), copies)  # position in the plan, or -1
        self.role = np.tile(np.array([agent_spaces.agents[name] for name in names], int), copies)
        self.ids: list[Any] = names * copies  # the env's ids, once it has shown them
        self.dynamic_seats: list[list[int]] = [[] for _ in range(copies)]
        self.free: list[int] = []  # dynamic seats that no agent holds

    def __len__(self) -> int:
        return len(self.ids)

    def admit(self, copy: int, agent: Any, role: int) -> int:
        """Seat an agent in that copy, and return its seat."""
        column = self.columns.get(name_of(agent))
        if column is None:
            seat = self.free.pop() if self.free else self._grow()
            self.dynamic_seats[copy].append(seat)
            self.copy[seat], self.role[seat] = copy, role
        else:
            seat = copy * self.slots + column
        self.ids[seat] = agent
        return seat

    def _grow(self) -> int:
        """Double the number of seats, and return the first new one. The others become free."""
        size, more = len(self), max(len(self), 8)
        self.copy = np.append(self.copy, np.zeros(more, int))
        self.role = np.append(self.role, np.zeros(more, int))
        self.agent = np.append(self.agent, np.full(more, -1))
        self.ids += [None] * more
        self.free += range(size + more - 1, size, -1)
        return size

    def release(self, copy: int) -> list[int]:
        """Free the copy's dynamic seats, and return them."""
        dynamic_seats = self.dynamic_seats[copy]
        self.dynamic_seats[copy] = []
        self.free += dynamic_seats
        return dynamic_seats

    def of(self, copies: np.ndarray) -> np.ndarray:
        """The seats of those copies, in an order that does not depend on the seats' numbers."""
        fixed = (copies[:, None] * self.slots + np.arange(self.slots)).ravel()
        if len(self) == len(self.dynamic_seats) * self.slots:
            return fixed
        return np.append(fixed, np.array([s for c in copies for s in self.dynamic_seats[c]], int))
