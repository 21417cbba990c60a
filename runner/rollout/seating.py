"""Numbering episodes, and giving each seat the policy that the assigner names for it."""

from __future__ import annotations

import numpy as np

from runner.core.facts import name_of
from runner.core.findings import Fault, fault, nearest
from runner.core.plan import Plan
from runner.core.seeds import Stream, derive
from runner.core.state import Seeds
from runner.environments.vector.base import VectorEnv
from runner.models.base import Stack
from runner.models.policy_set import PolicySet
from runner.rollout.matchmaking.base import Assigner, Episode


class Seating:
    """Asks an assigner for the seats of a vector env, and checks that its answers fit."""

    def __init__(
        self, plan: Plan, policy_set: PolicySet[Stack], vector: VectorEnv, seeds: Seeds
    ) -> None:
        self.plan, self.policy_set, self.vector, self.seeds = plan, policy_set, vector, seeds
        self.episodes_begun = 0
        self.episode_numbers = np.zeros(vector.count, int)  # of each copy's open episode
        # Policies with a one-hot of the agent's id, which only the plan's agents have.
        self.need_known_agent = {
            int(position)
            for stack in policy_set.stacks
            for position in stack.positions
            if stack.sizes.agent_ids or stack.sizes.critic_ids
        }

    def begin_episodes(self, copies: np.ndarray) -> np.ndarray:
        """Returns their numbers."""
        numbers = self.episode_numbers[copies] = self.episodes_begun + np.arange(len(copies))
        self.episodes_begun += len(copies)
        return numbers

    def load_state(self, episodes_begun: int, episode_numbers: np.ndarray) -> None:
        self.episodes_begun, self.episode_numbers = episodes_begun, episode_numbers.copy()

    def assign(self, assigner: Assigner, new_seats: np.ndarray) -> list[int]:
        """For each seat, its policy's position in the plan."""
        seats, policies, episodes = self.vector.seats, [], dict[int, Episode]()
        for seat, copy in zip(new_seats.tolist(), seats.copy[new_seats].tolist(), strict=True):
            if copy not in episodes:
                number = int(self.episode_numbers[copy])
                episodes[copy] = Episode(number, derive(*self.seeds, Stream.EPISODE, number))
            self.vector.focus(copy)
            policy_id = assigner.policy_id(seats.ids[seat], episodes[copy])
            policy = self.policy_set.index.get(policy_id)
            if policy is None or not self._fits(policy, seat):
                raise self._misfit(policy_id, seat)
            policies.append(policy)
        return policies

    def _fits(self, policy: int, seat: int) -> bool:
        seats = self.vector.seats
        if seats.agent[seat] < 0 and policy in self.need_known_agent:
            return False
        return bool(
            self.policy_set.layout_of[policy] == self.vector.codecs.layout_of[seats.role[seat]]
        )

    def _misfit(self, policy_id: str, seat: int) -> Fault:
        seats, index, roles = self.vector.seats, self.policy_set.index, self.plan.env.roles
        agents = (name_of(seats.ids[seat]),)
        if seats.agent[seat] < 0 and not self.plan.env.open_ended:
            return fault(
                "unknown-agent",
                "an agent has turned up that the env neither declared nor showed before training",
                agents=agents,
                help="list it in the env's possible_agents, or use mapping=shared or"
                " mapping=by_prefix",
            )
        if policy_id not in index:
            return fault(
                "unknown-policy",
                f"the mapping names the policy {policy_id}, which did not turn up before training",
                agents=agents,
                help=f"declare it with +policies.{policy_id}.train=true; "
                + nearest(policy_id, index),
            )
        expected, got = roles[self.plan.policies[index[policy_id]].role], roles[seats.role[seat]]
        return fault(
            "agents-do-not-fit",
            f"the mapping gives policy {policy_id} an agent whose spaces do not fit it",
            agents=agents,
            expected=f"{expected.observation} -> {expected.action}",
            got=f"{got.observation} -> {got.action}",
            help="map agents with these spaces to a policy of their own",
        )
