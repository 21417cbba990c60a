"""What random play shows of an env's metrics, and of the rules that the config gives them."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from runner.core.findings import Finding, nearest, some
from runner.environments.vector.base import VectorEnv
from runner.environments.vector.timestep import TimeStep
from runner.resolver.probe.unread_keys import WORD, env_source

OUTCOME_LIKE = re.compile("success|won|(^|_)win$|victor|solved|reached|arrived", re.IGNORECASE)
DURATION_LIKE = re.compile(
    r"(^|[_/])(duration|elapsed|hours|minutes|days|dt|delta_t(ime)?|time_(delta|passed))$", re.I
)


class MetricSurvey:
    """A record of how each metric moves within an episode. Its sets hold the metrics' columns."""

    def __init__(self, vector: VectorEnv) -> None:
        self.vector = vector
        self.latest: dict[tuple[int, int, int], float] = {}  # by copy, seat and column
        self.rose, self.fell, self.not_flags = set[int](), set[int](), set[int]()
        self.of_agents = set[int]()  # that came from an agent's own info
        self.per_step = set[int]()  # that were not 0 while the agent, or the episode, went on

    def watch(self, timestep: TimeStep, after_reset: bool) -> None:
        if after_reset:
            self.latest.clear()
        copies, seats, columns = timestep.metrics[:, :3].T.astype(int)
        due = [seat for group in timestep.due for seat in group.seats.tolist()]
        goes_on = np.where(seats < 0, ~np.isin(copies, timestep.finished), np.isin(seats, due))
        self.per_step.update(columns[goes_on & (timestep.metrics[:, 3] != 0)].tolist())
        self.not_flags.update(columns[~np.isin(timestep.metrics[:, 3], (0, 1))].tolist())
        self.of_agents.update(columns[seats >= 0].tolist())
        for copy, seat, column, value in timestep.metrics[:1000].tolist():
            key = int(copy), int(seat), int(column)
            before = self.latest.get(key, value)
            self.latest[key] = value
            if value != before:
                (self.rose if value > before else self.fell).add(int(column))

    def names(self, columns: set[int]) -> tuple[str, ...]:
        return tuple(self.vector.metrics.names[column] for column in sorted(columns))

    def outcomes(self) -> tuple[str, ...]:
        """The flags of success, which may be set before the last step and then stay so."""
        others = self.fell | self.not_flags
        return tuple(
            name
            for column, name in enumerate(self.vector.metrics.names)
            if OUTCOME_LIKE.search(name.rpartition("/")[2]) and column not in others
        )

    def foreseen(self) -> tuple[str, ...]:
        """The metrics that the config counts on, and that only the env's source has shown."""
        factory, seen = self.vector.factory, self.vector.metrics.columns_by_key
        unseen = [name for name in factory.settings.named_metrics if name not in seen]
        if not unseen:
            return ()
        source = env_source(factory.call.target, self.vector.env_copy(0).wrapped.env)
        words = set(re.findall(WORD, source))

        def is_named(metric: str) -> bool:
            """A number may be filled in, as in f"cost_{n}". What follows a key may be an agent."""
            first = re.split(r"[/.]", metric)[0]
            return first not in seen and (first in words or first.rstrip("0123456789") in words)

        return tuple(filter(is_named, unseen))

    def findings(self) -> Iterator[Finding]:
        metrics, foreseen = self.vector.metrics, self.foreseen()
        fed = {column for columns in metrics.columns_by_key.values() for column in columns}
        for column, (name, rule) in enumerate(metrics.rules.items()):
            if not rule.attribute and column not in fed and (rule.info or name) not in foreseen:
                message = f"metrics.{name}: the env puts no number {rule.info or name} into info"
                help = nearest(rule.info or name, metrics.columns_by_key)
                yield Finding("unseen-metric", message, help=help or "put it in step's info")
        for column in fed.intersection(metrics.by_agent) - self.of_agents:
            message = f"metrics.{metrics.names[column]} goes by agent, but is in no agent's info"
            help = "give each agent an info of its own, or drop `by`"
            yield Finding("unseen-metric", message, "warning", help=help)
        uneven = [name for name in self.names(self.rose & self.fell) if DURATION_LIKE.search(name)]
        if uneven and not self.vector.factory.settings.adapter.duration:
            message = f"info's {uneven[0]} looks like the length of a step, and it varies"
            note = "each decision is discounted alike, which favours actions that take long"
            help = f"to discount by the env's own time, add adapter.duration={uneven[0]}"
            yield Finding("uneven-steps", message, "note", note=note, help=help)
        ruled = {*metrics.rules, *(rule.info for rule in metrics.rules.values()), *self.outcomes()}
        rising = self.names((self.rose - self.fell) & self.per_step)
        counters = [name for name in rising if name not in ruled]
        parts, help = [], ""
        if metrics.skipped:
            parts.append(f"not logged, since they are not numbers: {some(metrics.skipped, 8)}")
        if counters:
            parts.append(
                f"logged as a mean over the episode, though they only rise: {some(counters, 8)}"
            )
            name = re.sub(r"\W", "_", counters[0])
            source = "" if name == counters[0] else f' "+metrics.{name}.info={counters[0]}"'
            help = f"for a counter's final value, add +metrics.{name}.reduce=last{source}"
        if parts:
            yield Finding(
                "info-keys", "keys of info that are " + "; ".join(parts), "note", help=help
            )
