"""Episodes' returns, lengths and env metrics, as the tags that are logged. No torch."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from runner.core.facts import name_of
from runner.core.moments import Moments
from runner.core.plan import Plan
from runner.core.settings import AUTO, MetricRule
from runner.core.state import EpisodeStatsState
from runner.core.totals import (
    LENGTH,
    RETURN,
    TOTAL_RETURN,
    AgentResult,
    EpisodeRecord,
    EpisodeReturns,
    Totals,
)
from runner.environments.vector.base import VectorEnv
from runner.environments.vector.timestep import TimeStep
from runner.rollout.decisions import DecisionTable
from runner.rollout.matchmaking.base import Assigner
from runner.rollout.outcomes import Outcomes

# The other rules add up their values: `sum`, and `mean`, which divides when the episode ends.
REDUCERS: dict[str, Any] = {"last": lambda old, new: new, "min": np.minimum, "max": np.maximum}


def episode_tags(plan: Plan) -> Iterator[str]:
    """What EpisodeStats logs, as far as the probe has seen the env's metrics."""
    yield from (RETURN, TOTAL_RETURN, LENGTH, *map(return_tag, plan.labels))
    for name in plan.env.metrics:
        yield _metric_tag(name)
        by_agent = plan.settings.metrics.get(name, MetricRule()).by == "agent"
        yield from (
            _metric_tag(name, who) for who in (plan.env.agents if by_agent else plan.labels)
        )


def return_tag(label: str) -> str:
    return f"return/{label}"


def _metric_tag(*name_and_label: str) -> str:
    return "/".join(["env", *name_and_label])


