"""The likeliest reason why a policy is no better than random play, with one thing to try."""

from __future__ import annotations

from collections import Counter
from statistics import fmean
from typing import NamedTuple

from runner.core.batch import Batch
from runner.core.lists import content_of
from runner.core.progress import Progress
from runner.core.samples import spread
from runner.training.verdict.evidence import Evidence

LEAST_TOTAL_KL = 1e-3  # over all updates; a single sound one has about 0.01
MOST_MEAN_KL = 0.5
FEW_UPDATES = 50
MOSTLY = 0.9


class Cause(NamedTuple):
    """What the run saw, and what to do about it."""

    seen: str
    help: str
    definite: bool = True
    harmless: bool = False


def likeliest_cause(evidence: Evidence, rows: Batch | None, progress: Progress, run: str) -> Cause:
    """`rows` are the policy's in the last batch. The order is that of docs/not-learning.md."""
    look = f'see steps.jsonl after:  python -m runner evaluate "{run}"'
    more_steps = f"train.total_steps={float(f'{10 * progress.steps:.1g}'):.0f}"
    returns = [*evidence.trained, *evidence.random]
    if not spread([*returns, *evidence.curve]):
        seen = f"its rewards are constant: every episode returned {returns[0]:.4g}, however played"
        return Cause(seen, f"pay for steps towards the goal too; for the rewards, {look}")
    if _rewards_are_rare(evidence, rows):
        help = f"pay for steps towards the goal too, or train for longer: {more_steps}"
        return Cause("its rewards almost never come", help)
    if evidence.has_no_effect:
        seen = "its actions have no effect: from the same seed, random ones earn just the same"
        help = "look at what `step` does with an action, and if it reads a vector where it declares"
        return Cause(seen, f"{help} Discrete, add adapter.one_hot=true; for the actions, {look}")
    seeks_equilibrium = evidence.policy.traits.mixed and evidence.has_rivals
    if rows and len(rows) > 1 and not seeks_equilibrium and _observations_are_constant(rows):
        help = f"look for a cast to int, or a value that is never updated; for them, {look}"
        return Cause("its observations never change", help)
    if evidence.kl and sum(map(abs, evidence.kl)) < LEAST_TOTAL_KL:
        return Cause("its updates are too small to move it", _undo_settings(evidence))
    if evidence.kl and fmean(evidence.kl) > MOST_MEAN_KL:
        return Cause("its updates are so large that each undoes the last", _undo_settings(evidence))
    if seeks_equilibrium:
        seen = "in a mixed equilibrium, every action that is played earns the same"
        help = f'see whether it is one with:  python -m runner exploit "{run}"'
        return Cause(seen, help, harmless=True)
    if rows and _entropy_collapsed(evidence.entropy, action_width=rows.action.shape[1]):
        seen = "its entropy collapsed: it stopped trying other actions before it found good ones"
        return Cause(seen, "reward it for exploring: policy.entropy=0.1")
    if len(evidence.policy.agents) > 1 and not (
        evidence.policy.model.agent_id or evidence.has_teammates
    ):
        seen = "its agents share it, and it cannot tell them apart if their jobs differ"
        return Cause(seen, f"add model.agent_id=true; if their jobs are alike, {more_steps}", False)
    if progress.iteration < FEW_UPDATES:
        seen = f"it had only {progress.iteration} updates"
        return Cause(seen, f"train for longer: {more_steps} train.batch_size=auto", False)
    seen = "nothing stands out: it may need more steps, or not observe what its rewards depend on"
    return Cause(seen, f"try {more_steps}, and then the page docs/not-learning.md", False)


def _undo_settings(evidence: Evidence) -> str:
    clip = "" if evidence.policy.settings.algorithm.kwargs["clip"] == 0.2 else " policy.clip=0.2"
    return f"use policy.lr=auto{clip}"


def _rewards_are_rare(evidence: Evidence, rows: Batch | None) -> bool:
    """Nearly all episodes earn the same, and so do nearly all decisions."""
    return bool(rows and _mostly_equal(evidence.random) and _mostly_equal(rows.reward.tolist()))


def _mostly_equal(values: list[float]) -> bool:
    return bool(values) and Counter(values).most_common(1)[0][1] >= MOSTLY * len(values)


def _observations_are_constant(rows: Batch) -> bool:
    same_lists = len(set(map(content_of, rows.lists))) == 1
    return same_lists and all((column == column[0]).all() for column in (rows.flat, rows.image))


def _entropy_collapsed(entropy: list[float], action_width: int) -> bool:
    """That of choices ends near 0. That of real numbers has no floor, and falls by several nats."""
    if not entropy:
        return False
    first, last = entropy[0], entropy[-1]
    return 0 <= last < 0.05 * first or first - last > 3 * action_width
