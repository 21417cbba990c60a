"""The finalists beside the defaults on fresh seeds, and whether any of them is better."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from runner.core.text_table import table
from runner.store.files import Row
from runner.studies.report import statistics
from runner.studies.report.statistics import Estimate, rounded
from runner.studies.tune.trials import Trial

RISK = 0.05  # of calling any finalist better, or worse, where none is


@dataclass(frozen=True)
class Entry:
    """One finalist, or the defaults."""

    trial: Trial
    in_search: float | None
    values: Sequence[float | None]  # for each fresh seed; None where its run failed
    broken: Sequence[str] = ()  # the constraints that their mean does not keep

    @property
    def is_whole(self) -> bool:
        return None not in self.values


@dataclass(frozen=True)
class Comparison:
    """Differences are paired by seed, and their intervals widened for the number of finalists."""

    entries: Sequence[Entry]
    sign: int  # 1 if more is better

    @property
    def finalists(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.trial.point]

    @property
    def defaults(self) -> Entry | None:
        """If all their seeds finished."""
        return next((e for e in self.entries if not e.trial.point and e.is_whole), None)

    @property
    def confidence(self) -> float:
        return 1 - RISK / max(len(self.finalists), 1)  # by Bonferroni

    def mean(self, entry: Entry) -> Estimate | None:
        """None if a seed failed, since the others would flatter it."""
        values = np.array(entry.values, float)
        return statistics.estimate(values, 1 - RISK) if entry.is_whole else None

    def difference(self, entry: Entry) -> Estimate | None:
        if not (self.defaults and entry.is_whole and entry.trial.point):
            return None
        gaps = np.array(entry.values, float) - np.array(self.defaults.values, float)
        return statistics.estimate(gaps, self.confidence)

    def verdict(self, entry: Entry) -> str:
        if not entry.is_whole:
            return "a seed failed"
        if entry.broken:
            return f"breaks {', '.join(entry.broken)}"
        if not (gap := self.difference(entry)):
            return ""
        higher, lower = ("better", "worse") if self.sign > 0 else ("worse", "better")
        word = statistics.verdict(gap, len(entry.values))
        return {"higher": higher, "lower": lower}.get(word, word)

    @property
    def winner(self) -> Entry | None:
        """The best that keeps the constraints. It must beat the defaults, if those are fit."""
        fit = [entry for entry in self.finalists if entry.is_whole and not entry.broken]
        if len(self.finalists) < len(self.entries) and not (self.defaults and self.defaults.broken):
            fit = [entry for entry in fit if self.verdict(entry) == "better"]
        return max(fit, key=lambda e: self.sign * np.array(e.values, float).mean(), default=None)

    def describe(self) -> str:
        header = ["trial", "in the search", "fresh seeds", "95% interval", "difference"]
        header += [f"{100 * self.confidence:.3g}% interval", "verdict"]
        rows = [
            [
                entry.trial.name,
                "" if entry.in_search is None else f"{entry.in_search:.5g}",
                *rounded(self.mean(entry)),
                *rounded(self.difference(entry), "+"),
                self.verdict(entry),
            ]
            for entry in self.entries
        ]
        changes = [f"{entry.trial.name}: {entry.trial.changes}" for entry in self.finalists]
        return "\n".join([table(header, rows), "", *changes])

    def rows(self) -> Iterator[Row]:
        """Of comparison.csv, header first."""
        yield (
            *("trial", "changes", "in_search", "seeds", "mean", "low", "high", "confidence"),
            *("difference", "difference_low", "difference_high", "verdict"),
        )
        absent = ("", "", "")
        for entry in self.entries:
            seeds = sum(value is not None for value in entry.values)
            in_search = "" if entry.in_search is None else entry.in_search
            yield (
                *(entry.trial.name, entry.trial.changes, in_search, seeds),
                *(*(self.mean(entry) or absent), self.confidence),
                *(*(self.difference(entry) or absent), self.verdict(entry)),
            )
