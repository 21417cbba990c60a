"""The warnings of a run that ends without keeping a constraint."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from runner.algorithms.constraints.multipliers import Multiplier, Multipliers
from runner.algorithms.constraints.planning import help_for_unseen
from runner.core.constraints import BROKEN, UNSEEN, Constraint
from runner.core.findings import Finding


def constraint_warnings(
    multipliers: Multipliers,
    means: Mapping[str, float],
    verdict_on: Callable[[Constraint], str],
    like_training: bool,
) -> Iterator[Finding]:
    """Of an evaluation. `like_training` says if it played training's game, with sampled actions."""
    for constraint, multiplier in multipliers.of.items():
        verdict = verdict_on(constraint)
        if verdict == UNSEEN and multiplier.mean is None:
            message = (
                f"{constraint.key} had no effect: the metric {constraint.metric} never appeared"
            )
            yield Finding("unseen-constraint", message, help=help_for_unseen(constraint, means))
        elif verdict == BROKEN:
            reason, help = _why_broken(constraint, multiplier, like_training)
            yield Finding(
                "broken-constraint",
                f"the constraint {constraint} is not kept; {reason}",
                "warning",
                expected=str(constraint),
                got=f"{means[constraint.tag]:.4g} in evaluation",
                help=help,
            )


def _why_broken(
    constraint: Constraint, multiplier: Multiplier, like_training: bool
) -> tuple[str, str]:
    if multiplier.mean is None or multiplier.nearest is None:
        help = "end them sooner, with adapter.max_episode_steps"
        return "no episode with that metric ended in training, so it had no effect", help
    if constraint.excess(multiplier.nearest) > 0 and multiplier.overrides_rewards:
        reason = (
            "it may be that it cannot be: though it came to outweigh the rewards, training got no"
            f" nearer than {multiplier.nearest:.4g}"
        )
        return reason, (
            "loosen it; several may exclude each other. If some policy does keep it, train for"
            " longer, or log the metric on the steps that cause it"
        )
    if not constraint.bound and constraint.excess(multiplier.mean) > 0:
        reason = "sampled actions seldom keep a bound of 0 in every episode"
        return reason, "try eval.greedy=true; to rule an action out for good, mask it"
    if not like_training:
        reason = f"training, which ended at {multiplier.mean:.4g}, plays otherwise than evaluation"
        return reason, "a constraint holds for sampled actions in training's env; leave it a margin"
    return "its weight had not settled", "train for longer, or try checkpoint=best"
