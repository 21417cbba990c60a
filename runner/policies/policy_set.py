"""All of a run's policies, and the one path by which they act."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from runner.data.batch import Inputs
from runner.data.findings import fault
from runner.data.plan import EnvFacts, PolicyPlan
from runner.policies.scripts import RANDOM, Script
from runner.policies.sizes import Sizes
from runner.policies.stack import PolicyStack, Tensors
from runner.spaces.codecs import Codecs

MOST_STACKED = 8  # more would not be faster: their activations outgrow the cache


@dataclass
class Route:
    """Which rows go to a stack, laid out as [members, n]. Gaps repeat a row and are dropped."""

    stack: PolicyStack
    grid: np.ndarray
    real: np.ndarray | slice  # of the flattened grid
    rows: np.ndarray  # grid.flat[real]


class PolicySet:
    def __init__(
        self,
        policies: Sequence[PolicyPlan],
        facts: EnvFacts,
        codecs: Codecs,
        seed: int,
        device: str = "cpu",
    ) -> None:
        self.policies, self.codecs, self.device = list(policies), codecs, device
        self.index = {policy.id: i for i, policy in enumerate(policies)}
        self.kind = np.array([codecs.layout_of[policy.role] for policy in policies])
        self.random = np.array([policy.settings.script == RANDOM for policy in policies])
        self.scripts = {
            i: Script(policy.settings.script, policy.id)
            for i, policy in enumerate(policies)
            if policy.settings.script not in (None, RANDOM)
        }
        groups: list[tuple[Any, list[PolicyPlan]]] = []
        for policy in (p for p in policies if p.settings.script is None):
            settings = replace(policy.settings, load=None, load_policy=None)
            key = Sizes.of(policy, facts, codecs), settings, policy.model
            open_groups = (g for k, g in reversed(groups) if k == key and len(g) < MOST_STACKED)
            if policy.model.built_in_mlp and (group := next(open_groups, None)):
                group.append(policy)
            else:
                groups.append((key, [policy]))
        self.stacks = [PolicyStack(members, key[0], seed, device) for key, members in groups]
        self.stack_of, self.member_of = np.full(len(policies), -1), np.zeros(len(policies), int)
        for number, stack in enumerate(self.stacks):
            own = [self.index[member.id] for member in stack.members]
            self.stack_of[own], self.member_of[own] = number, range(len(own))
        self.memory_size = max((sum(stack.memory_sizes) for stack in self.stacks), default=0)
        self._routes: dict[int, tuple[bytes, list[Route]]] = {}

    def place(self, policy_id: str) -> tuple[PolicyStack, int]:
        index = self.index[policy_id]
        return self.stacks[self.stack_of[index]], int(self.member_of[index])

    def acting_weights(self) -> list[dict[str, Any]]:
        # A critic with a memory has to run along, so that rows can hold that memory.
        return [stack.snapshot(critic=stack.memory_sizes[1] > 0) for stack in self.stacks]

    def restore(self, states: list[dict[str, Any]]) -> None:
        for stack, state in zip(self.stacks, states, strict=True):
            stack.restore(state)

    def act(
        self,
        kind: int,
        policy: np.ndarray,
        inputs: Inputs,
        memory: np.ndarray,
        rng: np.random.Generator,
        greedy: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Actions and their log-probabilities; `memory` moves on in place.

        `policy` gives each row's policy. Rows of users' scripts are left for the caller to fill.
        """
        layout = self.codecs.layouts[kind][1]
        action = np.zeros((len(policy), layout.width), np.float32)
        log_prob = np.zeros(len(policy), np.float32)
        for route in self._route(kind, policy):
            with torch.inference_mode(), route.stack.blame():
                results = self._run(route, inputs, memory, rng, greedy)
            chosen, log_p, after = (r.flatten(0, 1).cpu().numpy()[route.real] for r in results)
            if not np.isfinite(log_p).all():
                message = f"policy {route.stack.members[0].id}, or one stacked with it, gives NaN"
                raise fault("diverged", message, help="lower policy.lr, or check your network")
            action[route.rows], log_prob[route.rows] = chosen, log_p
            memory[route.rows, : after.shape[1]] = after
        if (random := self.random[policy]).any():
            action[random] = layout.random(inputs.mask[random], rng)
        return action, log_prob

    def _run(
        self,
        route: Route,
        inputs: Inputs,
        memory: np.ndarray,
        rng: np.random.Generator,
        greedy: bool,
    ) -> tuple[torch.Tensor, ...]:
        stack = route.stack

        def laid_out(column: np.ndarray | None) -> Any:
            return (
                None
                if column is None
                else torch.from_numpy(column.take(route.grid, 0)).to(self.device)
            )

        x, (actors, critics) = Tensors(*map(laid_out, stack.columns(inputs))), stack.memory_sizes
        distribution, after = stack.policy(x, laid_out(memory[:, :actors]))
        if critics:
            after = torch.cat(
                [after, stack.value(x, laid_out(memory[:, actors : actors + critics]))[1]], -1
            )
        action = distribution.mode() if greedy else distribution.sample(rng)
        return action, distribution.score(action).log_prob, after

    def _route(self, kind: int, policy: np.ndarray) -> list[Route]:
        key = policy.tobytes()
        if self._routes.get(kind, (None,))[0] != key:
            routes, stack_of = [], self.stack_of[policy]
            for number in np.unique(stack_of[stack_of >= 0]):
                stack, rows = self.stacks[number], np.flatnonzero(stack_of == number)
                grid = spread(self.member_of[policy[rows]], len(stack.members))
                real = np.flatnonzero(grid >= 0) if grid.size > len(rows) else slice(None)
                routes.append(Route(stack, rows[grid], real, rows[grid].ravel()[real]))
            self._routes[kind] = key, routes
        return self._routes[kind][1]


def spread(member: np.ndarray, members: int) -> np.ndarray:
    """[members, most]: the positions that belong to each member, in order, padded with -1."""
    if members == 1:
        return np.arange(len(member))[None]
    counts = np.bincount(member, minlength=members)
    grid = np.full((members, counts.max()), -1)
    grid[np.arange(grid.shape[1]) < counts[:, None]] = np.argsort(member, kind="stable")
    return grid
