"""Self-play: one policy learns against itself and against a pool of its past versions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from runner.core.facts import EnvFacts, name_of
from runner.core.findings import Finding, Findings, fault, nearest
from runner.core.plan import PolicyPlan
from runner.core.progress import crossed
from runner.core.seeds import SEED_LIMIT, Stream, derive
from runner.core.settings import RANDOM, Settings
from runner.core.totals import EpisodeRecord, EpisodeReturns
from runner.rollout.matchmaking.base import Assigner, Episode, Matchmaker, needs_known_ids
from runner.rollout.matchmaking.mappings import NameAssigner

LEARNER = "learner"  # the id of the policy that trains
PAST = "past"  # the label of all past versions
SCORE, WINS, LOSSES = "self_play/score", "self_play/wins", "self_play/losses"


def past_id(slot: int) -> str:
    return f"{PAST}_{slot}"


@dataclass(frozen=True)
class SelfPlayAssigner(Assigner):
    """Gives the learner one seat in each episode, and one opponent all the others."""

    seats: tuple[str, ...]  # the agents whose seats the learner takes in turn
    versions: int  # how many slots of the pool are filled
    against_self: float  # the share of episodes in which the learner is its own opponent
    opponent: str  # in the other episodes: PAST, or a policy's id

    @property
    def seatings(self) -> int:
        return len(self.seats)

    def policy_id(self, agent: Any, episode: Episode) -> str:
        if name_of(agent) == self.seats[episode.number % len(self.seats)]:
            return LEARNER
        if derive(episode.episode_id, Stream.AGAINST_SELF) < self.against_self * SEED_LIMIT:
            return LEARNER
        if self.opponent != PAST:
            return self.opponent
        return past_id(derive(episode.episode_id, Stream.OPPONENT) % self.versions)

    def scores(self, returns: EpisodeReturns) -> dict[str, np.ndarray]:
        lead = np.sign(returns.by_label()[LEARNER] - returns.of_others(LEARNER))
        return {SCORE: (lead + 1) / 2, WINS: lead.clip(0, 1), LOSSES: (-lead).clip(0, 1)}


class SelfPlay(Matchmaker):
    """`mapping=self_play`. The pool's slots are frozen policies that get the learner's weights."""

    tags = (SCORE, WINS, LOSSES)

    def __init__(self, settings: Settings, facts: EnvFacts) -> None:
        super().__init__(settings, facts)
        self.mapping = settings.mapping
        self.versions_made = 1  # the untrained learner is the first

    @classmethod
    def check(cls, settings: Settings, chosen: bool) -> Iterator[Finding]:
        if not chosen and (settings.mapping.seat or settings.eval.opponent != PAST):
            yield Finding(
                "bad-value",
                "mapping.seat and eval.opponent need mapping=self_play",
                help="to replace one policy, use +policies.ID.script=random or"
                " +policies.ID.load=RUN",
            )

    def policies(self, found: Findings) -> list[PolicyPlan]:
        self._check_seats(found)
        learner = self.policy(LEARNER, self.agents)
        frozen = replace(learner.settings, train=False, load=None, load_policy=None)
        pool = [
            replace(learner, id=past_id(slot), label=PAST, settings=frozen, copy_of=LEARNER)
            for slot in range(self.mapping.versions)
        ]
        for name in {PAST, *(version.id for version in pool)} & set(self.settings.policies):
            message = f"policies.{name}: mapping=self_play keeps that name for its past versions"
            raise fault("unknown-policy", message, help="give your policy another id")
        return [learner, *self._other_opponents(), *pool]

    def _check_seats(self, found: Findings) -> None:
        seat = self.mapping.seat
        if self.facts.open_ended:
            raise needs_known_ids("mapping=self_play", self.agents, "use mapping=shared")
        if len(self.agents) < 2:
            raise fault("bad-value", "mapping=self_play needs an env with two agents or more")
        if seat and seat not in self.agents:
            message = f"mapping.seat: there is no agent {seat}"
            raise fault("bad-value", message, help=nearest(seat, self.agents))
        if seat and not self.mapping.against_self:
            message = "the past versions play seats that the learner never trains in"
            help = "raise mapping.against_self above 0, or leave mapping.seat out"
            found.add(Finding("unfamiliar-seat", message, "warning", help=help))

    def _other_opponents(self) -> list[PolicyPlan]:
        """The scripts and loaded policies that `eval.opponent` may name."""
        opponent = self.settings.eval.opponent
        others = [
            self.policy(policy_id, self.agents)
            for policy_id, (settings, _) in self.settings.policies.items()
            if policy_id != LEARNER and (settings.script or settings.load)
        ]
        defined = [policy.id for policy in others]
        if opponent not in (known := [PAST, LEARNER, RANDOM, *defined]):
            ways = f"+policies.{opponent}.script=module.function or +policies.{opponent}.load=RUN"
            help = f"{nearest(opponent, known)}; or define it with {ways}"
            message = f"eval.opponent: there is no opponent {opponent}"
            raise fault("unknown-policy", message, help=help)
        if opponent == RANDOM and RANDOM not in defined:
            policy = self.policy(RANDOM, self.agents)
            if RANDOM not in self.settings.policies:
                scripted = replace(policy.settings, script=RANDOM, load=None)
                policy = replace(policy, settings=scripted)
            others.append(policy)
        return others

    def assigner(self, evaluating: bool = False) -> Assigner:
        return SelfPlayAssigner(
            seats=(self.mapping.seat,) if self.mapping.seat else self.agents,
            versions=min(self.versions_made, self.mapping.versions),
            against_self=0 if evaluating else self.mapping.against_self,
            opponent=self.settings.eval.opponent if evaluating else PAST,
        )

    def own_assigner(self) -> Assigner:
        return NameAssigner(replace(self.mapping, kind="rules", rules={LEARNER: ("*",)}))

    def describe(self) -> str:
        return f"itself, and up to {self.mapping.versions} past versions"

    def after_batch(
        self, episodes: list[EpisodeRecord], steps_before: int, steps: int
    ) -> dict[str, str]:
        """Reservoir sampling spreads the pool over the whole run, so that play cannot cycle."""
        if not crossed(self.mapping.every, steps_before, steps):
            return {}
        made, room = self.versions_made, self.mapping.versions
        slot = made if made < room else derive(self.settings.seed, Stream.POOL, made) % (made + 1)
        self.versions_made += 1
        return {past_id(slot): LEARNER} if slot < room else {}

    def state(self) -> dict[str, Any]:
        return {"versions": self.versions_made}

    def load_state(self, state: dict[str, Any]) -> None:
        self.versions_made = state.get("versions", 1)  # absent if the run had another mapping
