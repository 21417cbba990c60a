"""The collector: it plays a vector env with a set of policies, as a request asks."""

from __future__ import annotations

import time
from collections.abc import Callable

import numpy as np

from runner.core.findings import Fault, Finding, Findings, as_fault
from runner.core.plan import Plan
from runner.core.seeds import Stream, derive, generator
from runner.core.state import CollectorState, Seeds
from runner.environments.vector.base import VectorOptions
from runner.environments.vector.create import create_vector_env
from runner.environments.vector.factory import EnvFactory
from runner.environments.vector.seats import AgentSpaces
from runner.environments.vector.timestep import TimeStep
from runner.models.base import Stack
from runner.models.policy_set import PolicySet
from runner.process.generators import get_globals, seed_globals, set_globals
from runner.rollout.acting import Acting
from runner.rollout.decisions import DecisionTable
from runner.rollout.episode_stats import EpisodeStats
from runner.rollout.metric_columns import MetricColumns
from runner.rollout.random_seats import RandomSeats
from runner.rollout.recording import Recorder, recorders_for
from runner.rollout.replaying import replays_as_stored
from runner.rollout.request import Episodes, Keep, PlayRequest, PlayResult, Steps
from runner.rollout.seating import Seating
from runner.usercode.legacy import hooks


def planned_spaces(plan: Plan, factory: EnvFactory) -> AgentSpaces:
    facts = plan.env if factory.batched else plan.env.unbatched()
    return AgentSpaces.of(facts, plan.settings.adapter.mask_key)


