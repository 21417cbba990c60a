"""What the probe learns from watching random play: who there is, and what looks unintended."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from runner.adapters.layers import by_user, layers
from runner.data.findings import Finding, nearest, some
from runner.data.moments import Moments
from runner.data.plan import name_of
from runner.spaces.values import numbers
from runner.vector.base import VectorEnv
from runner.vector.tick import ObsGroup, Tick

MASK_LIKE = re.compile("mask|legal|valid|avail|allowed", re.IGNORECASE)
MOVES_LIKE = re.compile(
    r"(get_)?(((valid|legal)_)?actions?_masks?|(valid|legal|avail|allowed)\w*_(actions|moves))"
)
MOST_KEPT = 2**22  # numbers of raw observations, before they are folded into moments


class Survey:
    def __init__(self, vector: VectorEnv) -> None:
        self.vector = vector
        self.steps = self.decisions = self.episodes = 0
        self.rows: defaultdict[str, list[np.ndarray]] = defaultdict(list)
        self.kept = 0
        self.moments: dict[str, Moments] = {}
        self.states: Moments | None = None
        self.with_mask, self.without_mask = set[str](), set[str]()
        self.candidates: dict[str, set[str]] = {}  # keys that may be masks, and in which forms
        self.founders = set[str]()  # the ids that were known after the first reset
        self.latest: dict[tuple[int, int, int], float] = {}
        self.rose, self.fell = set[int](), set[int]()

    def watch(self, tick: Tick, fresh: bool) -> None:
        self.steps += 0 if fresh else len(tick.stepped)
        self.episodes += len(tick.finished)
        if fresh:
            self.latest.clear()
        if not self.steps:
            self.founders = set(self.vector.agent_spaces.agents)
        for seen in tick.due:
            self._note(seen)
        for copy, seat, column, value in tick.metrics[:1000].tolist():
            before = self.latest.get(key := (int(copy), int(seat), int(column)), value)
            self.latest[key] = value
            if value != before:
                (self.rose if value > before else self.fell).add(int(column))

    def _note(self, seen: ObsGroup) -> None:
        layout, actions = self.vector.codecs.layouts[seen.layout]
        self.decisions += len(seen.seats)
        masked = set(seen.masked.tolist())
        for seat, row in zip(seen.seats.tolist(), seen.inputs.flat, strict=True):
            name = name_of(self.vector.seats.ids[seat])
            self.rows[name].append(row[: layout.reals])
            (self.with_mask if seat in masked else self.without_mask).add(name)
        if (kept := self.kept + seen.inputs.flat.size) > MOST_KEPT:
            self.warm_up()
        self.kept = kept if kept <= MOST_KEPT else 0
        if seen.inputs.state.size:
            moments = Moments.of(seen.inputs.state[:1])
            self.states = self.states + moments if self.states else moments
        if actions.flags and not masked:
            self._look_for_masks(int(seen.seats[0]), actions.flags)

    def _look_for_masks(self, seat: int, flags: int) -> None:
        for source in self.vector.view(seat)[:2]:
            for key, value in source.items() if isinstance(source, Mapping) else ():
                if MASK_LIKE.search(name := str(key)):
                    array, forms = numbers(value), set[str]()
                    if array is not None and array.size == flags and np.isin(array, (0, 1)).all():
                        forms.add("flags")
                    if array is not None and array.ndim == 1 and MOVES_LIKE.fullmatch(name):
                        forms.add("list")
                    self.candidates[name] = self.candidates.get(name, forms) & forms

    def warm_up(self) -> dict[str, Moments]:
        for name, rows in self.rows.items():
            moments = Moments.of(np.array(rows))
            self.moments[name] = self.moments[name] + moments if name in self.moments else moments
        self.rows.clear()
        return self.moments

    def findings(self) -> Iterator[Finding]:
        yield from self._masks()
        yield from self._metrics()
        yield from self._padding()

    def _unused_masks(self) -> Iterator[tuple[str, str, str]]:
        """What looks like a mask, where it is, and how to connect it."""
        wrapped, key = self.vector.env_copy(0).wrapped, self.vector.codecs.mask_key
        flags = f'give a flag for each action in info["{key}"], or from a method action_masks()'
        for name, forms in self.candidates.items():
            if forms:
                help = f"add adapter.mask_key={name}" if "flags" in forms else flags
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

    def _masks(self) -> Iterator[Finding]:
        wrapped = self.vector.env_copy(0).wrapped
        choosing = any(actions.flags for _, actions in self.vector.codecs.layouts)
        for name, where, help in self._unused_masks() if choosing and not self.with_mask else ():
            message = f"{name} looks like an action mask, but is not used as one"
            yield Finding("unused-mask", message, "warning", where, help=f"if it is one, {help}")
        if sometimes := self.with_mask & self.without_mask:
            yield Finding(
                "missing-mask",
                "an agent gets an action mask on some moves only; on the others all is legal",
                "warning",
                where=wrapped.where("reset"),
                agents=tuple(sorted(sometimes)),
                help="give the mask on every move, the first one after reset included",
            )

    def _metrics(self) -> Iterator[Finding]:
        metrics = self.vector.metrics
        fed = {column for columns in metrics.seen.values() for column in columns}
        for column, (name, rule) in enumerate(metrics.rules.items()):
            if not rule.attribute and column not in fed:
                message = f"metrics.{name}: info had no number {rule.info or name} in random play"
                yield Finding(
                    "unseen-metric",
                    message,
                    "warning",
                    help=nearest(rule.info or name, metrics.seen) or "put it in step's info",
                )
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

    def _padding(self) -> Iterator[Finding]:
        """Wrappers that pad unlike agents to one size leave the agents' own spaces inside."""
        wrapped, agent_spaces = self.vector.env_copy(0).wrapped, self.vector.agent_spaces
        settings = self.vector.factory.settings
        shares = settings.mapping.kind != "independent" and not settings.model.agent_id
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


def _declares(layer: Any, key: str) -> bool:
    """Whether that layer's observations have an entry `key`."""
    try:
        space = layer.observation_space
        return key in (space(layer.possible_agents[0]) if callable(space) else space).spaces
    except Exception:  # not a Dict, or a layer with another API
        return False
