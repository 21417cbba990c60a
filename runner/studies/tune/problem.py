"""What a `tune` command asks: the fixed overrides, the space, and the budget."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

from runner.algorithms.choosing import algorithm_of
from runner.config.compose import SWEEP, Composer, Composition
from runner.config.objects import Objects
from runner.config.overrides import split_own
from runner.config.ranges import Choices, split_ranges
from runner.core.findings import Fault, fault
from runner.core.plan import Plan
from runner.core.schema import defaults, typed_section
from runner.core.settings import Count, Positive, key_of
from runner.core.values import within
from runner.process.console import Console
from runner.resolver.checks import Checks
from runner.resolver.resolve import read_settings, resolve
from runner.studies.report.groups import flatten
from runner.studies.tune.search import ALTERNATIVES, Point, Space
from runner.usercode.inputs import Hashes, hashes_in_use
from runner.usercode.project import Project

SEEDS, SEEDS_WITHOUT_TRAINING = 5, 10
NOT_SEARCHED = ("seed", "name", "objective", "experiment", "hydra")


@dataclass(frozen=True)
class TuneSettings:
    """The `tune.` keys, which docs/sweeps.md describes. They belong to no run's config."""

    trials: Count = 24
    seconds: Positive | None = None
    finalists: Count = 3
    seeds: Annotated[int, within(3)] | None = None
    direction: Literal["maximize", "minimize"] = "maximize"
    jobs: Count | None = None


@dataclass(frozen=True)
class Checked:
    """What the check of a problem has found."""

    has_defaults: bool  # a script may lack them
    inputs: Hashes  # of the user's files, by their names in the project
    plans: list[Plan]


@dataclass(frozen=True)
class Problem:
    """A command's overrides, sorted out."""

    settings: TuneSettings
    base: Composition  # of the fixed overrides
    space: Space
    project: Project
    checks: Checks = field(default_factory=Checks)

    @classmethod
    def of(
        cls, composer: Composer, overrides: Sequence[str], objects: Objects, project: Project | None
    ) -> Problem:
        section, others = split_own("tune", overrides)
        settings = typed_section(TuneSettings, section, "tune")
        fixed, ranges = split_ranges(composer, [o for o in others if o != SWEEP])
        for key in (key_of(each.key) for each in ranges):
            if key.partition(".")[0] in NOT_SEARCHED:
                help = (
                    "tune.seeds sets the number of seeds" if key == "seed" else "give it one value"
                )
                raise fault("bad-override", f"{key} is no setting to search", help=help)
        base = composer.command(fixed, objects)
        if base.is_sweep:
            message = "the config is a sweep (hydra.mode is MULTIRUN), and tune needs one run's"
            raise fault("bad-value", message, help="add hydra.mode=RUN")
        space = Space(ranges) if ranges else _around_defaults(base)
        return cls(settings, base, space, project or base.project())

    @property
    def seeds(self) -> int:
        """For each finalist. A run that does not train costs little, so it gets more."""
        trains = self.base.config()["train"]["total_steps"] != 0
        return self.settings.seeds or (SEEDS if trains else SEEDS_WITHOUT_TRAINING)

    @property
    def sign(self) -> int:
        """What makes the objective a score, of which more is better."""
        return 1 if self.settings.direction == "maximize" else -1

    def compose(self, point: Point, *more: str) -> Composition:
        return self.base.with_overrides(*as_overrides(point), *more)

    def check(self, console: Console) -> Checked:
        """Refuses what is mistyped."""
        points = list(self.space.extremes())
        for point in points:
            read_settings(self.compose(point).config())
        if self.space.around_defaults:
            return self._resolve({}, console)
        other = self._resolve_any(points, console)
        try:
            defaults = self._resolve({}, console)
        except Fault as refusal:
            console.say(f"there are no defaults to compare with: {refusal.findings[0].message}")
            return other
        return Checked(True, other.inputs | defaults.inputs, other.plans + defaults.plans)

    def _resolve_any(self, points: list[Point], console: Console) -> Checked:
        """An env may refuse some values of the range, and then those trials fail."""
        refusals = []
        for point in points:
            try:
                return self._resolve(point, console)
            except Fault as refusal:
                refusals.append(refusal)
        raise refusals[0]

    def _resolve(self, point: Point, console: Console) -> Checked:
        with self.project.active(self.compose(point).config()) as config, console.checking():
            plan = resolve(read_settings(config), console.report, checks=self.checks)
            inputs = hashes_in_use(plan)
        _require_objective(plan)
        console.report_all(finding for finding in plan.findings if finding.level == "warning")
        if self.space.around_defaults and not any(p.settings.learns for p in plan.policies):
            help = 'give a range, as in "policy.script_args.level=range(10,50)"'
            raise fault("missing-value", "no policy learns, so there is nothing to tune", help=help)
        by_name = {self.project.name_of(file): digest for file, digest in inputs.items()}
        return Checked(not point, by_name, [plan])


def _require_objective(plan: Plan) -> None:
    """A single run only warns of an env's metric that the probe has not seen."""
    objective = plan.settings.objective
    is_declared = any(f"env/{name}/" in f"{objective}/" for name in plan.settings.metrics)
    for finding in () if is_declared else plan.findings:
        if finding.code == "unknown-tag" and finding.message.startswith("objective"):
            note = "if the env reports it only in good play, declare it under `metrics`"
            raise Fault(replace(finding, level="error", note=note))


def as_overrides(point: Point) -> list[str]:
    return [f"{key}={value}" for key, value in point.items()]


def _around_defaults(base: Composition) -> Space:
    """The learner's settings and the general ones, but for those that the user has set."""
    config, usual = base.config(), defaults()
    with base.project().active(config) as located:
        algorithm, _ = algorithm_of(read_settings(located).policy.algorithm)
    usual["policy"] |= defaults(algorithm.Settings)
    own = {f"policy.{k}": tuple(map(str, values)) for k, values in algorithm.alternatives.items()}
    alternatives, ours = own | ALTERNATIVES, flatten(usual)
    now, typed = ours | flatten(config), set(map(key_of, base.given))
    keys = [key for key in alternatives if key not in typed and now[key] == ours[key]]
    if config["policy"].get("load") or config["model"].get("_target_"):
        keys = [key for key in keys if key != "model.hidden"]  # the network is given
    if not keys:
        help = 'give a range, as in "policy.lr=tag(log,interval(1e-4,1e-2))"'
        raise fault("missing-value", "every setting that tune would search is set", help=help)
    return Space([Choices(key, (ours[key], *alternatives[key])) for key in keys], True)
