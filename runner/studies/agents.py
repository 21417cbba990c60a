"""The agents that a setting such as `exploit.agents` stands for, and their names in words."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase

from runner.core.findings import fault, nearest, some
from runner.core.values import Several, Whole

Agents = Whole | Several[str]  # how many; or their names, which may be globs


def chosen_agents(key: str, asked: Agents, agents: Sequence[str]) -> list[str]:
    """In the order of `agents`. A number takes the first so many."""
    if isinstance(asked, int) and str(asked) in agents:
        message = f"{key}={asked} could be a number of agents, or the agent of that name"
        raise fault("bad-value", message, help=f'list the agents, as in "{key}=[{asked}]"')
    if not asked:
        raise fault("bad-value", f"{key} names no agent")
    if isinstance(asked, int):
        return list(agents[:asked])
    chosen: set[str] = set()
    for name in asked:
        matches = [name] if name in agents else [a for a in agents if fnmatchcase(a, name)]
        if not matches:
            message = f"{key}: the env has no agent {name}"
            raise fault("unknown-agent", message, help=nearest(name, agents))
        chosen.update(matches)
    return [agent for agent in agents if agent in chosen]


def in_words(agents: Sequence[str]) -> str:
    """For a sentence, in which a bare number would not read as an agent."""
    return some(f"agent {agent}" if agent.isdecimal() else agent for agent in agents)
