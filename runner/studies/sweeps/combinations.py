"""The combinations of a sweep, and resolving all of them before the first one trains."""

from __future__ import annotations

from dataclasses import dataclass, replace

from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from runner.config.compose import Composition
from runner.config.loader import combinations_of
from runner.config.ranges import require_small_grid
from runner.core.findings import Fault, Findings
from runner.core.plan import Plan
from runner.core.settings import comparable, key_of
from runner.process.console import Console
from runner.resolver.checks import Checks
from runner.resolver.resolve import read_settings, resolve
from runner.studies.sweeps.manifest import PlannedJob
from runner.studies.sweeps.submitit import is_slurm


@dataclass(frozen=True)
class Combinations:
    """The jobs that are known before a sweep begins.

    Hydra's basic sweeper lists them all. Another draws values as it goes, and then there is one
    here, without the swept keys.
    """

    swept: list[str]  # keys
    jobs: list[Composition]
    complete: bool

    @classmethod
    def of(cls, sweep: Composition) -> Combinations:
        composer, sweeper = sweep.composer, sweep.composed.hydra.sweeper
        complete = sweeper._target_.endswith(".BasicSweeper")
        with composer.explaining(sweep.tidied):
            parameters = OmegaConf.to_container(OmegaConf.create(sweeper.get("params") or {}))
            assert isinstance(parameters, dict)
            lines = [f"{key!s}={value}" for key, value in parameters.items()] + sweep.tidied
            lines = without_hydras(lines)
            parsed = OverridesParser.create(composer.loader).parse_overrides(lines)
            swept = [override.key_or_group for override in parsed if override.is_sweep_override()]
            fixed = [line for line in lines if key_of(line) not in swept]
            require_small_grid(parsed if complete else [])
            each = combinations_of(parsed) if complete else [fixed]
            jobs = []
            for number, overrides in enumerate(map(list, each)):
                composed = composer.loader.load_sweep_config(sweep.composed, list(overrides))
                composed.hydra.job.num = composed.hydra.job.id = number  # for ${hydra:job.num}
                jobs.append(replace(sweep, composed=composed, given=overrides, tidied=overrides))
        return cls(swept, jobs, complete)

    def planned(self, plans: list[Plan]) -> list[PlannedJob]:
        return [
            PlannedJob(
                job.given, job.config(), job.subdir(), job.project().variables, plan.env.source_hash
            )
            for job, plan in zip(self.jobs, plans, strict=False)
        ]

    def resolve(self, console: Console, checks: Checks) -> list[Plan]:
        """A plan for each job, or the faults of all together. Seeds of a setting share one."""
        found, plans = Findings(), list[Plan]()
        seen, resolved = list[object](), dict[int, Plan]()  # by its place in `seen`
        for job in self.jobs:
            config, elsewhere = job.config(), is_slurm(job.composed.hydra)
            try:
                with job.project().active(config) as located, console.checking():
                    settings = read_settings(located)
                    if (unseeded := comparable({**config, "seed": 0})) not in seen:
                        seen.append(unseeded)
                        plan = resolve(settings, console.report, checks=checks, elsewhere=elsewhere)
                        resolved[len(seen) - 1] = plan
                        console.report_all(plan.findings)
                    if (place := seen.index(unseeded)) in resolved:
                        plans.append(resolved[place])
            except Fault as refusal:
                where = self._describe(job)
                for finding in refusal.findings:
                    found.add(finding.with_context(where))
        found.raise_faults()
        return plans

    def _describe(self, job: Composition) -> str:
        varying = [o for o in job.given if any(o not in other.given for other in self.jobs)]
        words = " ".join(override.lstrip("+") for override in varying)
        return words and f"in the combination {words}"


def without_hydras(overrides: list[str]) -> list[str]:
    return [override for override in overrides if not key_of(override).startswith("hydra")]
