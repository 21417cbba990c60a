"""The matrix: every pairing of the entrants, played on the same episodes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from runner.core.findings import Finding, fault
from runner.core.plan import Plan, PolicyPlan
from runner.core.progress import Progress
from runner.core.settings import Config
from runner.core.state import ActorState
from runner.core.totals import EVALUATION_PREFIX, TOTAL_RETURN
from runner.process.console import Console
from runner.process.interrupts import Interrupts
from runner.rollout.episode_stats import return_tag
from runner.rollout.matchmaking.pairing import FIRST, SECOND, Pairing, Side, Team
from runner.rollout.workers.janitor import janitor
from runner.rollout.workers.pool import Pool
from runner.studies.crossplay.entrants import Entrant
from runner.studies.report.statistics import ENOUGH_SEEDS, Estimate, estimate
from runner.studies.sweeps.side_by_side import Job, results_side_by_side
from runner.training.evaluation.evaluator import Evaluator
from runner.training.evaluation.result import EvalResult
from runner.usercode.project import Project

ABSENT = Estimate(math.nan, math.nan, math.nan)


@dataclass(frozen=True)
class Cell:
    """What came of one pairing."""

    metrics: dict[str, Estimate]  # by tag, without `eval/`
    # [episodes, 3]: the two sides' means and all agents' sum, where both sides took part.
    returns: np.ndarray
    paid_as_first: set[str]  # the agents whose return was that of the first side in every episode
    findings: list[Finding]

    @classmethod
    def of(cls, result: EvalResult) -> Cell:
        intervals = result.intervals()
        metrics = {
            tag.removeprefix(EVALUATION_PREFIX): Estimate(mean, *intervals.get(tag, ABSENT[1:]))
            for tag, mean in result.tags().items()
        }
        tags = [return_tag(FIRST), return_tag(SECOND), TOTAL_RETURN]
        returns = np.array([[e.metrics.get(tag, np.nan) for tag in tags] for e in result.episodes])
        returns = returns.reshape(-1, len(tags))
        paid_alike = [
            {name for name, agent in episode.agents.items() if agent.episode_return == first}
            for episode, first in zip(result.episodes, returns[:, 0], strict=True)
        ]
        always = set.intersection(*paid_alike) if paid_alike else set()
        return cls(metrics, returns[~np.isnan(returns).any(1)], always, result.findings)


@dataclass(frozen=True)
class Matrix:
    """A row for each entrant as the first side, and a column for each as the second."""

    names: list[str]
    cells: list[list[Cell]]

    def of(self, tag: str) -> np.ndarray:
        """[first, second, 3]: the mean, and the two ends of its interval."""
        return np.array([[cell.metrics.get(tag, ABSENT) for cell in row] for row in self.cells])

    @property
    def returns(self) -> np.ndarray:
        """[episodes of all cells, 3]."""
        return np.concatenate([cell.returns for row in self.cells for cell in row])


@dataclass(frozen=True)
class Row:
    """All that a job needs to play one row. It has the weights, so it reads no checkpoint."""

    plan: Plan  # with the first side's policies, and those of every second side
    pairings: list[tuple[Pairing, dict[str, ActorState]]]
    progress: Progress  # of the run whose env it is
    code: list[tuple[Project, Config]]  # of each entrant; the env's comes first


def with_strangers(returns: np.ndarray) -> tuple[float, float, Estimate]:
    """A team's mean return with its own partners and with strangers, and what it loses by them.

    `returns` is [first, second]. The loss's interval is over entrants, and needs three.
    """
    own, strangers = _means(returns)
    loss, count = own - strangers, len(returns)
    if count < ENOUGH_SEEDS:
        return own, strangers, Estimate(loss, math.nan, math.nan)
    # The jackknife, since cells that share an entrant are not independent.
    without = (np.delete(np.delete(returns, n, 0), n, 1) for n in range(count))
    samples = [count * loss - (count - 1) * np.subtract(*_means(each)) for each in without]
    return own, strangers, estimate(samples)


def _means(returns: np.ndarray) -> tuple[float, float]:
    diagonal = np.eye(len(returns), dtype=bool)
    return float(returns[diagonal].mean()), float(returns[~diagonal].mean())


def play(entrants: Sequence[Entrant], agents: Team, jobs: int, console: Console) -> Matrix:
    """`agents` are those of the first side."""
    opened = entrants[0].chosen.opened
    rows = {
        number: Job(
            partial(_play, _row(first, entrants, agents)), opened.project, opened.config, first.name
        )
        for number, first in enumerate(entrants)
    }
    played: dict[int, list[Cell]] = {}
    with console.patience("playing"):
        for number, cells in results_side_by_side(rows, jobs, console):
            played[number] = cells
            console.report_all(finding for cell in cells for finding in cell.findings)
    if failed := len(rows) - len(played):
        message = f"the pairings of {failed} of {len(rows)} entrants could not all be played"
        raise fault("jobs-failed", message, help="their faults are above")
    return Matrix([entrant.name for entrant in entrants], [played[number] for number in rows])


def _row(first: Entrant, entrants: Sequence[Entrant], agents: Team) -> Row:
    reference, ours = entrants[0], _side(first, FIRST)
    policies, pairings = list(_policies(first, FIRST)), []
    for second in entrants:
        policies += _policies(second, SECOND)
        pairing = Pairing(agents, ours, _side(second, SECOND))
        pairings.append((pairing, _actors(first, FIRST) | _actors(second, SECOND)))
    code = [(each.chosen.opened.project, each.chosen.opened.config) for each in entrants]
    plan = replace(reference.plan, policies=tuple(policies))
    return Row(plan, pairings, replace(reference.progress, differing=[]), code)


def _side(entrant: Entrant, label: str) -> Side:
    prefix = f"{label}: {entrant.name}: "
    return Side(prefix, entrant.assigner, entrant.plan.settings.eval.greedy)


def _policies(entrant: Entrant, label: str) -> Iterator[PolicyPlan]:
    for policy in entrant.plan.policies:
        yield replace(policy, id=_side(entrant, label).prefix + policy.id, label=label)


def _actors(entrant: Entrant, label: str) -> dict[str, ActorState]:
    prefix = _side(entrant, label).prefix
    return {prefix + policy_id: actor for policy_id, actor in entrant.actors.items()}


def _play(row: Row) -> list[Cell]:
    (project, config), *others = row.code
    with project.active(config), Interrupts():
        for other_project, other_config in others:
            other_project.reach(other_config)
        with janitor(row.plan), closing(Pool(row.plan, Console().report)) as pool:
            pool.end_training()
            return [
                Cell.of(Evaluator(row.plan, pool, actors, pairing, row.progress).evaluate())
                for pairing, actors in row.pairings
            ]
