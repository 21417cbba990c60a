"""The env copies in which one process plays whole episodes, used again where that is sound."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

from runner.core.findings import Fault, Finding
from runner.core.plan import Plan
from runner.core.seeds import Stream
from runner.environments.vector.base import VectorEnv, VectorOptions
from runner.environments.vector.checksums import checksums
from runner.environments.vector.create import create_vector_env
from runner.environments.vector.factory import EnvFactory
from runner.environments.vector.open_envs import OpenEnvs
from runner.environments.vector.random_play import play
from runner.models.policy_set import acting_policies
from runner.process.events import Activity, tell
from runner.process.generators import globals_kept, seed_globals
from runner.process.streams import any_character
from runner.process.threads import Threads
from runner.process.watchdog import WATCHDOG
from runner.rollout.collector import Collector, planned_spaces
from runner.rollout.request import Episodes, Keep, PlayRequest, PlayResult


class EvaluationCopies:
    """A worker's copies for evaluation. They stay open from one request to the next."""

    def __init__(self, plan: Plan, device: str, threads: Threads) -> None:
        self.plan, self.device, self.threads = plan, device, threads
        self.step_timeout = plan.settings.resources.step_timeout
        self.envs = OpenEnvs()

    def take_over(self, used: OpenEnvs) -> None:
        """Training's copies, unless it has its own."""
        if self.envs.objects:
            used.close_in_time(self.step_timeout)
        else:
            self.envs = used

    def play_as_new(self) -> bool:
        """Whether the first copy, if there is one, still plays as a new one did."""
        if not self.envs.objects:
            return True
        expected = self.plan.env.fingerprint
        assert expected
        try:
            with self._factory() as factory:
                played = checksums(self._as_in_the_probe(factory), expected.timesteps)
        except Fault as failure:
            if failure.findings[0].code == "hang":
                raise
            return False
        return played.fingerprint(expected.timesteps, expected.metrics is not None) == expected

    def random_episode(self, most_steps: int) -> int | None:
        """The timesteps of the probe's first episode, if it ends within that many steps."""
        with self._factory() as factory:
            timesteps = play(self._as_in_the_probe(factory), 0)
            seed_globals(0)
            for steps, timestep in enumerate(islice(timesteps, most_steps + 1)):
                if len(timestep.finished):
                    return steps + 1
                if steps % 100 == 0:
                    tell(Activity("playing", f"an episode at random, to its end: step {steps:,}"))
        return None

    def play(self, request: PlayRequest, rounds: Sequence[Episodes]) -> list[PlayResult]:
        results, first = list[PlayResult](), rounds[0]
        options = VectorOptions(min(first.copies, self._most(rounds)), first.max_steps)
        with globals_kept():
            policy_set = acting_policies(self.plan, self.device)
        with self._factory(render=Keep.GIF in request.keep) as factory:
            collector = Collector(self.plan, policy_set, factory, first.seeds, options)
            for until in rounds:
                tell(Activity("playing", f"evaluation episode {until.round * until.copies + 1:,}"))
                may_skip = request.may_skip - sum(result.totals.skipped for result in results)
                results.append(collector.play(replace(request, until=until, may_skip=may_skip)))
        return results

    def _most(self, rounds: Sequence[Episodes]) -> int:
        """The copies that those rounds need. A batched env's play depends on their number."""
        return rounds[0].copies if self.plan.env.batched else max(each.count for each in rounds)

    @contextmanager
    def _factory(self, render: bool = False) -> Iterator[EnvFactory]:
        """One that hands out the open copies first. Inside, they may be played."""
        with (
            WATCHDOG.watching(self.step_timeout),
            any_character(),
            globals_kept(),
            self.threads.limited_to(self.plan.acting_threads),
        ):
            factory = EnvFactory(self.plan.settings, self.envs, render, api=self.plan.env.api)
            self.envs.release()
            try:
                with self.envs.in_use():
                    yield factory
            except Fault as failure:
                failure.episode = failure.episode and replace(failure.episode, in_evaluation=True)
                raise

    def _as_in_the_probe(self, factory: EnvFactory) -> VectorEnv:
        def report(finding: Finding) -> None:
            if finding.level == "error":
                raise Fault(finding)

        plan = self.plan
        seeds = (plan.env.probe_seed, Stream.PROBE, 0)
        options = VectorOptions(1, may_skip=plan.settings.resources.skip_episodes)
        vector = create_vector_env(factory, planned_spaces(plan, factory), seeds, report, options)
        vector.set_attributes(plan.settings.attributes_at(0))
        return vector

    def close(self) -> None:
        self.envs.close_in_time(self.step_timeout)
