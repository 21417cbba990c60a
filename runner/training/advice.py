"""What a run's numbers suggest: warnings on the way, and the words that it ends with."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runner.data.batch import Totals
from runner.data.findings import Finding, Report
from runner.data.plan import Plan
from runner.data.progress import Progress
from runner.policies.scripts import RANDOM
from runner.process.machine import usable_cores
from runner.resolver.display import table

if TYPE_CHECKING:
    from runner.evaluation.result import EvalResult

LONG_EPISODE = 5_000
MOST_ROWS = 24
ENDLESS = Finding(
    "endless-episodes",
    "no episode has ended in training, so there are no returns to plot",
    "warning",
    help="if they never end, truncate them: add adapter.max_episode_steps=1000",
)


def on_batch(totals: Totals, progress: Progress, report: Report) -> None:
    if not progress.episodes and totals.oldest >= LONG_EPISODE:
        report(ENDLESS)


def on_evaluation(plan: Plan, outcome: EvalResult, progress: Progress, report: Report) -> None:
    if progress.steps and not progress.episodes and outcome.totals.cut == outcome.totals.episodes:
        report(ENDLESS)
    trained = progress.metrics.get("episode/return")
    greedy = outcome.tags().get("eval/episode/return")
    if (
        plan.settings.eval.greedy
        and trained is not None
        and greedy is not None
        and not outcome.totals.cut
    ):
        margin = 0.25 * abs(trained) + 2 * (outcome.half_width("episode/return") or 0)
        if greedy < trained - margin and plan.settings.mapping.kind != "self_play":
            message = f"greedy play returns {greedy:.4g}, far below the {trained:.4g} of training"
            help = "the policy may need its randomness: evaluate with eval.greedy=false"
            report(Finding("greedy-gap", message, "warning", help=help))


def evaluation_table(plan: Plan, outcome: EvalResult) -> str:
    tags = outcome.tags()
    order = ("eval/episode/", "eval/self_play/", "eval/return/", "eval/env/")
    details = {f"eval/{tag}" for tag in outcome.totals.detail}
    ranked = sorted(
        tags, key=lambda tag: (tag in details, [tag.startswith(o) for o in order].index(True))
    )
    if len(returns := [tag for tag in ranked if tag.startswith("eval/return/")]) > MOST_ROWS // 2:
        ranked = [tag for tag in ranked if tag not in returns[MOST_ROWS // 2 :]]
    rows = []
    for tag in ranked[:MOST_ROWS]:
        half = outcome.half_width(tag)
        rows.append([tag, f"{tags[tag]:.5g}", "" if half is None else f"+/- {half:.2g}"])
    totals, how = outcome.totals, "greedy" if plan.settings.eval.greedy else "sampled"
    lines = [
        f"evaluation over {totals.episodes:,} episodes, with {how} actions",
        table(["tag", "mean", "95% interval"], rows),
    ]
    if len(tags) > len(rows):
        lines.append(f"... and {len(tags) - len(rows)} more in summary.json")
    if totals.cut:
        own = outcome.max_steps == plan.settings.adapter.max_episode_steps
        key = "adapter.max_episode_steps" if own else "eval.max_steps"
        lines.append(
            f"{totals.cut:,} of the episodes were cut at {outcome.max_steps:,} steps ({key})"
        )
    return "\n".join(lines)


def time_spent(plan: Plan, spent: dict[str, float]) -> str:
    total, most = sum(spent.values()), max(spent, key=lambda name: spent[name])
    shares = ", ".join(f"{name} {seconds / total:.0%}" for name, seconds in spent.items())
    env = "a faster env, or more cores for resources.workers"
    if max(plan.workers, 1) < usable_cores():
        env = f"resources.workers={usable_cores()}"
        env = f"a faster env; {env} may help too" if plan.env.api == "batched" else env
    acting = "a larger resources.envs_per_worker"
    if any(policy.settings.script not in (None, RANDOM) for policy in plan.policies):
        acting = "a faster script: it is called for each decision, and counts as acting"
    elif 2 * plan.copies * max(plan.workers, 1) > plan.settings.train.batch_size:
        acting = "a smaller model.hidden"
    help = {
        "env": env,
        "acting": acting,
        "waiting": "a larger train.batch_size, or a run long enough to repay starting workers",
        "update": "fewer policy.epochs or policy.minibatches, or a smaller model.hidden",
    }[most]
    return f"time: {total:,.1f} s ({shares})\n      what would help most is {help}"
