"""The facts of an env: what the probe has learned about it by playing it at random."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from runner.core.findings import Finding
from runner.core.moments import Moments
from runner.core.space import Pick, Space

API_NAMES = {
    "parallel": "PettingZoo parallel",
    "aec": "PettingZoo AEC",
    "rllib": "dicts by agent, as in RLlib",
    "gymnasium": "Gymnasium",
    "per_agent": "Gymnasium with an entry for each agent",
    "pymarl": "PyMARL and SMAC",
    "rlcard": "RLCard",
    "openspiel": "OpenSpiel's rl_environment",
    "batched": "batched",
    "gym_vector": "Gymnasium's VectorEnv",
    "jaxmarl": "JaxMARL",
    "isaac": "Isaac Lab's DirectMARLEnv",
}
BRIDGED = ("gym_vector", "jaxmarl", "isaac")  # other libraries' batched APIs


def name_of(agent: object) -> str:
    """An agent's id as text that is the same in every process."""
    return agent if type(agent) is str else re.sub(r" at 0x\w+", "", str(agent))


@dataclass(frozen=True)
class Role:
    """A pair of spaces that some of the agents have."""

    observation: Space
    action: Space


@dataclass(frozen=True)
class Costs:
    """The seconds that the env took in the probe. Advice may depend on them, and no choice does."""

    construction: float = 0.0
    step: float = 0.0  # with its share of the resets; of all copies, if the env is batched
    waiting: float = 0.0  # the share of a step in which the env's process was idle
    slowest: float = 0.0  # of any call


class Fingerprint(NamedTuple):
    """Checksums of a new copy's first episode, which a used copy must repeat to stand in for it."""

    timesteps: int
    play: int
    metrics: int | None  # None if new copies disagree on them, as on a timing


@dataclass(frozen=True)
class EnvFacts:
    """What the probe learned about the env by playing it at random."""

    api: str
    call: str  # how the env is built, as the plan shows it
    roles: tuple[Role, ...]
    agents: dict[str, int]  # each one's role; only examples if `open_ended`
    open_ended: bool  # ids are not known up front
    masked: frozenset[str]  # agents that were offered a mask on every move
    state: Space | None  # of state(), if a central critic reads it
    as_bytes: bool  # images hold whole numbers, so they can be stored as bytes
    source_hash: str
    plain_actions: bool = True  # it takes ints, in lists; otherwise NumPy's integers, in tuples
    probe_seed: int = 0
    pick: Pick | None = None
    mask_form: str = "flags"
    graph: Sequence[str] = ()  # as in AdapterSettings, and so are the next two
    moving_bounds: bool = False
    pad_to: int | None = None
    # Whether the agents' rewards pull against each other; None if too few came to tell. Where
    # rewards show teams, the agents of each share a number in `sides`.
    rivalry: bool | None = None
    sides: dict[str, int] = field(default_factory=dict)
    repairs: dict[str, Any] = field(default_factory=dict)  # adapter settings that the probe chose
    # What follows serves only to start a session, and is not in plan.json.
    episode_length: float | None = None  # under random play; None if no episode ended
    random_return: float | None = None  # of those episodes, as `episode/return`
    lengths_vary: bool = False  # of those episodes
    rows_per_step: float = 1.0
    metrics: tuple[str, ...] = ()
    ids: tuple[Any, ...] = ()  # the env's ids for the agents, if a mapping function needs them
    warm_up: dict[str, Moments] = field(default_factory=dict)  # of each agent's observations
    item_warm_up: dict[str, list[Moments]] = field(default_factory=dict)  # and of their lists
    state_warm_up: Moments | None = None
    lookalikes: tuple[tuple[str, str, str], ...] = ()  # two agents, and what differs between them
    imports_torch: bool = True  # whether torch was loaded by the end of the probe
    carries_state: bool = False  # from one episode to the next
    data_items: int | None = None  # that it goes through in turn; 1 if they never come round
    draws_globally: bool = False  # in play, from the generators of Python, NumPy or torch
    resets_in_step: bool = False  # so its final observations are those of the next episode
    own_rewards: bool = False  # agents were paid differently
    same_rewards: bool = False  # every reward was equal to the first
    one_purse: bool = False  # on every step that paid, all agents got the same
    wait_for_pay: int = 0  # if it paid only on last steps, the length of the longest episode
    luck_of_seed: bool = False  # its seed decides more of a return than the actions do
    unpaid: tuple[str, ...] = ()  # agents that the rewards left out, while others had some
    cancelling_rewards: bool = False  # they added up to zero on every step
    per_step_metrics: tuple[str, ...] = ()  # that were not 0 before an agent's last step
    outcome_metrics: tuple[str, ...] = ()  # flags of success, of which only the last value counts
    agents_metrics: tuple[str, ...] = ()  # that came from agents' own infos
    foreseen_metrics: tuple[str, ...] = ()  # of `Settings.named_metrics`, those in the env's source
    fingerprint: Fingerprint | None = None  # None if a used copy must not stand in for a new one
    second_copy: Finding | None = None  # what goes wrong with two copies in one process
    copies: int | None = None  # that a batched env holds, if that is not ours to choose
    built_once: bool = False  # a process cannot close a copy and then build another
    external: bool = False  # a copy holds a process or a connection of its own
    inputs: dict[str, str] = field(default_factory=dict)  # hashes of the user's files, by path
    costs: Costs = field(default=Costs(), compare=False)

    @property
    def slots(self) -> int:
        """How many agents a network can tell apart."""
        return 0 if self.open_ended else len(self.agents)

    @property
    def batched(self) -> bool:
        """Whether one object steps all copies."""
        return self.api == "batched" or self.api in BRIDGED

    def after(self, repairs: dict[str, Any]) -> EnvFacts:
        """With the repairs that had been made before the probe began."""
        return replace(self, repairs=repairs | self.repairs)

    def with_teams_of(self, trained: EnvFacts) -> EnvFacts:
        """So that policies hear whom they heard in training, and rivals stay rivals."""
        if trained.rivalry is not None and trained.agents.keys() == self.agents.keys():
            return replace(self, rivalry=trained.rivalry, sides=trained.sides)
        return (
            replace(self, rivalry=True, sides={}) if trained.rivalry and not self.rivalry else self
        )

    def unbatched(self) -> EnvFacts:
        """Of the form that has an object for each copy. A batched env's is a parallel one."""
        return replace(self, api="parallel") if self.api == "batched" else self
