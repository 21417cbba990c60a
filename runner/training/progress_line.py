"""The line that shows how a run is going."""

from __future__ import annotations

from collections import defaultdict, deque
from contextlib import suppress
from statistics import fmean

from runner.core.callback import Callback, RunState
from runner.core.findings import Fault, printable
from runner.core.totals import RETURN
from runner.process.console import Console
from runner.rollout.actors import Baseline
from runner.rollout.workers.tags import PHASES
from runner.training.trainer import Trainer

ROLLING = 20  # batches in which episodes have ended
MOST_RETURNS = 6  # policies whose own returns fit beside the mean
RULE_EPISODES, RULE_SHARE = 30, 0.02  # at most; and of the run's steps


class ProgressLine(Callback):
    """Shows rolling means of the returns beside two baselines, and adds up each phase's seconds."""

    def __init__(self, trainer: Trainer, console: Console) -> None:
        self.trainer, self.console = trainer, console
        self.seconds, self.began = dict.fromkeys(PHASES, 0.0), trainer.progress.seconds
        self.returns: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=ROLLING))
        self.baselines = {"random": trainer.plan.env.random_return}

    def before_training(self, run: RunState) -> None:
        plan, settings = self.trainer.plan, self.trainer.settings
        # Such an env may hold a licence or a port, which training is about to need.
        is_scarce = plan.env.second_copy or plan.env.external or plan.env.built_once
        compares = settings.eval.baseline and not (settings.eval.env or settings.eval.force)
        if run.limit or is_scarce or not (compares and plan.env.episode_length):
            return
        affordable = RULE_SHARE * (settings.train.horizon or 10**6) / plan.env.episode_length
        if count := int(min(RULE_EPISODES, affordable)):
            learners = tuple(n for n, policy in enumerate(plan.policies) if policy.settings.learns)
            with suppress(Fault):  # which the verdict will meet again, and tell
                played = self.trainer.evaluator().glimpse(count, Baseline(learners))
                returns = [each.metrics[RETURN] for each in played if RETURN in each.metrics]
                self.baselines["your rule"] = fmean(returns) if returns else None

    def after_update(self, run: RunState) -> None:
        for phase in PHASES:
            self.seconds[phase] += run.tags[f"time/{phase}"]
        for tag in (tag for tag in run.tags if tag == RETURN or tag.startswith("return/")):
            self.returns[tag].append(run.tags[tag])
        share = run.progress.share(self.trainer.settings.train)
        self.console.advance(run.progress, share, self._words())

    def _words(self) -> list[str]:
        means = {tag: fmean(values) for tag, values in self.returns.items()}
        if (overall := means.pop(RETURN, None)) is None:
            return []
        words = [f"return {overall:.4g}"]
        words += (f"{name} {x:.4g}" for name, x in self.baselines.items() if x is not None)
        own = [f"{printable(tag.removeprefix('return/'))} {x:.3g}" for tag, x in means.items()]
        return words + [f"({', '.join(own)})"] * (
            len(set(means.values())) > 1 and len(own) <= MOST_RETURNS
        )
