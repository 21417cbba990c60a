"""Episodes' returns, lengths and env metrics, as the tags that are logged."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from runner.collection.decisions import DecisionTable
from runner.data.batch import Totals
from runner.data.plan import LEARNER, PolicyPlan, name_of
from runner.vector.base import Tick, VectorEnv

REDUCERS: dict[str, Any] = {"last": lambda old, new: new, "min": np.minimum, "max": np.maximum}


class EpisodeStats:
    """Metrics are held as [copies, metrics, labels + 1]; the last place is for all agents."""

    def __init__(
        self,
        vector: VectorEnv,
        decisions: DecisionTable,
        policies: Sequence[PolicyPlan],
        versus: bool,
    ):
        self.vector, self.decisions, self.versus = vector, decisions, versus
        self.labels = list(dict.fromkeys(policy.label for policy in policies))
        # The extra entry serves index -1: an agent with no policy yet.
        self.label_of = np.array(
            [*(self.labels.index(p.label) for p in policies), len(self.labels)]
        )
        self.reduce = [rule.reduce for rule in vector.metrics.rules.values()]
        self.steps = np.zeros(vector.count, int)
        self.value = np.zeros((vector.count, 0, len(self.labels) + 1))
        self.reports = np.zeros_like(self.value)
        self.totals = Totals()
        self.records: list[dict[str, Any]] | None = None  # set to a list to keep each episode

    def count(self, tick: Tick) -> None:
        self.steps[tick.stepped] += 1
        if not len(tick.metrics):
            return
        self._make_room()
        table = (
            tick.metrics
            if np.isfinite(tick.metrics[:, 3]).all()
            else tick.metrics[np.isfinite(tick.metrics[:, 3])]
        )
        copy, seat, column = table[:, :3].T.astype(int)
        label = self.label_of[np.where(seat >= 0, self.decisions.policy[seat], -1)]
        index = np.ravel_multi_index((copy, column, label), self.value.shape)
        sums, counts = (
            np.bincount(index, w, self.value.size).reshape(self.value.shape)
            for w in (table[:, 3], None)
        )
        sums[..., -1], counts[..., -1] = sums.sum(-1), counts.sum(-1)
        mean, reported = sums / np.maximum(counts, 1), counts > 0
        for i, name in enumerate(self.reduce):
            if name in REDUCERS:
                old = self.value[:, i]
                new = np.where(self.reports[:, i] > 0, REDUCERS[name](old, mean[:, i]), mean[:, i])
                self.value[:, i], mean[:, i] = np.where(reported[:, i], new, old), 0
        self.value += mean
        self.reports += reported

    def _make_room(self) -> None:
        if more := len(self.vector.metrics.names) - self.value.shape[1]:
            self.value, self.reports = (
                np.pad(a, ((0, 0), (0, more), (0, 0))) for a in (self.value, self.reports)
            )

    def finish(self, copies: np.ndarray, cut: np.ndarray) -> None:
        """Add those copies' episodes to the totals. `clear` must follow."""
        if not len(copies):
            return
        totals, columns = self.totals, self._returns(copies) | self._metrics(copies)
        columns["episode/length"] = self.steps[copies].astype(float)
        table = np.array(list(columns.values()))
        known = ~np.isnan(table)
        for tag, total, count in zip(
            columns, np.where(known, table, 0).sum(1).tolist(), known.sum(1).tolist(), strict=True
        ):
            if count:
                totals.add(tag, total, count)
        totals.episodes += len(copies)
        totals.cut += int(np.isin(cut, copies).sum()) if len(cut) else 0
        totals.longest = max(totals.longest, int(self.steps[copies].max()))
        if self.records is not None:
            for copy, values in zip(copies, table.T.tolist(), strict=True):
                metrics = {tag: v for tag, v in zip(columns, values, strict=True) if v == v}
                self.records.append(self._record(copy, metrics, bool(copy in cut)))

    def clear(self, copies: np.ndarray) -> None:
        self.steps[copies] = self.value[copies] = self.reports[copies] = 0

    def _returns(self, copies: np.ndarray) -> dict[str, np.ndarray]:
        decisions, seats = self.decisions, self.vector.seats.of(copies)
        seats, shape = seats[decisions.present[seats]], (len(copies), len(self.labels) + 1)
        place = np.searchsorted(copies, self.vector.seats.copy[seats])
        index = place * shape[1] + self.label_of[decisions.policy[seats]]
        sums, counts = (
            np.bincount(index, w, shape[0] * shape[1]).reshape(shape)
            for w in (decisions.earned[seats], None)
        )
        with np.errstate(invalid="ignore", divide="ignore"):  # NaN stands for nobody
            columns = dict(
                zip((f"return/{label}" for label in self.labels), (sums / counts).T, strict=False)
            )
            columns["episode/return"] = sums.sum(1) / counts.sum(1)
            if self.versus:
                own = self.labels.index(LEARNER)
                others = (sums.sum(1) - sums[:, own]) / (counts.sum(1) - counts[:, own])
                lead = np.sign(columns[f"return/{LEARNER}"] - others)
                columns |= {
                    "self_play/score": (lead + 1) / 2,
                    "self_play/wins": lead.clip(0, 1),
                    "self_play/losses": (-lead).clip(0, 1),
                }
        return columns

    def _metrics(self, copies: np.ndarray) -> dict[str, np.ndarray]:
        names = self.vector.metrics.names[: self.value.shape[1]]
        if not names:
            return {}
        reports = self.reports[copies]
        averaged = np.array(
            [i >= len(self.reduce) or self.reduce[i] == "mean" for i in range(len(names))]
        )
        values = np.where(reports > 0, self.value[copies], np.nan) / np.where(
            averaged[:, None], np.maximum(reports, 1), 1
        )
        gaps = abs(values[..., :-1] - values[..., -1:]) > 1e-9 * abs(values[..., -1:])
        columns, several = {}, len(self.labels) > 1
        for i, (name, differs, seen) in enumerate(
            zip(names, np.asarray(gaps.any((0, 2))), reports.any(0), strict=True)
        ):
            columns[tag := f"env/{name}"] = values[:, i, -1]
            if differs:
                self.totals.differing.add(tag)
            for place in np.flatnonzero(seen[:-1]) if several else ():
                columns[detail := f"{tag}/{self.labels[place]}"] = values[:, i, place]
                self.totals.detail[detail] = tag
        return columns

    def _record(self, copy: int, metrics: dict[str, float], cut: bool) -> dict[str, Any]:
        decisions, seats = self.decisions, self.vector.seats.of(np.array([copy]))
        labels = [*self.labels, None]
        agents = {
            name_of(self.vector.seats.ids[seat]): {
                "policy": labels[self.label_of[decisions.policy[seat]]],
                "return": float(decisions.earned[seat]),
            }
            for seat in seats[decisions.present[seats]]
        }
        return {
            "seed": self.vector.env_copy(copy).seed,
            "cut": cut,
            "agents": agents,
            "metrics": metrics,
        }

    def take(self) -> Totals:
        totals, self.totals = self.totals, Totals()
        totals.oldest = int(self.steps.max())
        return totals

    def state(self) -> dict[str, Any]:
        names = self.vector.metrics.names[: self.value.shape[1]]
        return {
            "names": names,
            "steps": self.steps.copy(),
            "value": self.value.copy(),
            "reports": self.reports.copy(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        columns = [self.vector.metrics.column(name) for name in state["names"]]
        self._make_room()
        self.steps[:] = state["steps"]
        self.value[:, columns], self.reports[:, columns] = state["value"], state["reports"]