class Collector:
    """Steps env copies, lets the policies act, and books what happens.

    All its random streams come from `seeds`. In batches, its copies count from `first_copy`.
    """

    def __init__(
        self,
        plan: Plan,
        policy_set: PolicySet[Stack],
        factory: EnvFactory,
        seeds: Seeds,
        options: VectorOptions,
        first_copy: int = 0,
    ) -> None:
        self.plan, self.policy_set, self.seeds = plan, policy_set, seeds
        self.new_findings: list[Finding] = []
        self.findings = Findings(self.new_findings.append)
        self.vector = create_vector_env(
            factory, planned_spaces(plan, factory), seeds, self._report, options
        )
        self.seating = Seating(plan, policy_set, self.vector, seeds)
        self.decisions = DecisionTable(plan, self.vector, policy_set.memory_size, first_copy)
        self.stats = EpisodeStats(plan, self.vector, self.decisions)
        self.metric_columns = MetricColumns(plan.metric_columns, self.stats)
        self.rng = generator(*seeds, Stream.ACTIONS)
        self.acting = Acting(policy_set, self.vector, self.decisions, self.rng)
        self.recorders: list[Recorder] = []
        self.env_seconds = 0.0

    def _report(self, finding: Finding) -> None:
        check = self.plan.settings.check
        finding = finding.overruled_by(check.allow)
        if (as_fault(finding) if check.strict else finding).level == "error":
            raise Fault(as_fault(finding))
        self.findings.add(finding)

    def play(self, request: PlayRequest) -> PlayResult:
        start, self.env_seconds = time.perf_counter(), 0.0
        self.policy_set.load_state(request.weights, request.critics)
        self.recorders = recorders_for(request, self.seating, self.decisions)
        self.acting.begin(request)
        seeds = self.seeds
        if isinstance(request.until, Episodes):
            seeds = self._begin_round(request.until)
        self.acting.random_seats = random_seats = self._random_seats(request, seeds)
        self.vector.allow_skipping(request.may_skip)
        with self.vector.blame("step"):
            self.vector.set_attributes(request.attributes)
        if isinstance(request.until, Steps):
            steps = self._play_steps(request, request.until)
            batches = self.decisions.take(self.policy_set.learning_stacks)
        else:
            steps, batches = self._play_episodes(request, request.until), {}
        totals, episodes = self.stats.take()
        acting_seconds = time.perf_counter() - start - self.env_seconds
        result = PlayResult(steps, totals, [], self.env_seconds, acting_seconds, batches)
        result.episodes, result.forced = episodes, self.acting.forced
        result.random_agents = random_seats.agents if random_seats else []
        for recorder in self.recorders:
            recorder.add_to(result)
        for finding in hooks.new_findings():
            self._report(finding)
        result.findings += self.new_findings
        self.new_findings.clear()
        return result

    def _begin_round(self, until: Episodes) -> Seeds:
        """Puts every random stream where that round begins, and returns the round's seeds."""
        seeds = (*self.seeds, until.round) if until.round else self.seeds
        self.vector.rewind(until.round)
        # A batched env's copies have played on past the last round's episodes.
        self.stats.clear(np.arange(self.vector.count))
        self.decisions.abandon_episodes()
        self.seating.load_state(until.round * until.copies, np.zeros(self.vector.count, int))
        self.rng.bit_generator.state = generator(*seeds, Stream.ACTIONS).bit_generator.state
        of_the_env = (*until.common_seeds, until.round) if until.common_seeds else seeds
        seed_globals(derive(*of_the_env, Stream.GLOBAL_GENERATORS))
        return seeds

    def _random_seats(self, request: PlayRequest, seeds: Seeds) -> RandomSeats | None:
        if not request.random_seats:
            return None
        rng = generator(*seeds, Stream.RANDOM_SEATS)
        return RandomSeats(request.random_seats, self.plan, self.decisions, rng)

    def _play_steps(self, request: PlayRequest, until: Steps) -> int:
        count = self.vector.count
        if not self.seating.episodes_begun:
            self._restart(request, self._begin_episodes(request, np.arange(count)))
        left = until.count
        while left:
            left -= self._advance(request, left)
        self.vector.check_spaces(self.seating.episodes_begun % count)  # one copy a batch is cheap
        return until.count * count

    def _advance(self, request: PlayRequest, most: int) -> int:
        """Plays from one to `most` steps of training, and says how many."""
        self._restart(request, self._step(request, self._act(request)))
        return 1

    def _restart(self, request: PlayRequest, timestep: TimeStep) -> None:
        """The copies that have finished. An episode that is skipped may finish in its reset."""
        while len(timestep.finished):
            self._end_episodes(request, timestep, counted=timestep.finished)
            timestep = self._begin_episodes(request, timestep.finished)

    def _play_episodes(self, request: PlayRequest, until: Episodes) -> int:
        """Counts the first episodes to begin, not to end: that would favour the short ones."""
        seating, idle = self.seating, np.arange(self.vector.count)
        end, to_end, steps = seating.episodes_begun + until.count, until.count, 0
        while to_end and not any(recorder.full for recorder in self.recorders):
            if not self.vector.factory.batched:  # a batched env cannot leave a copy idle
                idle = idle[: max(0, end - seating.episodes_begun)]
            if len(idle):
                timestep = self._begin_episodes(request, idle)
            else:
                timestep = self._step(request, self._act(request))
                steps += len(timestep.stepped)
            if len(idle := timestep.finished):
                counted = idle[seating.episode_numbers[idle] < end]
                self._end_episodes(request, timestep, counted)
                to_end -= len(counted)
            self.decisions.drop_closed_rows()
        return steps

    def _begin_episodes(self, request: PlayRequest, copies: np.ndarray) -> TimeStep:
        numbers = self.seating.begin_episodes(copies)
        self.decisions.begin_episodes(copies, numbers)
        if self.acting.random_seats:
            self.acting.random_seats.begin_episodes(copies, numbers)
        options, seeds, common = [], [], getattr(request.until, "common_seeds", ())
        if isinstance(request.until, Steps) and self.plan.twins > 1:
            numbers, common = numbers // self.plan.twins, (*self.seeds, Stream.TWINS)
        if request.scenarios:
            chosen = [request.scenario_of(number, self.seeds) for number in numbers.tolist()]
            self.stats.scenarios.update(zip(copies.tolist(), chosen, strict=True))
            options = [request.scenarios[position] for position in chosen]
        if common:
            seeds = [derive(*common, number) for number in numbers.tolist()]
        return self._book(request, lambda: self.vector.reset(copies, options, seeds), None)

    def _act(self, request: PlayRequest) -> np.ndarray:
        return self.acting.act(request, self.vector.due(), self.stats.steps)

    def _step(self, request: PlayRequest, actions: np.ndarray) -> TimeStep:
        # The rows that are open before the step get its share in the metrics.
        columns = self.metric_columns
        waiting, before = (self.decisions.waiting(), columns.so_far()) if columns else ([], 0)
        gone = list(self.decisions.late_pay.ended) if self.stats.outcomes.columns.any() else []
        timestep = self._book(request, lambda: self.vector.step(actions), actions)
        self.stats.count(timestep, gone)
        if columns:
            self.decisions.add_metrics(waiting, columns.so_far(timestep.finished) - before)
        if any(actor.assists for actor in request.actors):
            self.stats.assisted[timestep.stepped] = True
        return timestep

    def _book(
        self, request: PlayRequest, call_env: Callable[[], TimeStep], actions: np.ndarray | None
    ) -> TimeStep:
        start = time.perf_counter()
        timestep = call_env()
        self.env_seconds += time.perf_counter() - start
        with self.vector.blame(self.vector.method, ours=True):
            self.decisions.book(
                timestep, lambda seats: self.seating.assign(request.assigner, seats)
            )
        for recorder in self.recorders:
            recorder.observe(timestep, actions)
        return timestep

    def _end_episodes(self, request: PlayRequest, timestep: TimeStep, counted: np.ndarray) -> None:
        if len(timestep.skipped):
            counted = np.setdiff1d(counted, timestep.skipped)
            self.stats.totals.skipped += len(timestep.skipped)
        if (assisted := self.stats.assisted[counted]).any():
            counted = counted[~assisted]
            self.stats.totals.assisted += int(assisted.sum())
        numbers, keep_records = self.seating.episode_numbers, Keep.EPISODES in request.keep
        self.stats.finish(counted, numbers, timestep.cut, request.assigner, keep_records)
        if self.acting.random_seats:
            self.acting.random_seats.end_episodes(counted)
        self.stats.clear(timestep.finished)
        self.decisions.end_episodes(timestep.finished, keep_policies=not request.assigner.varies)

    def state(self, salt: int) -> CollectorState:
        """Between two batches. `salt` is what the worker made its seeds from."""
        return CollectorState(
            salt=salt,
            episodes=[self.vector.episode(env_copy) for env_copy in self.vector.env_copies],
            decisions=self.decisions.state(),
            stats=self.stats.state(),
            attributes=self.vector.attributes,
            episodes_begun=self.seating.episodes_begun,
            episode_numbers=self.seating.episode_numbers.copy(),
            action_generator=dict(self.rng.bit_generator.state),
            global_generators=get_globals(),
            metric_columns=self.metric_columns.state(),
        )

    def load_state(self, state: CollectorState) -> bool:
        """Goes on from a state by replaying its open episodes. If False, this object is spoilt."""
        if not replays_as_stored(self.vector, self.decisions, state):
            return False
        self.stats.load_state(state.stats)
        self.metric_columns.load_state(state.metric_columns)
        self.seating.load_state(state.episodes_begun, state.episode_numbers)
        self.vector.restore_attributes(state.attributes)
        self.rng.bit_generator.state = state.action_generator
        set_globals(state.global_generators)
        return True
