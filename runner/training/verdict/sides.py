"""The sides of a contest. A baseline takes the seats of one, while the others play as trained."""

from __future__ import annotations

from runner.core.plan import Plan
from runner.core.totals import EpisodeRecord

Side = tuple[str, ...]  # its agents
MOST_SIDES = 2  # that are tried for one policy, since each costs an evaluation


def sides_by_label(plan: Plan, episodes: list[EpisodeRecord]) -> dict[str, list[Side]]:
    """A side is one agent, or several but not all, whose returns vary and always agree."""
    if plan.env.open_ended or any(policy.copy_of for policy in plan.policies):
        return {}  # seats change hands
    labels, alike = {}, dict[object, list[str]]()
    for agent in plan.env.agents:
        results = [episode.agents[agent] for episode in episodes if agent in episode.agents]
        if len(results) == len(episodes) and len({each.label for each in results}) == 1:
            returns, labels[agent] = tuple(r.episode_return for r in results), results[0].label
            alike.setdefault(returns if len(set(returns)) > 1 else agent, []).append(agent)
    sides = [tuple(agents) for agents in alike.values() if len(agents) < len(plan.env.agents)]
    found: dict[str, list[Side]] = {}
    for side in sides or [(agent,) for agent in labels]:
        for label in {labels[agent] for agent in side}:
            found.setdefault(label, []).append(side)
    return {label: own[:MOST_SIDES] for label, own in found.items()}
