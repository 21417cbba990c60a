"""Holds the last finished iteration in memory, and writes it as a checkpoint when asked."""

from __future__ import annotations

import copy
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from runner.algorithms.update import Updater
from runner.data.moments import Moments
from runner.data.plan import LEARNER, PAST, Plan
from runner.data.progress import Progress
from runner.data.seeds import derive
from runner.matchmaking.mappings import past_id
from runner.policies.policy_set import PolicySet
from runner.store import checkpoints
from runner.store.folder import RunFolder
from runner.store.format import circumstances
from runner.training.logs import Logs


def first_weights(plan: Plan, team: PolicySet) -> None:
    """Fresh ones with the probe's statistics, or those that each policy's source holds."""
    files: dict[Any, dict[str, Any]] = {}
    facts, codecs = plan.env, team.codecs
    for stack in team.stacks:
        stack.initialise()
        for member, policy in enumerate(stack.members):
            seen = [facts.warm_up[name] for name in policy.agents if name in facts.warm_up]
            kind = codecs.layout_of[
                policy.role
            ]  # for a policy whose agents never showed, their like
            seen = seen or [
                m
                for name, m in facts.warm_up.items()
                if codecs.layout_of[facts.agents[name]] == kind
            ]
            if seen:
                stack.observations.replace(member, sum(seen[1:], seen[0]))
            if (
                stack.sizes.state
                and (states := facts.state_warm_up)
                and len(states.mean) == stack.sizes.state
            ):
                stack.states.replace(member, Moments(states.count, states.mean, states.squares))
            if source := policy.source:
                if source.checkpoint not in files:
                    files[source.checkpoint] = checkpoints.load(source.checkpoint)["policies"]
                stack.load(member, files[source.checkpoint][source.policy])
    for policy in plan.policies:
        if policy.label == PAST and not policy.source:
            _copy_learner(team, policy.id)


def add_version(plan: Plan, team: PolicySet, progress: Progress) -> None:
    """Reservoir sampling spreads the pool over the whole run, so that self-play cannot cycle."""
    made, room = progress.versions, plan.settings.mapping.versions
    slot = made if made < room else derive(plan.settings.seed, "pool", made) % (made + 1)
    if slot < room:
        _copy_learner(team, past_id(slot))
    progress.versions += 1


def _copy_learner(team: PolicySet, policy_id: str) -> None:
    if team.stack_of[team.index[LEARNER]] >= 0:
        (source, own), (target, member) = team.place(LEARNER), team.place(policy_id)
        target.load(member, source.unstack(source.snapshot(critic=False), own))


@dataclass(frozen=True)
class Snapshot:
    progress: Progress
    stacks: list[dict[str, Any]]
    adam: dict[int, dict[str, Any]]  # by the stack's id
    collectors: list[Any]
    logs: dict[str, int]


class Checkpointer:
    def __init__(
        self, plan: Plan, folder: RunFolder, team: PolicySet, updater: Updater, logs: Logs
    ) -> None:
        self.settings, self.circumstances = plan.settings, circumstances(plan)
        self.folder, self.team, self.updater, self.logs = folder, team, updater, logs
        self.latest: Snapshot | None = None
        self.unsaved: dict[str, Snapshot] = {}

    def begin(self, progress: Progress, collectors: list[Any]) -> None:
        self.latest = self._snapshot(progress, collectors)
        if not progress.iteration:  # so that even a fault in the first update leaves weights
            self.unsaved = {"last": self.latest}

    def keep(self, progress: Progress, tags: dict[str, float], collectors: list[Any]) -> None:
        rule = self.settings.checkpoint.best or ""
        record = progress.beats_best(rule, tags)
        kept = {"last": (snapshot := self._snapshot(progress, collectors))}
        if record:
            # Training's scores were earned before the update, which may have ruined the weights.
            evaluated = rule.removeprefix("-").startswith("eval/")
            kept["best"] = snapshot if evaluated else self.latest or snapshot
        # One statement, so that an interrupt cannot leave half of it.
        self.unsaved, self.latest = self.unsaved | kept, snapshot

    def _snapshot(self, progress: Progress, collectors: list[Any]) -> Snapshot:
        return Snapshot(
            Progress(**{name: copy.copy(field) for name, field in vars(progress).items()}),
            [stack.snapshot() for stack in self.team.stacks],
            {
                id(x.stack): {part: adam.snapshot() for part, adam in x.adam.items()}
                for x in self.updater.learners
            },
            collectors,
            self.logs.sizes(),
        )

    def save(self) -> None:
        """The best comes first: the other records its score, and a resume would not redo it."""
        folder = self.folder
        self.logs.sync()  # a checkpoint must not tell of lines that a power cut could lose
        if "best" in self.unsaved:
            checkpoints.save(folder.best_checkpoint, self._contents(self.unsaved["best"]))
        if last := self.unsaved.get("last"):
            checkpoints.save(own := folder.checkpoint_at(last.progress.steps), self._contents(last))
            earlier = [file for file in folder.checkpoints() if file.name <= own.name]
            for file in earlier[: -self.settings.checkpoint.keep]:
                with suppress(OSError):  # on Windows, a reader may hold it open
                    file.unlink()
        self.unsaved = {}

    def _contents(self, snapshot: Snapshot) -> dict[str, Any]:
        policies = {}
        for stack, state in zip(self.team.stacks, snapshot.stacks, strict=True):
            for member, policy in enumerate(stack.members):
                own = policies[policy.id] = stack.unstack(state, member)
                if adam := snapshot.adam.get(id(stack)):
                    own["adam"] = {
                        part: {k: v[member] for k, v in one.items()} for part, one in adam.items()
                    }
        return {
            "progress": vars(snapshot.progress),
            "policies": policies,
            "collectors": snapshot.collectors,
            "logs": snapshot.logs,
            "circumstances": self.circumstances,
        }

    def restore_optimisers(self, policies: dict[str, Any]) -> None:
        for learner in self.updater.learners:
            for member, policy in enumerate(learner.stack.members):
                for part, adam in learner.adam.items():
                    adam.restore(policies[policy.id]["adam"][part], member)
