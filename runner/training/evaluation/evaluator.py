"""The evaluator: the play requests that measure and record given policies."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from copy import copy
from typing import Any

from runner.core.findings import Fault, Finding
from runner.core.plan import Plan
from runner.core.progress import Progress
from runner.core.seeds import Stream
from runner.core.state import ActorState
from runner.core.totals import LENGTH, EpisodeRecord, Totals
from runner.rollout.actors import Actor
from runner.rollout.matchmaking.base import Assigner
from runner.rollout.recording import no_gif
from runner.rollout.request import Episodes, Keep, PlayRequest, PlayResult, RandomSeat
from runner.rollout.workers.pool import Pool
from runner.training.evaluation.result import EvalResult

# Where episodes are cut: at first by how long random play takes, and later if they prove to end.
IF_ENDLESS, IF_SHORT, IF_LONG = 1000, 10_000, 100_000
TRIAL_EPISODES = 2  # that are played on, to see whether they end
# A batched env's episodes depend on its number of copies, so that is the same for every run.
COPIES_BY_API = {"gym_vector": 8, "batched": 100, "jaxmarl": 100, "isaac": 100}


class Evaluator:
    """Plays some weights as they stood at `progress`. Its seeds never vary, so figures compare.

    `plan` is one for evaluation: its env and scenarios are the ones that are played.
    """

    def __init__(
        self,
        plan: Plan,
        pool: Pool,
        actors: Mapping[str, ActorState],
        assigner: Assigner,
        progress: Progress,
    ) -> None:
        self.settings, self.env, self.pool = plan.settings, plan.env, pool
        # In these, an episode depends on what is played before it or beside it.
        in_one_copy = plan.env.data_items or plan.env.draws_globally
        self.copies = COPIES_BY_API.get(plan.env.api) or (1 if in_one_copy else plan.copies)
        self.policy_ids = [policy.id for policy in plan.policies]
        self.actors, self.assigner, self.progress = actors, assigner, progress
        pool.step_limit = pool.step_limit or _max_steps(plan, pool)
        self.stream, self.forced = Stream.EVALUATION, self.settings.eval.force
        self.scenarios = self.settings.train.scenarios

    @property
    def max_steps(self) -> int:
        """Where episodes are cut. A pool's evaluators share it, so that their plays compare."""
        return self.pool.step_limit

    def with_other_seeds(self) -> Evaluator:
        other = copy(self)
        other.stream = Stream.FURTHER_EVALUATION
        return other

    def without_forced_move(self) -> Evaluator:
        other = copy(self)
        other.forced = None
        return other

    def with_assigner(self, assigner: Assigner) -> Evaluator:
        other = copy(self)
        other.assigner = assigner
        return other

    def evaluate(self, gif: bool = False, episodes: int | None = None) -> EvalResult:
        played = self._play_to_the_end(episodes or self.settings.eval.episodes, Keep.EPISODES)
        totals = Totals(differing=set(self.progress.differing))  # by policy even if they tie here
        totals.absorb(played.totals)
        image, notes = self.gif() if gif else (None, [])
        findings = [*played.findings, *self.unforced(played), *notes]
        return EvalResult(totals, played.episodes, self.max_steps, findings, image)

    def _play_to_the_end(self, count: int, keep: Keep) -> PlayResult:
        played = self._play_evenly(count, keep)
        while played.totals.cut and self._episodes_end_later(played.totals):
            self.pool.step_limit *= 10
            played = self._play_evenly(count, keep)
        return played

    def _episodes_end_later(self, totals: Totals) -> bool:
        """Whether episodes that our own limit has cut would end within ten times that."""
        if self.settings.evaluation_limit or self.max_steps == IF_LONG:
            return False
        some_end = totals.cut < totals.episodes or self.progress.episodes
        if (some_end and self.max_steps == IF_ENDLESS) or self.progress.longest > self.max_steps:
            return True
        if self.pool.evaluation.training:  # whose own episodes will show it
            return False
        copies = min(TRIAL_EPISODES, self.copies)
        trial = self._play(TRIAL_EPISODES, copies, Keep.EPISODES, max_steps=10 * self.max_steps)
        return any(not e.cut and e.metrics[LENGTH] > self.max_steps for e in trial.episodes)

    def episodes(self, count: int, sampled: bool = False) -> list[EpisodeRecord]:
        """With `sampled` actions even where the settings ask for greedy ones."""
        return self._play_evenly(count, Keep.EPISODES, sampled=sampled).episodes

    def with_actor(
        self, count: int, actor: type[Actor], policy_ids: Iterable[str], agents: Iterable[str] = ()
    ) -> list[EpisodeRecord]:
        """With an actor in those policies' seats: those of the `agents`, if any are named."""
        positions = tuple(self.policy_ids.index(p) for p in policy_ids if p in self.policy_ids)
        its_agents = tuple(map(list(self.env.agents).index, agents))
        actors = (actor(positions, agents=its_agents),)
        return self._play_evenly(count, Keep.EPISODES, actors=actors).episodes

    def glimpse(self, count: int, actor: Actor) -> list[EpisodeRecord]:
        """Just so many episodes with that actor, even if they leave some scenarios out."""
        return self._play(count, min(count, self.copies), Keep.EPISODES, actors=(actor,)).episodes

    def with_random_seats(
        self, count: int, seats: tuple[RandomSeat, ...]
    ) -> list[tuple[EpisodeRecord, str | None]]:
        """Each episode, with the agent that played it at random. None if its seat stayed empty."""
        played = self._play_evenly(count, Keep.EPISODES, random_seats=seats)
        return list(zip(played.episodes, played.random_agents, strict=True))

    def moves(self, episodes: int) -> PlayResult:
        return self._play_to_the_end(episodes, Keep.MOVES)

    def unforced(self, played: PlayResult) -> list[Finding]:
        """A warning, if some of those episodes went by without the forced move."""
        if not (move := self.forced) or played.forced >= played.totals.episodes:
            return []
        message = f"eval.force took effect in {played.forced} of {played.totals.episodes} episodes"
        note = (
            f"in the others, {move.agent} had no move after {move.step} steps, or its mask forbade"
            " the action; they count all the same"
        )
        return [Finding("unforced-move", message, "warning", note=note)]

    def trace(self, episodes: int) -> list[dict[str, Any]]:
        return self._play(episodes, 1, Keep.TRACE).trace

    def gif(self) -> tuple[bytes | None, list[Finding]]:
        """Of one episode; or a note on why there is none."""
        try:
            played = self._play(1, 1, Keep.GIF)
        except Fault as refusal:  # a picture is not worth a run
            return None, [no_gif(refusal.findings[0].message)]
        return played.gif, [finding for finding in played.findings if finding.level == "note"]

    def _play_evenly(self, least: int, keep: Keep, **how: Any) -> PlayResult:
        """At least so many episodes: equally many of each scenario, seating and item of data."""
        cases = (len(self.scenarios) or 1) * self.assigner.seatings
        episodes = least + -least % math.lcm(cases, self.env.data_items or 1)
        return self._play(episodes, min(episodes, self.copies), keep, **how)

    def _play(
        self,
        episodes: int,
        copies: int,
        keep: Keep,
        sampled: bool = False,
        max_steps: int | None = None,
        **further: Any,
    ) -> PlayResult:
        """`further` are fields of the request."""
        settings = self.settings
        seeds = (settings.seed, self.stream)
        common = (settings.eval.scenario_seed, self.stream) if self.scenarios else seeds
        request = PlayRequest(
            self.actors,
            self.assigner,
            Episodes(
                episodes,
                seeds,
                copies,
                max_steps or self.max_steps,
                common_seeds=() if self.env.batched else common,
            ),
            attributes=settings.attributes_at(self.progress.steps, self.progress.attributes),
            greedy=settings.eval.greedy and not sampled,
            scenarios=self.scenarios,
            forced=self.forced,
            may_skip=settings.resources.skip_episodes,
            keep=keep,
            **further,
        )
        return self.pool.play(request)


def _max_steps(plan: Plan, pool: Pool) -> int:
    """The step at which an episode is cut."""
    if limit := plan.settings.evaluation_limit:
        return limit
    length = plan.env.episode_length or pool.evaluation.random_episode_length()
    if length is None:
        return IF_ENDLESS
    return IF_SHORT if 2 * length <= IF_SHORT else IF_LONG
