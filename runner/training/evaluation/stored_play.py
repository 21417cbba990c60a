"""A stored run's policies, made ready to play again with some overrides."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from runner.core.facts import EnvFacts
from runner.core.findings import OVERRULED, fault, some
from runner.core.plan import Plan
from runner.core.progress import Progress
from runner.core.settings import Settings, key_of
from runner.core.state import ActorState
from runner.process.console import Console
from runner.process.interrupts import Interrupts
from runner.resolver.checks import Checks
from runner.resolver.resolve import resolve
from runner.resolver.sources import SavedRun, changed_inputs, changed_models
from runner.rollout.matchmaking.base import Matchmaker
from runner.rollout.matchmaking.registry import chosen_matchmaker
from runner.rollout.workers.janitor import janitor
from runner.rollout.workers.pool import Pool
from runner.training.evaluation.evaluator import Evaluator


class StoredPlay:
    """A checkpoint in the env of its evaluation. `settings` are its run's, with the overrides."""

    matchmaker: Matchmaker  # once it has been restored

    def __init__(
        self,
        saved: SavedRun,
        settings: Settings,
        overrides: Sequence[str],
        checks: Checks,
        console: Console,
    ) -> None:
        if changed := changed_models(saved.settings, settings):
            raise fault("bad-load", f"the stored weights cannot follow a change of {some(changed)}")
        _require_effect(settings, overrides)
        self.saved = replace(saved, settings=_without_given_loads(saved.settings, overrides))
        keys = [key for key in map(key_of, overrides) if key.startswith("env.")]
        self.settings = settings.without_schedules_of([key.removeprefix("env.") for key in keys])
        self.overrides = overrides
        self.checks, self.console = checks, console

    def resolve(self, facts: EnvFacts | None = None) -> Plan:
        """With `facts`, for the env that they describe."""
        saved, console = self.saved, self.console
        with console.checking():
            acting = _for_acting(self.settings.for_evaluation(), saved.settings, self.overrides)
            plan = resolve(acting, console.report, saved=saved, facts=facts, checks=self.checks)
        console.report_all(
            f for f in plan.findings if f.level == "warning" or f.changes or OVERRULED in f.note
        )
        return replace(plan, fixed_hashes=saved.folder.plan().fixed_hashes)

    @contextmanager
    def evaluator(self) -> Iterator[Evaluator]:
        with Interrupts():
            plan = self.resolve()
            with (
                self.console.patience("evaluating"),
                janitor(plan),
                closing(Pool(plan, self.console.report)) as pool,
            ):
                pool.end_training()
                actors, progress = self.restore(plan)
                assigner = self.matchmaker.assigner(evaluating=True)
                yield Evaluator(plan, pool, actors, assigner, progress)

    def restore(self, plan: Plan) -> tuple[dict[str, ActorState], Progress]:
        """The weights of the plan's policies, and how far their run had come."""
        # These import torch, which a command that leaves the play to its jobs does not need.
        from runner.models.starting import start_policies
        from runner.store import checkpoints

        checkpoint = checkpoints.load(self.saved.checkpoint)
        if edited := changed_inputs(self.saved, checkpoint, plan):
            self.console.report(edited)
        self.matchmaker = chosen_matchmaker(plan.settings)(plan.settings, plan.env)
        self.matchmaker.load_state(checkpoint.trainer.matchmaker)
        return start_policies(plan)[0].state(), checkpoint.trainer.progress


def _require_effect(settings: Settings, overrides: Sequence[str]) -> None:
    """Refuses an override of training's task, where evaluation has a value of its own."""
    hidden = [f"env.{name}" for name in settings.eval.env]
    hidden += [] if settings.eval.scenarios is None else ["train.scenarios"]
    for key in map(key_of, overrides):
        if key in hidden:
            own = f"eval.{key.removeprefix('train.')}"
            message = f"{key} has no effect here, since the run's {own} takes its place"
            raise fault("bad-override", message, help=f"set {own} instead")


def _for_acting(settings: Settings, stored: Settings, overrides: Sequence[str]) -> Settings:
    """Only acting happens here: no critic, workers only if asked for, and any machine will do."""
    is_asked = "resources.workers" in map(key_of, overrides)
    workers = settings.resources.workers if is_asked else 0
    resources = replace(settings.resources, workers=workers, ray=False, address=None)
    if resources.device == stored.resources.device:
        resources = replace(resources, device="cpu")
    frozen = settings.with_policies(lambda key, policy: replace(policy, train=False))
    return replace(frozen, resources=resources)


def _without_given_loads(stored: Settings, overrides: Sequence[str]) -> Settings:
    """An override that names the run's own starting point means those weights, not the run's."""
    keys = set(map(key_of, overrides))

    def given(key: str, load: str | None) -> bool:
        return f"{key}.load" in keys or ("policy.load" in keys and load == stored.policy.load)

    return stored.with_policies(
        lambda key, policy: replace(policy, load=None) if given(key, policy.load) else policy
    )
