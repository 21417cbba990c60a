"""All of a run's policies, and the one path by which they act."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Generic, TypeVar

import numpy as np

from runner.core.batch import Inputs, rows_by_member
from runner.core.findings import fault
from runner.core.plan import Plan, PolicyPlan
from runner.core.settings import RANDOM
from runner.core.state import ActorState, CriticState
from runner.environments.spaces.codecs import Codecs
from runner.models.base import Decisions, Stack
from runner.models.numpy_stack import NumpyStack
from runner.models.scripts import Script
from runner.models.sizes import Sizes

S = TypeVar("S", bound=Stack)
MOST_STACKED = 8  # more would not be faster: their activations outgrow the cache
NO_STACK = -1


@dataclass
class Route:
    """Which rows go to a stack, laid out as [members, n]. Gaps repeat a row and are dropped."""

    stack: Stack
    grid: np.ndarray
    real: np.ndarray | slice  # of the flattened grid
    rows: np.ndarray  # grid.flat[real]


class PolicySet(Generic[S]):
    """A plan's policies: networks in stacks, and scripts. Arrays here go by position in the plan.

    `build` makes a stack from its members and their sizes.
    """

    def __init__(self, plan: Plan, build: Callable[[dict[int, PolicyPlan], Sizes], S]) -> None:
        self.policies = plan.policies
        self.codecs = Codecs.of(plan.env, plan.settings.adapter.mask_key)
        self.index = {policy.id: i for i, policy in enumerate(plan.policies)}
        self.layout_of = np.array([self.codecs.layout_of[policy.role] for policy in plan.policies])
        self.plays_at_random = np.array([p.settings.script == RANDOM for p in plan.policies])
        self.always_greedy = np.array([policy.traits.greedy for policy in plan.policies])
        self.stretches = np.array([policy.stretches for policy in plan.policies])
        self.scripts = {
            i: Script.of(policy)
            for i, policy in enumerate(plan.policies)
            if policy.settings.script not in (None, RANDOM)
        }
        self.teachers = {i: Script.of(p) for i, p in enumerate(plan.policies) if p.settings.teacher}
        # Only once it plays, since a run that is just loaded must not import it.
        self.baseline = cache(partial(Script.baseline, plan.settings.eval))
        self.stacks = [build(members, sizes) for sizes, members in stackable(plan, self.codecs)]
        self.stack_of = np.full(len(plan.policies), NO_STACK)
        for number, stack in enumerate(self.stacks):
            self.stack_of[stack.positions] = number
        self.memory_size = max((stack.memory_size for stack in self.stacks), default=0)
        self._routes: dict[int, tuple[bytes, list[Route]]] = {}

    @property
    def learning_stacks(self) -> list[S]:
        return [stack for stack in self.stacks if stack.settings.learns]

    def load_state(
        self, actors: Mapping[str, ActorState], critics: Mapping[str, CriticState] | None = None
    ) -> None:
        """By policy id. A policy that is not named stays as it is."""
        for stack in self.stacks:
            stack.load_state(actors)
            stack.load_critics(critics or {})

    def act(
        self,
        layout: int,
        policy: np.ndarray,
        inputs: Inputs,
        memory: np.ndarray,
        rng: np.random.Generator,
        greedy: bool | np.ndarray = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Actions and their log-probabilities, for rows of one layout. `memory` moves on in place.

        `policy` gives each row's policy. Rows of users' scripts are left for the caller to fill.
        `greedy` holds for all policies, or has an entry for each.
        """
        _, actions = self.codecs.layouts[layout]
        greedy = greedy | self.always_greedy if self.always_greedy.any() else greedy
        action = np.zeros((len(policy), actions.width), np.float32)
        log_prob = np.zeros(len(policy), np.float32)
        for route in self.routes_for(layout, policy):
            stack, grid = route.stack, route.grid
            columns = [None if c is None else c.take(grid, 0) for c in stack.columns(inputs)]
            act = partial(stack.act, columns, memory[:, : stack.memory_size].take(grid, 0), rng)
            if isinstance(greedy, bool):
                results = act(greedy)
            else:
                results = _in_own_modes(act, greedy[stack.positions])
            chosen, log_p, after = (r.reshape(grid.size, *r.shape[2:])[route.real] for r in results)
            require_finite(log_p, stack.id)
            action[route.rows], log_prob[route.rows] = chosen, log_p
            memory[route.rows, : after.shape[1]] = after
        if (random := self.plays_at_random[policy]).any():
            action[random] = actions.random(inputs.mask[random], rng)
        return action, log_prob

    def routes_for(self, layout: int, policy: np.ndarray) -> list[Route]:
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


def require_finite(log_prob: np.ndarray, policy_id: str) -> None:
    if not np.isfinite(log_prob).all():
        message = f"policy {policy_id}, or one stacked with it, gives NaN"
        raise fault("diverged", message, help="lower policy.lr, or check your network")


def _in_own_modes(act: Callable[[bool], Decisions], greedy: np.ndarray) -> Decisions:
    """Of a stack whose members are `greedy` or not. Their memories move on alike either way."""
    if greedy.all() or not greedy.any():
        return act(bool(greedy[0]))
    (action, log_prob, memory), (mode, log_prob_of_mode, _) = act(False), act(True)
    action[greedy], log_prob[greedy] = mode[greedy], log_prob_of_mode[greedy]
    return action, log_prob, memory


def acting_policies(
    plan: Plan, device: str = "cpu", for_training: bool = False
) -> PolicySet[Stack]:
    """A set that is to be given its weights, and to act. It imports torch only if it must."""
    on_host = device == "cpu" and not (for_training and plan.settings.resources.dense)

    def build(members: dict[int, PolicyPlan], sizes: Sizes) -> Stack:
        if on_host and all(policy.acts_in_numpy for policy in members.values()):
            return NumpyStack(members, sizes, for_training)
        from runner.models.critic import StackWithCritic
        from runner.models.stack import PolicyStack

        cls = StackWithCritic if for_training else PolicyStack
        return cls(members, sizes, plan.settings.seed, device)

    return PolicySet(plan, build)


def stackable(plan: Plan, codecs: Codecs) -> list[tuple[Sizes, dict[int, PolicyPlan]]]:
    """The members of each stack: policies with equal shapes and settings, if their model stacks."""
    stacks: list[tuple[Any, dict[int, PolicyPlan]]] = []
    for position, policy in enumerate(plan.policies):
        if policy.settings.script is not None:
            continue
        settings = replace(policy.settings, load=None, load_policy=None)
        key = Sizes.of(policy, plan.env, codecs), settings, policy.model
        with_room = (m for other, m in reversed(stacks) if other == key and len(m) < MOST_STACKED)
        can_stack = policy.model.kind != "cnn" and not policy.model.users_code
        can_stack &= policy.traits.stacked or not settings.learns
        if can_stack and (members := next(with_room, None)):
            members[position] = policy
        else:
            stacks.append((key, {position: policy}))
    return [(key[0], members) for key, members in stacks]
