"""`model.communication`: who hears whom, and the list of messages that each decision gets.

A decision carries all that it has heard, so every learner trains on it as on any other list.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from runner.core.facts import name_of
from runner.core.findings import brief, fault
from runner.core.lists import column_of
from runner.core.plan import Plan
from runner.environments.vector.base import VectorEnv
from runner.environments.vector.timestep import TimeStep


class Speaker(NamedTuple):
    """An agent that acts in some step."""

    name: str
    policy: int  # its position in the plan
    message: np.ndarray  # as `Codecs.messages` gives it
    hears: Collection[str] | None  # those whom the env lets it hear; None is all


@dataclass(frozen=True)
class Teams:
    """The rule for which agents are teammates. Only those hear each other."""

    sides: Mapping[str, int] | None  # in a contest among known agents
    by_policy: bool

    @classmethod
    def of(cls, plan: Plan) -> Teams:
        facts, policies = plan.env, plan.policies
        if all(policy.settings.team_reward for policy in policies if policy.model.communication):
            return cls(None, by_policy=not all(p.settings.team_reward for p in policies))
        if facts.rivalry:
            return cls(None, by_policy=True) if facts.open_ended else cls(facts.sides, False)
        is_paid_alike = bool(facts.sides)
        are_groups = facts.open_ended or any(len(policy.agents) > 1 for policy in policies)
        return cls(None, by_policy=are_groups and not is_paid_alike)

    def team(self, name: str, policy: int) -> Hashable:
        side = None if self.sides is None else self.sides.get(name, name)
        return side, policy if self.by_policy else None

    def heard(
        self, listeners: Iterable[Speaker], speakers: Sequence[Speaker]
    ) -> Iterator[np.ndarray]:
        """For each listener, the messages of the others."""
        messages = np.array([each.message for each in speakers])
        teams = defaultdict(list)
        for row, each in enumerate(speakers):
            teams[self.team(each.name, each.policy)].append((row, each))
        for own in listeners:
            team, allowed = teams[self.team(own.name, own.policy)], own.hears
            rows = [n for n, x in team if x is not own and (allowed is None or x.name in allowed)]
            yield messages[rows]


def allowed_by(key: str | None, agent: Any, info: Mapping[Any, Any]) -> set[str] | None:
    """The agents that an info lets that one hear: a list of ids, or such lists by listener."""
    if key is None:
        return None
    ids: Any = given.get(agent) if isinstance(given := info.get(key), Mapping) else given
    is_list = isinstance(ids, Collection) and not isinstance(ids, str)
    if is_list and not any(isinstance(each, bool | np.bool_) for each in ids):
        return set(map(name_of, ids))
    raise fault(
        "bad-result",
        "adapter.hears names no list of agents' ids in this agent's info",
        agents=(name_of(agent),),
        key=f'info["{key}"]',
        got=brief(repr(given)),
        help="give it with each observation, also from reset; an empty list hears nobody",
    )


class Hearing:
    """Gives the observations of a vector env's timesteps their messages."""

    def __init__(self, plan: Plan, vector: VectorEnv) -> None:
        self.vector, self.teams, self.key = vector, Teams.of(plan), plan.settings.adapter.hears
        self.allowed: dict[int, set[str] | None] = {}  # by seat, at its latest decision

    def columns(self, timestep: TimeStep, policy: np.ndarray) -> list[np.ndarray]:
        """One for each group of `final`, and then of `due`. `policy` is by seat.

        Nobody hears a final observation but those who also have one.
        """
        groups, seats = timestep.final + timestep.due, self.vector.seats
        by_copy: dict[int, dict[int, Speaker]] = defaultdict(dict)
        heard: dict[int, np.ndarray] = {}
        for part, is_due in ((timestep.due, True), (timestep.final, False)):
            listeners = defaultdict(list)
            for group in part:
                messages = self.vector.codecs.messages(group.layout, group.inputs)
                for seat, message in zip(group.seats.tolist(), messages, strict=True):
                    agent, copy = seats.ids[seat], int(seats.copy[seat])
                    if self.key and is_due:
                        self.vector.focus(copy)
                        self.allowed[seat] = allowed_by(self.key, agent, self.vector.view(seat)[1])
                    hears = self.allowed.get(seat, () if self.key else None)
                    by_copy[copy][seat] = Speaker(name_of(agent), policy[seat], message, hears)
                    listeners[copy].append(seat)
            for copy, own in listeners.items():
                found = self.teams.heard(
                    map(by_copy[copy].__getitem__, own), [*by_copy[copy].values()]
                )
                heard.update(zip(own, found, strict=True))
        return [column_of([heard[seat] for seat in g.seats.tolist()])[:, None] for g in groups]
