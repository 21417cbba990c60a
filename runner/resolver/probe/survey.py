"""The survey: what the probe learns from watching random play, and what looks unintended in it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import combinations
from string import digits
from typing import Any

import numpy as np

from runner.core.facts import name_of
from runner.core.findings import Finding
from runner.core.moments import Moments
from runner.core.outliers import add_without_outliers
from runner.core.space import KeyPath
from runner.environments.adapters.layers import layers
from runner.environments.spaces.observations import is_vector
from runner.environments.vector.base import VectorEnv
from runner.environments.vector.rewards import add_up_to_zero, are_alike
from runner.environments.vector.timestep import ObsGroup, TimeStep
from runner.resolver.probe.lists import ListSurvey
from runner.resolver.probe.lookalikes import Lookalike, Lookalikes
from runner.resolver.probe.masks import MaskSurvey
from runner.resolver.probe.metrics import MetricSurvey
from runner.resolver.probe.rivalry import Rivalry

MOST_KEPT = 2**22  # numbers of raw observations, before they are folded into moments
BYTE_ROWS = 4  # images of one timestep whose values are counted
LEAST_IMAGE_SPAN = 64
LEAST_CANCELLED = 20  # rewards, before the game is taken to be zero-sum


class Survey:
    """A record of random play: counts, the observations' statistics, masks and metrics."""

    def __init__(self, vector: VectorEnv) -> None:
        self.vector, self.wrapped = vector, vector.env_copy(0).wrapped
        self.steps = self.decisions = self.episodes = 0
        self.rows: defaultdict[str, list[np.ndarray]] = defaultdict(list)  # by agent
        self.unfolded = 0  # how many numbers `rows` holds
        self.moments: dict[str, Moments] = {}
        self.states: Moments | None = None
        self.with_mask, self.without_mask = set[str](), set[str]()
        # Agents, each with an observation: where a mask forbade something, and where none came.
        self.restricted, self.unmasked = set[tuple[str, int]](), set[tuple[str, int]]()
        self.omits_in_steps = False  # whether a step came without a mask
        self.initial_agents = set[str]()  # the ids that were known after the first reset
        self.earned: Counter[str] = Counter()  # by agent
        self.open_returns = [Counter[int]() for _ in range(vector.count)]  # by copy, then seat
        self.returns: list[float] = []  # of each finished episode, the mean over its agents
        self.ended_apart = False  # whether those sums differed at the end of some episode
        self.paid_early = False  # on a step that was not its episode's last
        self.some_rewards = set[float]()  # all that have come, until two differ
        self.paid_alike = True  # on every step so far
        self.cancelled: int | None = 0  # rewards so far, while all have added up to zero
        self.ages, self.lengths = np.zeros(vector.count, int), list[int]()  # open, and finished
        *wrappers, inner = layers(self.wrapped.env)
        is_wrapped_zoo = wrappers and vector.agent_spaces.api in ("parallel", "aec")
        self.inner = inner if is_wrapped_zoo and hasattr(inner, "possible_agents") else None
        self.steps_past_end = 0  # on which a wrapper went on, though that env had no agents left
        self.may_share = vector.factory.settings.mapping.kind != "independent"  # a policy
        self.lookalikes, self.lists = Lookalikes(vector), ListSurvey(vector)
        self.masks, self.metrics = MaskSurvey(vector), MetricSurvey(vector)
        self.rivalry = Rivalry(vector)
        self.actions: dict[int, np.ndarray] = {}  # what each seat plays next
        self.byte_counts: dict[tuple[int, KeyPath], np.ndarray] = {}  # by layout and image

    def watch(self, timestep: TimeStep, after_reset: bool) -> None:
        """Record one timestep."""
        if self.may_share:
            self.lookalikes.watch(timestep, self.actions)
        self.episodes += len(timestep.finished)
        if after_reset:
            self.ages[timestep.stepped] = 0
            for copy in timestep.stepped.tolist():
                self.open_returns[copy].clear()
        else:
            self.steps += len(timestep.stepped)
            self.ages[timestep.stepped] += 1
            self.lengths.extend(self.ages[timestep.finished].tolist())
        if not self.steps:
            self.initial_agents = set(self.vector.agent_spaces.agents)
        for group in timestep.due:
            self._watch_group(group)
            self.omits_in_steps |= not after_reset and len(group.masked) < len(group.seats)
        if timestep.due and self.inner is not None and getattr(self.inner, "agents", None) == []:
            self.steps_past_end += 1
        self.metrics.watch(timestep, after_reset)
        self._watch_rewards(timestep)
        self.rivalry.watch(timestep)

    def _watch_rewards(self, timestep: TimeStep) -> None:
        seats = self.vector.seats
        for seat, reward in zip(timestep.paid.tolist(), timestep.rewards.tolist(), strict=True):
            self.earned[name_of(seats.ids[seat])] += reward
            if reward:
                self.open_returns[seats.copy[seat]][seat] += reward
        for seat in (seat for group in timestep.due for seat in group.seats.tolist()):
            self.open_returns[seats.copy[seat]][seat] += 0  # it counts even if it is never paid
        finished = (self.open_returns[copy] for copy in timestep.finished.tolist())
        self.returns += (each.total() / len(each) for each in finished if each)
        self.ended_apart = self.ended_apart or (len(timestep.finished) > 0 and self.own_rewards)
        if (
            len(self.some_rewards) < 2
            and len(timestep.stepped)
            and self.ages[timestep.stepped].any()
        ):
            self.some_rewards.update(timestep.rewards.tolist() or [0.0])
        paying = seats.copy[timestep.paid[timestep.rewards != 0]]
        self.paid_early = self.paid_early or not np.isin(paying, timestep.finished).all()
        if self.paid_alike and timestep.rewards.any():
            agents = len(self.vector.agent_spaces.agents)
            self.paid_alike = are_alike(seats.copy[timestep.paid], timestep.rewards, agents)
        if self.cancelled is not None and timestep.rewards.any():
            cancel = add_up_to_zero(
                np.bincount(seats.copy[timestep.paid], timestep.rewards), timestep.rewards
            )
            count = int(np.count_nonzero(timestep.rewards))
            self.cancelled = self.cancelled + count if cancel else None

    @property
    def own_rewards(self) -> bool:
        earned = [self.earned[name] for name in self.vector.agent_spaces.agents]
        return self.ended_apart or not np.allclose(earned, earned[:1], rtol=1e-6, atol=0)

    @property
    def cancelling_rewards(self) -> bool:
        return (self.cancelled or 0) >= LEAST_CANCELLED

    def _watch_group(self, group: ObsGroup) -> None:
        layout, _ = self.vector.codecs.layouts[group.layout]
        self.lists.watch(group)
        self.decisions += len(group.seats)
        masked = set(group.masked.tolist())
        inputs = group.inputs
        for seat, row, mask in zip(group.seats.tolist(), inputs.flat, inputs.mask, strict=True):
            name = name_of(self.vector.seats.ids[seat])
            self.rows[name].append(row[: layout.reals])
            (self.with_mask if seat in masked else self.without_mask).add(name)
            if row.size and not (seat in masked and mask.all()):
                sights = self.restricted if seat in masked else self.unmasked
                sights.add((name, hash(row.tobytes())))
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
            self.masks.watch(seat, flags)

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

    def warm_up(self) -> dict[str, Moments]:
        """The moments of each agent's observations so far, from which its normaliser starts."""
        for name, rows in self.rows.items():
            known = self.moments.get(name, Moments.empty(len(rows[0])))
            self.moments[name] = add_without_outliers(known, np.array(rows))
        self.rows.clear()
        return self.moments

    def findings(self) -> Iterator[Finding]:
        """About what the whole play showed."""
        yield from self._mask_findings()
        yield from self.metrics.findings()
        yield from self._unlike_views()
        yield from self.lists.findings(self.with_mask)
        if self.steps_past_end > 1 and not self.episodes:
            yield Finding(
                "endless-episodes",
                "a wrapper goes on after the env inside it has ended, so no episode ever ends",
                where=self.wrapped.where("step", self.wrapped.env),
                help="in place of SuperSuit's black_death, use wrappers=black_death; in a wrapper"
                " of your own, pass on the flags, and empty `agents` with the env's",
            )

    def _unlike_views(self) -> Iterator[Finding]:
        """Of agents that are to share a policy, and differ only in the length of their vectors."""
        settings, groups = self.vector.factory.settings, defaultdict(set)
        if settings.mapping.kind not in ("shared", "by_prefix") or settings.adapter.pad_to:
            return
        for name, role in self.vector.agent_spaces.roles_by_agent().items():
            groups[settings.mapping.kind == "by_prefix" and name.rstrip(digits)].add(role)
        longest = [
            max(role.observation.size for role in roles)
            for roles in groups.values()
            if all(is_vector(role.observation) for role in roles)
            and len({role.action for role in roles}) == 1 < len({x.observation.size for x in roles})
        ]
        if longest:
            message = (
                "agents of one policy see vectors of unlike length; all shorter ones get zeros"
            )
            note = "that suits them only if their first entries mean the same"
            yield Finding(
                "unlike-views", message, "repair", note=note, changes={"pad_to": max(longest)}
            )

    @property
    def lacks_masks(self) -> bool:
        return not self.with_mask and any(a.choices for _, a in self.vector.codecs.layouts)

    def _mask_findings(self) -> Iterator[Finding]:
        if sometimes := self.with_mask & self.without_mask:
            # An env may leave the mask out wherever all is legal. Only at a reset it is a slip.
            contradicts = not (self.omits_in_steps or self.restricted.isdisjoint(self.unmasked))
            yield Finding(
                "missing-mask",
                "an agent gets an action mask on some moves only; on the others all is legal",
                "error" if contradicts else "warning",
                note="reset gives none for an observation in which step forbids an action"
                if contradicts
                else "",
                where=self.wrapped.where("reset"),
                agents=tuple(sorted(sometimes)),
                help="give the mask on every move, the first one after reset included",
            )

    def lookalike_pairs(self) -> tuple[Lookalike, ...]:
        """Also those whose unlike actions a wrapper pads: one index means different moves."""
        pairs, env = list(self.lookalikes.pairs()), self.wrapped.env
        inner: Any = layers(env)[-1]
        is_padded = self.may_share and inner is not env and len(self.vector.codecs.layouts) == 1
        if is_padded and callable(getattr(inner, "action_space", None)):
            agents = getattr(inner, "possible_agents", None) or ()
            spaces = zip(map(name_of, agents), map(inner.action_space, agents), strict=True)
            by_size = {(getattr(space, "n", None), space.shape): name for name, space in spaces}
            pairs += [(*two, "actions") for two in combinations(by_size.values(), 2)]
        return tuple(pairs)
