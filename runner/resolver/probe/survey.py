"""The survey: what the probe learns from watching random play, and what looks unintended in it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from runner.adapters.layers import by_user, layers
from runner.data.findings import Finding, nearest, some
from runner.data.moments import Moments
from runner.data.outliers import add_without_outliers
from runner.data.plan import name_of
from runner.data.space import KeyPath
from runner.resolver.probe.lists import ListSurvey
from runner.resolver.probe.lookalikes import Lookalikes
from runner.spaces.values import is_numeric, numbers
from runner.vector.base import VectorEnv
from runner.vector.tick import ObsGroup, Tick

MASK_LIKE = re.compile("mask|legal|valid|avail|allowed", re.IGNORECASE)
MOVES_LIKE = re.compile(
    r"(get_)?(((valid|legal)_)?actions?_masks?|(valid|legal|avail|allowed)\w*_(actions|moves))"
)
MOST_KEPT = 2**22  # numbers of raw observations, before they are folded into moments
BYTE_ROWS = 4  # images of one tick whose values are counted
LEAST_IMAGE_SPAN = 64


class Survey:
    """A record of random play: counts, the observations' statistics, masks and metrics."""

    def __init__(self, vector: VectorEnv) -> None:
        self.vector = vector
        self.steps = self.decisions = self.episodes = 0
        self.rows: defaultdict[str, list[np.ndarray]] = defaultdict(list)  # by agent
        self.unfolded = 0  # how many numbers `rows` holds
        self.moments: dict[str, Moments] = {}
        self.states: Moments | None = None
        self.with_mask, self.without_mask = set[str](), set[str]()
        self.candidates: dict[str, set[str]] = {}  # keys that may be masks, and in which forms
        self.initial_agents = set[str]()  # the ids that were known after the first reset
        self.latest: dict[tuple[int, int, int], float] = {}  # by copy, seat and metric column
        self.rose, self.fell = set[int](), set[int]()  # metric columns, within an episode
        self.of_agents = set[int]()  # metric columns that came from an agent's own info
        self.ages, self.lengths = np.zeros(vector.count, int), set[int]()  # open, and finished
        *wrappers, inner = layers(vector.env_copy(0).wrapped.env)
        is_wrapped_zoo = wrappers and vector.agent_spaces.api in ("parallel", "aec")
        self.inner = inner if is_wrapped_zoo and hasattr(inner, "possible_agents") else None
        self.steps_past_end = 0  # on which a wrapper went on, though that env had no agents left
        self.may_share = vector.factory.settings.mapping.kind != "independent"  # a policy
        self.lookalikes, self.lists = Lookalikes(vector), ListSurvey(vector)
        self.actions: dict[int, np.ndarray] = {}  # what each seat plays next
        self.byte_counts: dict[tuple[int, KeyPath], np.ndarray] = {}  # by layout and image

    def watch(self, tick: Tick, after_reset: bool) -> None:
        """Record one tick."""
        if self.may_share:
            self.lookalikes.watch(tick, self.actions)
        self.episodes += len(tick.finished)
        if after_reset:
            self.latest.clear()
            self.ages[tick.stepped] = 0
        else:
            self.steps += len(tick.stepped)
            self.ages[tick.stepped] += 1
            self.lengths.update(self.ages[tick.finished].tolist())
        if not self.steps:
            self.initial_agents = set(self.vector.agent_spaces.agents)
        for group in tick.due:
            self._watch_group(group)
        if tick.due and self.inner is not None and getattr(self.inner, "agents", None) == []:
            self.steps_past_end += 1
        self.of_agents.update(tick.metrics[tick.metrics[:, 1] >= 0, 2].astype(int).tolist())
        for copy, seat, column, value in tick.metrics[:1000].tolist():
            key = int(copy), int(seat), int(column)
            before = self.latest.get(key, value)
            self.latest[key] = value
            if value != before:
                (self.rose if value > before else self.fell).add(int(column))

    def _watch_group(self, group: ObsGroup) -> None:
        layout, _ = self.vector.codecs.layouts[group.layout]
        self.lists.watch(group)
        self.decisions += len(group.seats)
        masked = set(group.masked.tolist())
        for seat, row in zip(group.seats.tolist(), group.inputs.flat, strict=True):
            name = name_of(self.vector.seats.ids[seat])
            self.rows[name].append(row[: layout.reals])
            (self.with_mask if seat in masked else self.without_mask).add(name)
        self.unfolded += group.inputs.flat.size
        if self.unfolded > MOST_KEPT:
            self.warm_up()
            self.unfolded = 0
        self._count_bytes(group)
        if group.inputs.state.size:
            moments = Moments.of(group.inputs.state[:1])
            self.states = self.states + moments if self.states else moments
        seat = int(group.seats[0])
        flags = self.vector.codecs.action[self.vector.seats.role[seat]].declared.flags
        if flags and not masked:
            self._find_mask_candidates(seat, flags)

    def _count_bytes(self, group: ObsGroup) -> None:
        (layout, _), start = self.vector.codecs.layouts[group.layout], 0
        for part in (part for part in layout.parts if part.form == "byte"):
            values = group.inputs.image[:BYTE_ROWS, start : (start := start + part.width)]
            key, counts = (group.layout, part.path), np.bincount(values.ravel(), minlength=256)
            self.byte_counts[key] = self.byte_counts.get(key, 0) + counts

    def has_small_codes(self) -> bool:
        """Whether what is declared as an image spans so few values that / 255 would erase them.

        255 itself often stands for "unknown", so it does not count.
        """
        seen = (np.flatnonzero(counts[:255]) for counts in self.byte_counts.values())
        return any(len(values) > 1 and np.ptp(values) < LEAST_IMAGE_SPAN for values in seen)

    def _find_mask_candidates(self, seat: int, flags: int) -> None:
        """Note the keys of an unmasked agent's observation and info that look like masks."""
        for source in self.vector.view(seat)[:2]:
            for name, value in _mask_like_entries(source):
                array, forms = numbers(value), set[str]()
                if array is not None and array.size == flags and np.isin(array, (0, 1)).all():
                    forms.add("flags")
                if array is not None and array.ndim == 1 and MOVES_LIKE.fullmatch(name):
                    forms.add("list")
                self.candidates[name] = self.candidates.get(name, forms) & forms

    def warm_up(self) -> dict[str, Moments]:
        """The moments of each agent's observations so far, from which its normaliser starts."""
        for name, rows in self.rows.items():
            known = self.moments.get(name, Moments.empty(len(rows[0])))
            self.moments[name] = add_without_outliers(known, np.array(rows))
        self.rows.clear()
        return self.moments

    def findings(self) -> Iterator[Finding]:
        """Warnings and notes about what the whole play showed."""
        yield from self._mask_findings()
        yield from self._metric_findings()
        yield from self._padding_findings()
        yield from self.lists.findings(self.with_mask)
        if self.steps_past_end > 1 and not self.episodes:
            wrapped = self.vector.env_copy(0).wrapped
            yield Finding(
                "endless-episodes",
                "a wrapper goes on after the env inside it has ended, so no episode ever ends",
                "warning",
                where=wrapped.where("step", wrapped.env),
                help="in place of SuperSuit's black_death, use wrappers=black_death; in a wrapper"
                " of your own, pass on the flags, and empty `agents` with the env's",
            )

    def _unused_masks(self) -> Iterator[tuple[str, str, str]]:
        """What looks like a mask, where it is, and how to connect it."""
        wrapped, key = self.vector.env_copy(0).wrapped, self.vector.codecs.mask_key
        flags = f'give a flag for each action in info["{key}"], or from a method action_masks()'
        for name, forms in self.candidates.items():
            if forms:
                help = f"add adapter.mask_key={name}" if "flags" in forms and name != key else flags
                yield name, wrapped.where("step"), help
        if any(self.candidates.values()):
            return
        stack = layers(wrapped.env)
        for outer, layer in zip([None, *stack], stack, strict=False):
            cls = type(layer)
            for name in filter(MOVES_LIKE.fullmatch, dir(cls)):
                if by_user(getattr(cls, name)):
                    yield f"{cls.__name__}.{name}", wrapped.where(name, layer), flags
            if outer and _declares(layer, key) and not _declares(outer, key):
                name = f"{key}, which {type(outer).__name__} takes out of the observation,"
                yield name, wrapped.where("observation", outer), f"drop that wrapper, or {flags}"

    def _mask_findings(self) -> Iterator[Finding]:
        wrapped = self.vector.env_copy(0).wrapped
        choosing = any(actions.choices for _, actions in self.vector.codecs.layouts)
        if choosing and not self.with_mask:
            for name, where, fix in self._unused_masks():
                message = f"{name} looks like an action mask, but is not used as one"
                yield Finding("unused-mask", message, "warning", where, help=f"if it is one, {fix}")
        if sometimes := self.with_mask & self.without_mask:
            yield Finding(
                "missing-mask",
                "an agent gets an action mask on some moves only; on the others all is legal",
                "warning",
                where=wrapped.where("reset"),
                agents=tuple(sorted(sometimes)),
                help="give the mask on every move, the first one after reset included",
            )

    def _metric_findings(self) -> Iterator[Finding]:
        metrics = self.vector.metrics
        fed = {column for columns in metrics.columns_by_key.values() for column in columns}
        for column, (name, rule) in enumerate(metrics.rules.items()):
            if not rule.attribute and column not in fed:
                message = f"metrics.{name}: info had no number {rule.info or name} in random play"
                yield Finding(
                    "unseen-metric",
                    message,
                    "warning",
                    help=nearest(rule.info or name, metrics.columns_by_key)
                    or "put it in step's info",
                )
        for column in fed.intersection(metrics.by_agent) - self.of_agents:
            message = f"metrics.{metrics.names[column]} goes by agent, but is in no agent's info"
            help = "give each agent an info of its own, or drop `by`"
            yield Finding("unseen-metric", message, "warning", help=help)
        ruled = {rule.info or name for name, rule in metrics.rules.items()}
        rising = [
            metrics.names[c] for c in sorted(self.rose - self.fell) if c >= len(metrics.rules)
        ]
        rising = [name for name in rising if name not in ruled]
        parts, help = [], ""
        if metrics.skipped:
            parts.append(f"not logged, since they are not numbers: {some(metrics.skipped, 8)}")
        if rising:
            parts.append(
                f"logged as a mean over the episode, though they only rise: {some(rising, 8)}"
            )
            name = re.sub(r"\W", "_", rising[0])
            source = "" if name == rising[0] else f' "+metrics.{name}.info={rising[0]}"'
            help = f"for a counter's final value, add +metrics.{name}.reduce=last{source}"
        if parts:
            yield Finding(
                "info-keys", "keys of info that are " + "; ".join(parts), "note", help=help
            )

    def _padding_findings(self) -> Iterator[Finding]:
        """Warn if a wrapper pads unlike action spaces to one size for a shared policy."""
        wrapped, agent_spaces = self.vector.env_copy(0).wrapped, self.vector.agent_spaces
        settings = self.vector.factory.settings
        shares = self.may_share and not settings.model.agent_id
        inner: Any = layers(wrapped.env)[-1]
        if not shares or inner is wrapped.env or len(agent_spaces.codecs.layouts) > 1:
            return
        agents = getattr(inner, "possible_agents", None) or ()
        if callable(getattr(inner, "action_space", None)):
            sizes = {(getattr(s, "n", None), s.shape) for s in map(inner.action_space, agents)}
            if len(sizes) > 1:
                yield Finding(
                    "padded-agents",
                    "agents with unlike action spaces are padded to one size; where they share"
                    " a policy, one index means different moves",
                    "warning",
                    where=wrapped.where("action_space", wrapped.env),
                    help="drop the padding and use mapping=by_prefix, or add model.agent_id=true",
                )


def _mask_like_entries(source: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The numbers in an observation or an info, at any depth, whose key sounds like a mask."""
    for key, value in source.items() if isinstance(source, Mapping) and depth < 4 else ():
        is_numbers = is_numeric(value) or isinstance(value, list | tuple)
        if is_numbers and isinstance(key, str) and MASK_LIKE.search(key):
            yield key, value
        yield from _mask_like_entries(value, depth + 1)


def _declares(layer: Any, key: str) -> bool:
    """Whether that layer's observations have an entry `key`."""
    try:
        space = layer.observation_space
        return key in (space(layer.possible_agents[0]) if callable(space) else space).spaces
    except Exception:  # not a Dict, or a layer with another API
        return False
