"""The warnings that a run's episodes give cause for."""

from __future__ import annotations

from collections.abc import Iterator

from runner.core.findings import Finding
from runner.core.progress import Progress
from runner.core.settings import Settings
from runner.core.totals import RETURN, Totals
from runner.rollout.matchmaking.base import Matchmaker
from runner.training.evaluation.result import EvalResult

LONG_EPISODE = 5_000  # steps
ENOUGH_EPISODES, MOSTLY = 10, 0.8  # to say that a metric is often missing; a share of them
ENDLESS = Finding(
    "endless-episodes",
    "no episode has ended in training, so there are no returns to plot",
    "warning",
    help="if they never end, truncate them: add adapter.max_episode_steps=1000",
)


def on_batch(totals: Totals, progress: Progress, settings: Settings) -> Iterator[Finding]:
    if not progress.episodes and totals.oldest >= LONG_EPISODE:
        yield ENDLESS
    yield from _partly_logged(totals, settings)


def _partly_logged(totals: Totals, settings: Settings) -> Iterator[Finding]:
    for tag in (each.tag for each in settings.all_constraints if each.tag in totals.moments):
        count = totals.moments[tag].count
        if totals.episodes >= ENOUGH_EPISODES and count < MOSTLY * totals.episodes:
            yield Finding(
                "partly-logged",
                "many episodes lack the metric of a constraint, which bounds only the others' mean",
                "warning",
                key=tag.removeprefix("env/"),
                help="if it counts events, log 0 where there is none",
            )


def on_evaluation(
    result: EvalResult, progress: Progress, matchmaker: Matchmaker
) -> Iterator[Finding]:
    totals = result.totals
    if progress.steps and not progress.episodes and totals.cut == totals.episodes:
        yield ENDLESS
    yield from _partly_logged(totals, matchmaker.settings)
    if (
        totals.cut
        and progress.longest > result.max_steps
        and not matchmaker.settings.eval.max_steps
    ):
        yield Finding(
            "episodes-cut",
            f"evaluation cut episodes at {result.max_steps:,} steps, though some of training's"
            f" ended after as many as {progress.longest:,}",
            "warning",
            help=f"give all runs and baselines eval.max_steps={2 * progress.longest}",
        )
    trained, luck = progress.settled.get(RETURN) or (progress.metrics.get(RETURN), 0)
    evaluated = totals.means().get(RETURN)
    same_opponents = matchmaker.assigner(evaluating=True) == matchmaker.assigner()
    same_game = same_opponents and matchmaker.settings.evaluates_as_it_trains
    if (
        not (matchmaker.settings.eval.greedy and same_game)
        or totals.cut
        or trained is None
        or evaluated is None
    ):
        return
    margin = 0.25 * abs(trained) + 2 * (result.half_width(RETURN) or 0) + luck
    if evaluated < trained - margin:
        message = f"greedy play returns {evaluated:.4g}, far below the {trained:.4g} of training"
        help = "the policy may need its randomness: evaluate with eval.greedy=false"
        yield Finding("greedy-gap", message, "warning", help=help)
