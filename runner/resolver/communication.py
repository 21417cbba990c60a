"""What the resolver says of `model.communication`: whether it can be had, and who hears whom."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator

from runner.core.findings import Finding, printable, some
from runner.core.plan import Plan
from runner.rollout.hearing import Teams

ONE_TEAM = "if all agents are one team, add policy.team_reward=true"


def teams_of(plan: Plan) -> list[list[str]]:
    """Those in which somebody hears another."""
    rule = Teams.of(plan)
    teams: dict[Hashable, dict[str, bool]] = defaultdict(dict)
    for position, policy in enumerate(plan.policies):
        for name in () if policy.copy_of else policy.agents:
            teams[rule.team(name, position)][name] = policy.model.communication
    return [[*team] for team in teams.values() if len(team) > 1 and any(team.values())]


def findings(plan: Plan) -> Iterator[Finding]:
    facts, hears = plan.env, plan.settings.adapter.hears
    if not plan.communicates:
        if hears:
            yield Finding("bad-value", "adapter.hears needs model.communication=true")
        return
    is_declared = all(p.settings.team_reward for p in plan.policies if p.model.communication)
    is_one_crowd = facts.open_ended and len(plan.labels) == 1
    is_unclear = not hears if facts.rivalry is None else facts.rivalry and is_one_crowd
    is_self_play = plan.settings.mapping.kind == "self_play" and not facts.sides
    if (is_unclear or is_self_play) and not is_declared:
        why = "they compete, and come and go" if facts.rivalry else "the rewards did not show them"
        help = f"{ONE_TEAM}; or give each team a policy, and name who hears whom by adapter.hears"
        message = f"model.communication cannot tell teammates from opponents: {why}"
        yield Finding("unknown-teams", message, help=help)
    elif facts.rows_per_step <= 1 or not teams_of(plan):
        why = "no two agents act in one step" if facts.rows_per_step <= 1 else "none has a teammate"
        note = "their rewards pull against each other" if facts.rivalry else ""
        help = ONE_TEAM if facts.rows_per_step > 1 else ""
        message = f"model.communication has no effect: {why}"
        yield Finding("nobody-to-hear", message, "warning", note=note, help=help)


def plan_lines(plan: Plan) -> Iterator[str]:
    if plan.communicates and (teams := teams_of(plan)):
        key = plan.settings.adapter.hears
        limit = f', as far as info["{key}"] allows' if key else ""
        among = "; ".join(map(some, teams[:4])) + "; ..." * (len(teams) > 4)
        yield printable(f"messages   among {among}{limit}. These agents cannot be deployed apart")
