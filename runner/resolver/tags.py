"""Checking the settings that name a tag against the tags that the run will log."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from runner.core.constraints import Constraint
from runner.core.findings import Finding, Level, nearest
from runner.core.imitation import IMITATION_LOSS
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


def logged_tags(plan: Plan, algorithm_tags: Sequence[str], scores: Sequence[str]) -> list[str]:
    """As each producer declares them."""
    others = [*scores, SKIPPED] if plan.settings.resources.skip_episodes else [*scores]
    learners = [policy.id for policy in plan.policies if policy.settings.learns]
    taught = [policy.id for policy in plan.policies if policy.settings.teacher]
    return [
        *episode_tags(plan),
        *others,
        *(EVALUATION_PREFIX + tag for tag in (*episode_tags(plan.evaluated), *others, CUT, CUT_AT)),
        *(f"{name}/{policy_id}" for name in algorithm_tags for policy_id in learners),
        *(BASELINE_PREFIX + policy_id for policy_id in learners),
        *(tag + policy_id for tag in (f"{IMITATION_LOSS}/", SCRIPT_PREFIX) for policy_id in taught),
        *(constraint.weight_tag for constraint in plan.settings.all_constraints),
        *plan.settings.schedule_tags(0),
        *TIME_TAGS,
        *([RESTARTS] if plan.workers else []),
    ]


def unknown_tags(
    plan: Plan, algorithm_tags: Sequence[str], scores: Sequence[str], stored: Settings | None
) -> Iterator[Finding]:
    """What a `stored` run has named already is let through, so that the run still opens."""
    settings, tags = plan.settings, logged_tags(plan, algorithm_tags, scores)
    accepted = _named_tags(stored) if stored else {}
    for key, tag in _named_tags(settings).items():
        if tag and tag not in tags and tag != accepted.get(key):
            # The env may report a key only once the agents play well.
            from_env = tag.removeprefix(EVALUATION_PREFIX).startswith("env/")
            level: Level = "warning" if from_env else "error"
            message = f"{key}: nothing seems to log {tag}"
            endless = key == "train.stop.metric" and settings.train.horizon is None
            note = "with no limit on steps, the run may never end" if endless and from_env else ""
            yield Finding("unknown-tag", message, level, note=note, help=nearest(tag, tags))
    yield from _unseen_constraints(plan)
    if (settings.train.stop.metric or "").startswith(EVALUATION_PREFIX) and not settings.eval.every:
        message = "train.stop.metric names a tag of evaluation, which runs only at the end"
        yield Finding("unknown-tag", message, help="add eval.every=50000")


def _unseen_constraints(plan: Plan) -> Iterator[Finding]:
    """A key that the env's source names may come only once the agents play well."""
    tags = list(episode_tags(plan))
    if len(plan.labels) == 1:  # a lone policy's share is the whole, and has no tag
        shares = {f"{name}/{plan.labels[0]}" for name in plan.env.metrics} - {*plan.env.metrics}
        tags = [tag for tag in tags if tag.removeprefix("env/") not in shares]
    for constraint in plan.settings.all_constraints:
        if constraint.tag not in tags and constraint.metric not in plan.env.foreseen_metrics:
            message = f"{constraint.key}: the env does not log the metric {constraint.metric}"
            yield Finding("unseen-constraint", message, help=help_for_unseen(constraint, tags))


def help_for_unseen(constraint: Constraint, tags: Iterable[str]) -> str:
    """For a constraint whose metric is not among the `tags` that are logged."""
    metrics = [tag.removeprefix("env/") for tag in tags if tag.startswith("env/")]
    return nearest(constraint.metric, metrics) or "put it in step's info"


def _named_tags(settings: Settings) -> dict[str, str | None]:
    best = settings.checkpoint.best
    return {
        "objective": settings.objective,
        "train.stop.metric": settings.train.stop.metric,
        "checkpoint.best": best and best.removeprefix("-"),
    }