class EpisodeStats:
    """Follows each copy's open episode, and adds the finished ones to totals.

    Metrics are held as [copies, metrics, labels + 1]; the last place is for all agents together.
    """

    def __init__(self, plan: Plan, vector: VectorEnv, decisions: DecisionTable) -> None:
        self.vector, self.decisions = vector, decisions
        self.policies, self.labels = plan.policies, plan.labels
        # The extra entry serves index -1: an agent with no policy yet.
        positions = [self.labels.index(policy.label) for policy in plan.policies]
        self.label_of = np.array([*positions, len(self.labels)])
        self.judged = plan.settings.judged_tags
        self.rules: list[MetricRule] = []  # of each metric that there is room for
        self.reducers: dict[int, Any] = {}  # by column
        self.scenarios: dict[int, int] = {}  # by copy, the one that its open episode plays
        self.steps = np.zeros(vector.count, int)
        self.assisted = np.zeros(vector.count, bool)  # whether a teacher may have played in it
        self.values = np.zeros((vector.count, 0, len(self.labels) + 1))
        self.reports = np.zeros_like(self.values)  # how many steps have given a value
        self.outcomes = Outcomes(plan.env, self.values.shape)
        self.totals = Totals()
        self.records: list[EpisodeRecord] = []

    def count(self, timestep: TimeStep, gone: Collection[int]) -> None:
        """`gone` are the seats whose agents had ended before that step."""
        self.steps[timestep.stepped] += 1
        if not len(timestep.metrics):
            return
        table = self._with_agents_apart(timestep.metrics)
        self._make_room()
        copy, seat, metric = table[:, :3].T.astype(int)
        label = self.label_of[np.where(seat >= 0, self.decisions.policy[seat], -1)]
        if self.outcomes.columns.any():
            self.outcomes.count(timestep, table, label, gone)
        index = np.ravel_multi_index((copy, metric, label), self.values.shape)
        sums, counts = _sums_and_counts(index, table[:, 3], self.values.shape)
        sums[..., -1], counts[..., -1] = sums.sum(-1), counts.sum(-1)
        mean, reported = sums / np.maximum(counts, 1), counts > 0
        for i, reducer in self.reducers.items():
            old, new = self.values[:, i], mean[:, i]
            reduced = np.where(self.reports[:, i] > 0, reducer(old, new), new)
            self.values[:, i], mean[:, i] = np.where(reported[:, i], reduced, old), 0
        self.values += mean
        self.reports += reported

    def running(self, metric: str) -> tuple[str, np.ndarray, np.ndarray] | None:
        """A metric's reduction, and in each open episode its value and how many steps gave one.

        A mean is still a sum. `metric` may end in a policy's label. None if it has not turned up.
        """
        names = self.vector.metrics.names[: self.values.shape[1]]
        whole, _, label = metric.rpartition("/")
        if metric in names:
            column, place = names.index(metric), -1
        elif whole in names and label in self.labels:
            column, place = names.index(whole), self.labels.index(label)
        else:
            return None
        where = slice(None), column, place
        if self.outcomes.columns[column]:
            copies, none = np.arange(len(self.steps)), np.full_like(self.values, np.nan)
            outcome = self.outcomes.replace_means(copies, none)[where]
            return "mean", np.nan_to_num(outcome), 1.0 - np.isnan(outcome)  # of one value
        return self.rules[column].reduce, self.values[where], self.reports[where]

    def _with_agents_apart(self, table: np.ndarray) -> np.ndarray:
        """A timestep's metrics. Those that go by agent are repeated, in a column for each agent."""
        metrics, ids = self.vector.metrics, self.vector.seats.ids
        if not metrics.by_agent:
            return table
        apart = table[np.isin(table[:, 2], metrics.by_agent) & (table[:, 1] >= 0)]
        pairs, pair_of_row = np.unique(apart[:, 1:3].astype(int), axis=0, return_inverse=True)
        columns = [metrics.column_of_agent(column, ids[seat]) for seat, column in pairs.tolist()]
        apart[:, 2] = np.array(columns, float)[pair_of_row.ravel()]  # None becomes NaN
        return np.concatenate([table, apart[~np.isnan(apart[:, 2])]])

    def _make_room(self) -> None:
        metrics = self.vector.metrics
        if more := len(metrics.names) - self.values.shape[1]:
            names = metrics.names[-more:]
            self.rules += map(metrics.rule, names)
            self.outcomes.add_columns(names, list(filter(metrics.has_rule, names)))
            reductions = enumerate(rule.reduce for rule in self.rules)
            self.reducers = {i: REDUCERS[each] for i, each in reductions if each in REDUCERS}
            padding = (0, 0), (0, more), (0, 0)
            self.values, self.reports = np.pad(self.values, padding), np.pad(self.reports, padding)

    def finish(
        self,
        copies: np.ndarray,
        numbers: np.ndarray,
        cut: np.ndarray,
        assigner: Assigner,
        keep_records: bool,
    ) -> None:
        """Adds those copies' episodes to the totals.

        `numbers` are those of all copies' open episodes. `cut` are the copies that our limit ended.
        """
        if not len(copies):
            return
        returns, totals = self._returns(copies), self.totals
        by_tag = {return_tag(label): values for label, values in returns.by_label().items()}
        by_tag |= {RETURN: returns.of_all(), **assigner.scores(returns), **self._metrics(copies)}
        by_tag |= {TOTAL_RETURN: returns.total(), LENGTH: self.steps[copies].astype(float)}
        table = np.array(list(by_tag.values()))  # [tags, episodes]; NaN where there is no value
        known = ~np.isnan(table)
        sums, counts = np.where(known, table, 0).sum(1).tolist(), known.sum(1).tolist()
        for tag, total, count in zip(by_tag, sums, counts, strict=True):
            if count:
                totals.add(tag, total, count)
        for tag in self.judged.intersection(by_tag):
            if len(values := by_tag[tag][~np.isnan(by_tag[tag])]):
                totals.add_moments(tag, Moments.of(values[:, None]))
        totals.episodes += len(copies)
        totals.cut += int(np.isin(cut, copies).sum()) if len(cut) else 0
        totals.longest = max(totals.longest, int(self.steps[copies].max()))
        if keep_records:
            for copy, figures in zip(copies, table.T.tolist(), strict=True):
                metrics = {t: x for t, x in zip(by_tag, figures, strict=True) if not math.isnan(x)}
                self.records.append(
                    self._record(copy, int(numbers[copy]), bool(copy in cut), metrics)
                )

    def clear(self, copies: np.ndarray) -> None:
        self.steps[copies] = self.values[copies] = self.reports[copies] = 0
        self.assisted[copies] = False
        self.outcomes.clear(copies)

    def _returns(self, copies: np.ndarray) -> EpisodeReturns:
        decisions, seats = self.decisions, self.vector.seats.of(copies)
        seats, shape = seats[decisions.present[seats]], (len(copies), len(self.labels) + 1)
        episode = np.searchsorted(copies, self.vector.seats.copy[seats])
        index = episode * shape[1] + self.label_of[decisions.policy[seats]]
        return EpisodeReturns(self.labels, *_sums_and_counts(index, decisions.earned[seats], shape))

    def _metrics(self, copies: np.ndarray) -> dict[str, np.ndarray]:
        names = self.vector.metrics.names[: self.values.shape[1]]
        if not names:
            return {}
        reports = self.reports[copies]
        averaged = np.array([[rule.reduce in (AUTO, "mean")] for rule in self.rules])
        values = np.where(reports > 0, self.values[copies], np.nan)
        values /= np.where(averaged, np.maximum(reports, 1), 1)
        if self.outcomes.columns.any():
            values = self.outcomes.replace_means(copies, values)
        by_label, overall = values[..., :-1], values[..., -1:]
        differs = np.asarray((abs(by_label - overall) > 1e-9 * abs(overall)).any((0, 2)))
        by_tag, reported = {}, reports.any(0)
        for i, name in enumerate(names):
            by_tag[tag := _metric_tag(name)] = values[:, i, -1]
            if self.rules[i].by == "agent":
                continue
            if differs[i]:
                self.totals.differing.add(tag)
            for label in np.flatnonzero(reported[i, :-1]) if len(self.labels) > 1 else ():
                by_tag[detail := _metric_tag(name, self.labels[label])] = values[:, i, label]
                self.totals.detail[detail] = tag
        return by_tag

    def _record(
        self, copy: int, number: int, cut: bool, metrics: dict[str, float]
    ) -> EpisodeRecord:
        decisions, seats, agents = self.decisions, self.vector.seats.of(np.array([copy])), {}
        for seat in seats[decisions.present[seats]]:
            policy = self.policies[decisions.policy[seat]]
            result = AgentResult(policy.id, policy.label, float(decisions.earned[seat]))
            agents[name_of(self.vector.seats.ids[seat])] = result
        seed = self.vector.env_copy(copy).seed
        return EpisodeRecord(seed, cut, agents, metrics, self.scenarios.get(copy), number)

    def take(self) -> tuple[Totals, list[EpisodeRecord]]:
        """Of the episodes that have finished since the last call."""
        totals, records, self.totals, self.records = self.totals, self.records, Totals(), []
        totals.oldest = int(self.steps.max())
        return totals, records

    def state(self) -> EpisodeStatsState:
        names = self.vector.metrics.names[: self.values.shape[1]]
        arrays = self.steps, self.values, self.reports, self.assisted
        steps, values, reports, assisted = (array.copy() for array in arrays)
        return EpisodeStatsState(names, steps, values, reports, assisted, self.outcomes.state())

    def load_state(self, state: EpisodeStatsState) -> None:
        columns = [self.vector.metrics.column(name) for name in state.metrics]
        self._make_room()
        self.steps[:], self.assisted[:] = state.steps, state.assisted
        self.values[:, columns], self.reports[:, columns] = state.values, state.reports
        self.outcomes.load_state(state.outcomes, columns)


def _sums_and_counts(
    index: np.ndarray, values: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Of the values that fall on each place of an array, given by its flat index."""
    size = math.prod(shape)
    sums, counts = np.bincount(index, values, size), np.bincount(index, None, size)
    return sums.reshape(shape), counts.reshape(shape)
