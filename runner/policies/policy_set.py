"""All of a run's policies, and the one path by which they act."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from runner.data.findings import fault
from runner.data.plan import Plan, PolicyPlan
from runner.data.rows import Inputs, rows_by_member
from runner.data.settings import RANDOM
from runner.data.state import ActorState, CriticState
from runner.policies.critic import Critic
from runner.policies.scripts import Script
from runner.policies.sizes import Sizes
from runner.policies.stack import PolicyStack, Tensors
from runner.spaces.codecs import Codecs

MOST_STACKED = 8  # more would not be faster: their activations outgrow the cache
NO_STACK = -1


@dataclass
class Route:
    """Which rows go to a stack, laid out as [members, n]. Gaps repeat a row and are dropped."""

    stack: PolicyStack
    grid: np.ndarray
    real: np.ndarray | slice  # of the flattened grid
    rows: np.ndarray  # grid.flat[real]


class PolicySet:
    """A plan's policies: networks in stacks, and scripts. Arrays here go by position in the plan.

    With `for_training`, a recurrent critic runs beside its actor, so that rows hold its memory.
    """

    def __init__(self, plan: Plan, device: str = "cpu", for_training: bool = False) -> None:
        self.policies, self.device = plan.policies, device
        self.codecs = Codecs.of(plan.env, plan.settings.adapter.mask_key)
        self.index = {policy.id: i for i, policy in enumerate(plan.policies)}
        self.layout_of = np.array([self.codecs.layout_of[policy.role] for policy in plan.policies])
        self.plays_at_random = np.array([p.settings.script == RANDOM for p in plan.policies])
        self.scripts = {
            i: Script(policy.settings.script, policy.id)
            for i, policy in enumerate(plan.policies)
            if policy.settings.script not in (None, RANDOM)
        }
        self.stacks = [
            PolicyStack(members, sizes, plan.settings.seed, device)
            for sizes, members in _stackable(plan, self.codecs)
        ]
        self.stack_of = np.full(len(plan.policies), NO_STACK)
        for number, stack in enumerate(self.stacks):
            self.stack_of[stack.positions] = number
        self.critics = {
            stack: Critic(stack)
            for stack in self.stacks
            if for_training and stack.members[0].columns.critic and stack.network.memory_size
        }
        self.memory_size = max(map(self._memory_size, self.stacks), default=0)
        self._routes: dict[int, tuple[bytes, list[Route]]] = {}

    def _memory_size(self, stack: PolicyStack) -> int:
        critic = self.critics.get(stack)
        return stack.network.memory_size + (critic.network.memory_size if critic else 0)

    @property
    def learning_stacks(self) -> list[PolicyStack]:
        return [stack for stack in self.stacks if stack.settings.learns]

    def state(self) -> dict[str, ActorState]:
        return {name: state for stack in self.stacks for name, state in stack.state().items()}

    def load_state(
        self, actors: Mapping[str, ActorState], critics: Mapping[str, CriticState] | None = None
    ) -> None:
        """By policy id. A policy that is not named stays as it is."""
        for stack in self.stacks:
            stack.load_state(actors)
        for critic in self.critics.values():
            critic.load_state(critics or {})

    def copy_weights(self, originals: Mapping[str, str]) -> None:
        """Gives each policy in `originals` the weights of the one named there, if that has any."""
        if originals:
            actors = self.state()
            self.load_state(
                {copy: actors[name] for copy, name in originals.items() if name in actors}
            )

    def act(
        self,
        layout: int,
        policy: np.ndarray,
        inputs: Inputs,
        memory: np.ndarray,
        rng: np.random.Generator,
        greedy: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Actions and their log-probabilities, for rows of one layout. `memory` moves on in place.

        `policy` gives each row's policy. Rows of users' scripts are left for the caller to fill.
        """
        _, actions = self.codecs.layouts[layout]
        action = np.zeros((len(policy), actions.width), np.float32)
        log_prob = np.zeros(len(policy), np.float32)
        for route in self._routes_for(layout, policy):
            with torch.inference_mode(), route.stack.blame():
                results = self._run(route, inputs, memory, rng, greedy)
            chosen, log_p, after = (r.flatten(0, 1).cpu().numpy()[route.real] for r in results)
            if not np.isfinite(log_p).all():
                message = f"policy {route.stack.members[0].id}, or one stacked with it, gives NaN"
                raise fault("diverged", message, help="lower policy.lr, or check your network")
            action[route.rows], log_prob[route.rows] = chosen, log_p
            memory[route.rows, : after.shape[1]] = after
        if (random := self.plays_at_random[policy]).any():
            action[random] = actions.random(inputs.mask[random], rng)
        return action, log_prob

    def _run(
        self,
        route: Route,
        inputs: Inputs,
        memory: np.ndarray,
        rng: np.random.Generator,
        greedy: bool,
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        def laid_out(column: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(column.take(route.grid, 0)).to(self.device)

        stack, actor_end = route.stack, route.stack.network.memory_size
        x = Tensors(*(None if c is None else laid_out(c) for c in stack.columns(inputs)))
        distribution, after = stack.distribution(x, laid_out(memory[:, :actor_end]))
        if critic := self.critics.get(stack):
            before = laid_out(memory[:, actor_end : self._memory_size(stack)])
            after = torch.cat([after, critic.value(x, before)[1]], -1)
        action = distribution.mode() if greedy else distribution.sample(rng)
        return action, distribution.log_prob(action), after

    def _routes_for(self, layout: int, policy: np.ndarray) -> list[Route]:
        """The latest are kept, since most envs ask for the same policies on every step."""
        key = policy.tobytes()
        if layout not in self._routes or self._routes[layout][0] != key:
            routes, stack_of = [], self.stack_of[policy]
            for number in np.unique(stack_of[stack_of != NO_STACK]):
                stack, rows = self.stacks[number], np.flatnonzero(stack_of == number)
                grid = rows_by_member(stack.member_of(policy[rows]), len(stack.members))
                real = np.flatnonzero(grid >= 0) if grid.size > len(rows) else slice(None)
                routes.append(Route(stack, rows[grid], real, rows[grid].ravel()[real]))
            self._routes[layout] = key, routes
        return self._routes[layout][1]


def _stackable(plan: Plan, codecs: Codecs) -> list[tuple[Sizes, dict[int, PolicyPlan]]]:
    """The members of each stack: built-in MLPs with equal shapes and settings, or one network."""
    stacks: list[tuple[Any, dict[int, PolicyPlan]]] = []
    for position, policy in enumerate(plan.policies):
        if policy.settings.script is not None:
            continue
        settings = replace(policy.settings, load=None, load_policy=None)
        key = Sizes.of(policy, plan.env, codecs), settings, policy.model
        with_room = (m for other, m in reversed(stacks) if other == key and len(m) < MOST_STACKED)
        if policy.model.built_in_mlp and (members := next(with_room, None)):
            members[position] = policy
        else:
            stacks.append((key, {position: policy}))
    return [(key[0], members) for key, members in stacks]
