"""Whether a team that takes turns can be followed through time, as one sequence of decisions."""

from __future__ import annotations

from runner.core.plan import Plan
from runner.environments.spaces.codecs import Codecs
from runner.models.policy_set import stackable


def can_follow_team(plan: Plan, codecs: Codecs) -> bool:
    """A link must stay within one batch, and a memory needs each agent's own links."""
    facts, policies = plan.env, plan.policies
    takes_turns = facts.rows_per_step < len(facts.agents) and not facts.open_ended
    # A constraint may bear on one agent's costs.
    is_team = facts.one_purse and takes_turns and not plan.settings.all_constraints
    are_plain = all(p.settings.learns and p.model.kind not in ("gru", "lstm") for p in policies)
    return is_team and are_plain and len(stackable(plan, codecs)) == 1
