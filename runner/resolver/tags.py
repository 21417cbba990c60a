"""Checking the settings that name a tag against the tags that the run will log."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from runner.algorithms import novelty
from runner.algorithms.choosing import algorithm_of
from runner.algorithms.constraints.planning import unseen_constraints
from runner.algorithms.imitation import planning as imitation
from runner.core.findings import Finding, Level, nearest
from runner.core.plan import Plan
from runner.core.settings import Settings
from runner.core.totals import (
    BASELINE_PREFIX,
    CUT,
    CUT_AT,
    EVALUATION_PREFIX,
    SCRIPT_PREFIX,
    SKIPPED,
)
from runner.rollout.episode_stats import episode_tags
from runner.rollout.workers.tags import RESTARTS, TIME_TAGS
from runner.usercode.extensions import is_bundled


def logged_tags(plan: Plan, scores: Sequence[str]) -> list[str]:
    """As each producer declares them."""
    others = [*scores, SKIPPED] if plan.settings.resources.skip_episodes else [*scores]
    learners = [policy for policy in plan.policies if policy.settings.learns]
    return [
        *episode_tags(plan),
        *others,
        *(EVALUATION_PREFIX + tag for tag in (*episode_tags(plan.evaluated), *others, CUT, CUT_AT)),
        *(
            f"{name}/{policy.id}"
            for policy in learners
            for cls in algorithm_of(policy.settings.algorithm)[0].__mro__
            for name in vars(cls).get("tags", ())
        ),
        *(BASELINE_PREFIX + policy.id for policy in learners),
        *(SCRIPT_PREFIX + policy.id for policy in learners if plan.settings.eval.baseline),
        *imitation.tags(plan),
        *(constraint.weight_tag for constraint in plan.settings.all_constraints),
        *plan.settings.schedule_tags(0),
        novelty.TAG,
        *TIME_TAGS,
        *([RESTARTS] if plan.workers else []),
    ]


def unknown_tags(
    plan: Plan, scores: Sequence[str], of_callbacks: Sequence[str], stored: Settings | None
) -> Iterator[Finding]:
    """What a `stored` run has named already is let through, so that the run still opens."""
    settings, tags = plan.settings, [*logged_tags(plan, scores), *of_callbacks]
    accepted = _named_tags(stored) if stored else {}
    for key, tag in _named_tags(settings).items():
        if tag and tag not in tags and tag != accepted.get(key):
            # The env may report a key only once the agents play well.
            from_env = tag.removeprefix(EVALUATION_PREFIX).startswith("env/")
            level: Level = "warning" if from_env else "error"
            message = f"{key}: nothing seems to log {tag}"
            endless = key == "train.stop.metric" and settings.train.horizon is None
            note = "with no limit on steps, the run may never end" if endless and from_env else ""
            if not note and (
                settings.callbacks or not is_bundled(settings.policy.algorithm.target)
            ):
                note = "your class lists what it logs in its class attribute `tags`"
            yield Finding("unknown-tag", message, level, note=note, help=nearest(tag, tags))
    yield from unseen_constraints(plan)
    is_contest = plan.env.rivalry or plan.env.cancelling_rewards
    if (
        settings.train.stop.patience
        and is_contest
        and settings.record_rule != settings.checkpoint.best
    ):
        message = "among rivals, train.stop.patience cannot go by the mean return of all"
        help = f"name the tag to improve, as in checkpoint.best=eval/return/{plan.labels[0]}"
        yield Finding("bad-value", message, help=help)
    if (settings.train.stop.metric or "").startswith(EVALUATION_PREFIX) and not settings.eval.every:
        message = "train.stop.metric names a tag of evaluation, which runs only at the end"
        yield Finding("unknown-tag", message, help="add eval.every=50000")


def _named_tags(settings: Settings) -> dict[str, str | None]:
    best = settings.checkpoint.best
    return {
        "objective": settings.objective,
        "train.stop.metric": settings.train.stop.metric,
        "checkpoint.best": best and best.removeprefix("-"),
    }
