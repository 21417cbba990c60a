"""The findings of a verdict. Each warning needs a difference that noise does not explain."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from statistics import fmean

from runner.core.findings import Finding
from runner.core.samples import CERTAIN, LIKELY, Difference, Sample, describe, spread
from runner.core.settings import AUTO, Target
from runner.core.totals import LENGTH, EpisodeRecord
from runner.training.verdict.causes import Cause
from runner.training.verdict.evidence import Evidence
from runner.usercode.targets import path_of

SMALL_KL = 5e-4  # of the mean update
LARGE_FALL = 0.3  # of the way from random play to the best
LARGE_GAP = 0.25  # of the way from random play to the end
SMALL_LOSS = 0.02  # of that same way
ENDED_EARLY, LEAST_AT_LIMIT = 0.75, 5  # of the limit; and episodes


def no_progress(evidence: Evidence, cause: Cause, has_others: bool) -> Finding:
    note = (
        "in a game whose equilibrium is to play at random, that is as it should be; if the rivals"
        " keep circling, try policy=nash"
    )
    slightly = Difference.between(evidence.trained, evidence.random).at_least(LIKELY) > 0
    how = "hardly" if slightly else "no"
    return Finding(
        "no-progress",
        f"policy {evidence.policy.label} is {how} better than random play; {cause.seen}",
        "note" if cause.harmless else "warning",
        expected=f"clearly more than random play's {describe(evidence.random)}",
        got=f"{describe(evidence.trained)} over {len(evidence.trained):,} episodes as trained",
        note=note if has_others and not cause.definite else "",
        help=cause.help,
    )


def worse_than_script(evidence: Evidence) -> Finding | None:
    gain = evidence.gain_over_script
    if not evidence.scripted or gain.at_most(CERTAIN) >= -SMALL_LOSS * evidence.span:
        return None
    return Finding(
        "worse-than-script",
        f"policy {evidence.policy.label} ended below the script that it imitated",
        "warning",
        expected=f"at least the script's {describe(evidence.scripted)}",
        got=f"{describe(evidence.over_script)} against that, in the same episodes",
        note="a policy cannot copy what the script reads from `env` or `info`, or remembers",
        help="if imitation_loss was still falling, raise policy.imitate_steps; else train for"
        " longer, or try eval.greedy=true",
    )


def worse_than_rule(evidence: Evidence, steps: int, rule: Target) -> Finding | None:
    gain = evidence.gain_over_script
    if not evidence.scripted or gain.at_most(CERTAIN) >= -SMALL_LOSS * evidence.span:
        return None
    longer = f"train for longer, as with train.total_steps={4 * steps}"
    return Finding(
        "worse-than-script",
        f"policy {evidence.policy.label} ended below your rule",
        "warning",
        expected=f"at least the rule's {describe(evidence.scripted)}",
        got=f"{describe(evidence.over_script)} against that, in the same episodes",
        note="it was still improving"
        if evidence.still_improving
        else "a policy cannot use what the rule reads from `env` or `info`, or remembers",
        help=f"{longer}; or start from the rule, with policy.imitate={path_of(rule)}",
    )


def runs_to_the_limit(
    history: Sequence[Mapping[str, float]], episodes: list[EpisodeRecord]
) -> Finding | None:
    """Of episodes that ended at first. Whether lasting is the aim, only the env's author knows."""
    early = [tags[LENGTH] for tags in history if LENGTH in tags]
    lengths = [episode.metrics[LENGTH] for episode in episodes]
    if not early or len(lengths) < LEAST_AT_LIMIT:
        return None
    limit, first = max(lengths), fmean(early[: max(1, len(early) // 20)])
    if lengths.count(limit) < len(lengths) / 2 or limit < max(early) or first > ENDED_EARLY * limit:
        return None
    return Finding(
        "runs-to-the-limit",
        f"episodes that at first ended after {first:.3g} steps now run to the limit of {limit:g}",
        "note",
        note="if they are meant to end, the agents have learned to stall, since going on pays more",
        help="charge for each step, or pay more for finishing than for all the steps that it saves",
    )


def small_updates(evidence: Evidence) -> Finding | None:
    """Of a policy that learns, but with a rate that was meant for another trainer."""
    rate = evidence.policy.settings.algorithm.kwargs.get("lr", AUTO)
    if rate == AUTO or not evidence.kl or fmean(evidence.kl) > SMALL_KL:
        return None
    message = (
        f"policy.lr={float(rate):g} moves policy {evidence.policy.label} very little in each update"
    )
    return Finding("small-updates", message, "note", help="policy.lr=auto may learn much more")


def got_worse(evidence: Evidence, run: str, best_is_kept: bool) -> Finding | None:
    """`best_is_kept` says whether best.pt follows this policy's return."""
    windows = evidence.windows()
    if len(windows) < 3 or not evidence.random or not evidence.like_training:
        return None
    best, last = max(windows, key=fmean), windows[-1]
    gain, fall = Difference.between(best, evidence.random), Difference.between(best, last)
    if min(gain.at_least(CERTAIN), fall.at_least(CERTAIN)) <= 0:
        return None
    if fall.mean < LARGE_FALL * gain.mean:
        return None
    help = f'its best weights were kept:  python -m runner evaluate "{run}" checkpoint=best'
    if not best_is_kept:
        help = f"train with checkpoint.best={evidence.tag}, and then use checkpoint=best"
    return Finding(
        "got-worse",
        f"policy {evidence.policy.label} ended well below its best",
        "warning",
        expected=f"{describe(best)}, as in its best tenth of training",
        got=f"{describe(last)} in the last tenth",
        help=help,
    )


def disagrees_with_training(evidence: Evidence, evaluated: Sample) -> bool:
    """Training's figure trails the weights, so the gap must exceed the curve's own movement."""
    windows = evidence.windows()
    if len(windows) < 3 or not evidence.random or not evidence.like_training:
        return False
    before, last = windows[-2:]
    movement = abs(fmean(last) - fmean(before)) + spread(last)
    gap = Difference.between(evaluated, last)
    surely = max(gap.at_least(CERTAIN), -gap.at_most(CERTAIN))
    return surely > movement + LARGE_GAP * evidence.span


def evaluation_gap(evidence: Evidence, evaluated: Sample) -> Finding:
    return Finding(
        "evaluation-gap",
        f"policy {evidence.policy.label} scores differently in evaluation and in training",
        "warning",
        expected=f"{describe(evidence.windows()[-1])}, as at the end of training",
        got=f"{describe(evaluated)} in evaluation",
        note="evaluation plays in fresh copies of the env, and training in copies that have run"
        " for long",
        help="look for state that `reset` leaves behind: a counter, a stock, or a wrapper's running"
        " statistics",
    )
