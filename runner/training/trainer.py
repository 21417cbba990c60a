"""The Trainer seam: policies that improve by one iteration at a time."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack

from runner.algorithms.base import Tags
from runner.algorithms.constraints.multipliers import Multipliers
from runner.algorithms.novelty import Novelty
from runner.algorithms.update import Updater
from runner.core.batch import Batch
from runner.core.findings import Report
from runner.core.plan import Plan
from runner.core.progress import Progress
from runner.core.state import NoveltyState, TrainerState
from runner.core.totals import (
    BASELINE_PREFIX,
    EVALUATION_PREFIX,
    RULE_PREFIX,
    SCRIPT_PREFIX,
    SKIPPED,
    EpisodeRecord,
    Totals,
)
from runner.models.starting import start_policies
from runner.process.remote import Link
from runner.rollout.matchmaking.base import Matchmaker
from runner.rollout.matchmaking.registry import chosen_matchmaker
from runner.rollout.request import Keep, PlayRequest, PlayResult, Steps
from runner.rollout.workers.pool import Pool
from runner.rollout.workers.tags import RESTARTS, time_tags
from runner.training.evaluation import advice
from runner.training.evaluation.evaluator import Evaluator
from runner.training.evaluation.result import EvalResult


class Trainer:
    """Joins a plan's policies, algorithms, matchmaker and pool, and goes on from `state` if given.

    It writes no files, prints nothing, and leaves the process's signals, threads and random
    generators alone, so several can live in one process. `report` hears its findings.
    `matchmaker` must be the one that the plan was resolved with.
    """

    def __init__(
        self,
        plan: Plan,
        report: Report,
        state: TrainerState | None = None,
        *,
        matchmaker: type[Matchmaker] | None = None,
        connect: Callable[[], Link] | None = None,
    ) -> None:
        self.plan, self.settings, self.report = plan, plan.settings, report
        self.progress = state.progress.snapshot() if state else Progress()
        self.matchmaker = (matchmaker or chosen_matchmaker(self.settings))(self.settings, plan.env)
        self.policy_set, critics = start_policies(plan, self.settings.resources.device)
        collectors = state.collectors if state else []
        self.pool = Pool(plan, report, collectors, self.progress.iteration, connect)
        self.last_batches: dict[str, Batch] = {}  # for each stack that learns
        self.unlearned = state.unlearned if state else {}  # the batches of the next update
        self.last_episodes: list[EpisodeRecord] = []
        self.last_evaluation: EvalResult | None = None
        self.constraints = Multipliers(self.settings.all_constraints)
        if state:
            self.constraints.load_state(state.constraints)
            self.policy_set.load_state(state.actors)
            self.matchmaker.load_state(state.matchmaker)
        self.novelty = Novelty(
            plan, state.novelty if state and not state.is_outdated else NoveltyState()
        )
        self.updater = Updater(plan, self.policy_set.learning_stacks)
        self.updater.load_critics(state.critics if state else critics)
        self.updater.load_state(state.algorithms if state else {})
        if state and state.is_outdated:
            self.updater.forget_transitions()
        if not state:
            self.progress.metrics |= self.updater.before_training(report)

    def step(self, keep_episodes: bool = False) -> Tags:
        """One iteration: collect a batch, and update. Returns the tags to log.

        Where the two overlap, the update is from the batch before. Nothing is under way between
        two iterations, so evaluations, callbacks and checkpoints need not know of it.
        """
        progress, steps_before, lags = self.progress, self.progress.steps, bool(self.unlearned)
        self.last_batches = {}  # so that no more are held at once than must be
        start = time.perf_counter()
        self.pool.submit(self._request(keep_episodes or self.matchmaker.reads_episodes))
        if lags:
            tags, compiling, updating = self._update(self.unlearned)
        results = self.pool.result()
        for name in results[0].batches:
            self.last_batches[name] = Batch.join([result.batches[name] for result in results])
        totals = Totals(differing=set(progress.differing))
        for result in results:
            totals.absorb(result.totals)
        can_respond = self.updater.follows_rewards(progress)
        penalised = self.constraints.penalised(self.last_batches, totals.moments, can_respond)
        batches = self.novelty.rewarded(penalised, progress)
        if not lags:  # also at first, so that a run of one batch learns from it
            tags, compiling, updating = self._update(batches)
        self.unlearned = dict(batches) if self.plan.overlaps else {}
        tags |= self.constraints.tags() | self.novelty.tags()
        tags |= self.settings.schedule_tags(steps_before) | self._count(results, totals)
        self.last_episodes = [episode for result in results for episode in result.episodes]
        copies = self.matchmaker.after_batch(self.last_episodes, steps_before, progress.steps)
        self.policy_set.copy_weights(copies)
        seconds = time.perf_counter() - start - compiling
        tags |= time_tags(results, updating, seconds, lags and bool(self.plan.workers))
        progress.seconds += seconds
        progress.metrics |= tags
        return tags

    def _update(self, batches: Mapping[str, Batch]) -> tuple[Tags, float, float]:
        """Its tags, the seconds that it waited for the compiler, and its own."""
        start = time.perf_counter()
        self.updater.wait_until_ready()  # only now, so that compiling overlaps the first batch
        ready = time.perf_counter()
        tags = self.updater.update(batches, self.progress)
        return tags, ready - start, time.perf_counter() - ready

    def _request(self, keep_episodes: bool) -> PlayRequest:
        progress, train = self.progress, self.settings.train
        all_copies = self.plan.copies * max(self.plan.workers, 1)
        return PlayRequest(
            self.policy_set.state(),
            self.matchmaker.assigner(),
            Steps(math.ceil(progress.steps_to_multiple(train.batch_size) / all_copies)),
            critics=self.updater.critics(with_memory_only=True),
            attributes=self.settings.attributes_at(progress.steps, progress.attributes),
            scenarios=self.settings.train.scenarios,
            actors=self.updater.actors(progress),
            may_skip=max(0, self.settings.resources.skip_episodes - self.progress.skipped),
            keep=Keep.EPISODES if keep_episodes else Keep.NOTHING,
        )

    def _count(self, results: list[PlayResult], totals: Totals) -> Tags:
        """Moves the progress on by a batch, and returns the tags of its episodes."""
        progress = self.progress
        progress.steps += sum(result.steps for result in results)
        progress.iteration += 1
        progress.episodes += totals.episodes + totals.assisted
        progress.skipped += totals.skipped
        progress.longest = max(progress.longest, totals.longest)
        progress.differing = sorted(totals.differing)
        progress.evaluated, progress.stopped_by = False, ""
        for tag, values in totals.moments.items():
            progress.add_episodes(tag, values, self.plan.twins)
        if progress.verdict:  # of the weights that a finished run had before it was resumed
            baselines = BASELINE_PREFIX, RULE_PREFIX, SCRIPT_PREFIX
            kept = {t: x for t, x in progress.metrics.items() if not t.startswith(baselines)}
            progress.verdict, progress.metrics = {}, kept
        findings = [finding for result in results for finding in result.findings]
        for finding in (*findings, *advice.on_batch(totals, progress, self.settings)):
            self.report(finding)
        mishaps = {RESTARTS: self.pool.restarts, SKIPPED: progress.skipped}
        return totals.means() | {tag: count for tag, count in mishaps.items() if count}

    def evaluate(self, final: bool = False) -> EvalResult:
        """Plays the present weights, which leaves training as it was.

        A `final` evaluation has the use of training's workers and envs, and no step may follow it.
        """
        if final:
            self.pool.end_training()
        progress, result = self.progress, self.evaluator().evaluate(gif=self.settings.eval.gif)
        for finding in result.findings:
            self.report(finding)
        # A tag that only an earlier evaluation had must not pass for this one's.
        kept = {t: x for t, x in progress.metrics.items() if not t.startswith(EVALUATION_PREFIX)}
        progress.metrics, progress.evaluated = kept | result.tags(), True
        self.last_evaluation = result
        return result

    def evaluator(self) -> Evaluator:
        """Of the present weights."""
        plan = self.plan.evaluated
        assigner = self.matchmaker.in_env(plan.env).assigner(evaluating=True)
        return Evaluator(plan, self.pool, self.policy_set.state(), assigner, self.progress)

    def state(self) -> TrainerState:
        return TrainerState(
            self.progress.snapshot(),
            self.policy_set.state(),
            self.updater.critics(),
            self.updater.state(),
            self.matchmaker.state(),
            list(self.pool.states),
            self.constraints.state(),
            self.novelty.state,
            self.unlearned,
        )

    def close(self) -> None:
        with ExitStack() as both:  # even if one of them fails
            both.callback(self.updater.close)
            both.callback(self.pool.close)
