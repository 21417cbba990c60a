"""The dense rollout: a batched env and its policies play many steps as tensors on one device.

The steps go onto a tape, from which the general rollout then checks and books them. So batches,
metrics, findings and checkpoints come from the same code either way.
"""

from __future__ import annotations

from collections import deque
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from runner.core.findings import fault
from runner.core.seeds import derive
from runner.environments.adapters.isaac import IsaacBridge
from runner.environments.spaces.scaling import Scaling
from runner.environments.vector.batched import BatchedVectorEnv
from runner.environments.vector.tape import Tape
from runner.models.devices import on_device
from runner.models.policy_set import require_finite
from runner.models.stack import PolicyStack, Tensors
from runner.process.watchdog import WATCHDOG
from runner.rollout.collector import Collector
from runner.rollout.request import PlayRequest

MOST_AHEAD = 64  # steps, which bounds the device's memory for the tape
# By agent, for all copies: a policy's rows, their log-probabilities, and the rows as scaled.
Decided = list[tuple[Tensor, Tensor, Tensor]]


class DenseCollector(Collector):
    """A collector that plays ahead on the env's device."""

    vector: BatchedVectorEnv
    tape: Tape | None = None

    def _advance(self, request: PlayRequest, most: int) -> int:
        if obstacle := self._obstacle(request):
            message = f"resources.dense=true does not work with {obstacle}"
            raise fault("bad-value", message, help="leave resources.dense out")
        if request.actors:  # they need the host, but PPO has them only early in a run
            return super()._advance(request, most)
        with self.vector.blame("step", ours=True):
            decided = self._play_ahead(tape := self._tape(), min(most, MOST_AHEAD))
        self.env_seconds, tape.seconds = self.env_seconds + tape.seconds, 0.0
        steps = len(decided)
        while decided:
            with self.vector.blame("step"):  # a GPU may only now raise the env's error
                actions = self._book_actions(decided.popleft())
            self._restart(request, self._step(request, actions))
        return steps

    def _obstacle(self, request: PlayRequest) -> str:
        """What needs the host between two steps, if anything does."""
        vector, facts, policies = self.vector, self.plan.env, self.policy_set
        if not isinstance(vector, BatchedVectorEnv):
            return "an env that is not batched"
        stacks = cast(list[PolicyStack], policies.stacks)
        codecs, actions = vector.codecs, [role.action for role in facts.roles]
        device = self._device()
        obstacles = {
            "an env whose tensors are not where the policies act": not device
            or any(stack.observations.mean.device != device for stack in stacks),
            "Isaac Lab's copies, unless all play to their end": isinstance(vector.env, IsaacBridge)
            and (vector.env.size != vector.count or vector.max_steps),
            "observations other than a Box of numbers": any(
                codec.space.kind != "Box" or codec.layout.reals != codec.space.size
                for codec in codecs.observation
            ),
            "nested, one-hot or whole-numbered Box actions": vector.action_form == "one_hot"
            or any(space.nested or (space.kind == "Box" and space.integer) for space in actions),
            "masks": facts.masked or vector.mask_method,
            "memories or messages": policies.memory_size or self.plan.communicates,
            "scripts or greedy policies": np.any(self.acting.greedy | policies.always_greedy)
            or (policies.stack_of < 0).any(),
            "seats that change hands": request.assigner.varies,
            "bounds that change": facts.moving_bounds or self.acting.trained_codecs,
            "schedules, or metrics from attributes": vector.attributes or vector.metrics.attributes,
            "repairs of values that are not finite": "not-finite" in self.plan.settings.check.allow,
        }
        return next((words for words, holds in obstacles.items() if holds), "")

    def _device(self) -> torch.device | None:
        """Of the env's tensors, if it works in torch."""
        vector = self.vector
        if isinstance(vector.env, IsaacBridge):
            return torch.empty(0, device=vector.env.first.device).device
        example = vector.convert(np.empty(0))
        return example.device if isinstance(example, Tensor) else None

    def _tape(self) -> Tape:
        vector, has_state = self.vector, bool(self.vector.central_state.codec)
        if self.tape is None and isinstance(vector.env, IsaacBridge):
            self.tape = vector.env.envs[0] = Tape(vector.env.envs[0], has_state)
        elif self.tape is None:
            self.tape = vector.env = Tape(vector.env, has_state)
        return self.tape

    def _play_ahead(self, tape: Tape, most: int) -> deque[Decided]:
        """It stops where all copies end together, since that reset begins a new episode log."""
        vector, (env_copy,) = self.vector, self.vector.env_copies
        isaac = isinstance(vector.env, IsaacBridge)
        players, decided = DensePlayers(self, str(self._device())), deque[Decided]()
        seen, age = players.latest, on_device(vector.episode_steps, players.device)
        while len(decided) < most:
            WATCHDOG.beats += 1
            decided.append(players.decide(seen, self.rng))
            actions = players.actions(decided[-1], as_columns=isaac)
            result = tape.record(partial(tape.env.step, actions))
            try:
                observations, _, *flags, _ = result
                terminated, truncated = map(players.for_all_agents, flags)
                age = age + 1
                over = terminated | truncated | (age == (vector.max_steps or 0))
                # The host must know this one number, to call `reset`.
                if (ended := int(over.sum())) == vector.count:
                    break
                if ended and not isaac:
                    seed = derive(env_copy.seed, env_copy.steps + len(decided))
                    reset = partial(tape.env.reset, seed=seed, options={"reset_mask": over.clone()})
                    observations, _ = tape.record(reset)
                seen, age = players.rows(observations), age * ~over
            except (TypeError, ValueError, LookupError, RuntimeError):
                break  # the tape ends in an exception or an odd result, which booking will explain
        return decided

    def _book_actions(self, decided: Decided) -> np.ndarray:
        """Fills in the open rows, and returns what the env was given, with a row for each seat."""
        vector, decisions = self.vector, self.decisions
        values = np.zeros((*vector.grid.shape, vector.codecs.action_width))
        for column, tensors in enumerate(decided):
            action, log_prob, scaled = (each.cpu().numpy() for each in tensors)
            seats, layout = vector.grid[:, column], vector.codecs.layout_of[vector.roles[column]]
            policy, inputs, memory = decisions.open_rows(layout, seats)
            require_finite(log_prob, self.plan.policies[policy[0]].id)
            if not inputs.mask.all():
                message = "an action mask has come, which the dense rollout would play past"
                raise fault("bad-value", message, help="leave resources.dense out")
            decisions.decide(layout, seats, action, log_prob, memory)
            values[:, column, : scaled.shape[1]] = scaled
        return values.reshape(vector.grid.size, -1)


class DensePlayers:
    """The policies in a batched env's seats, with all that they need on its device.

    They draw what they would draw in the general rollout.
    """

    def __init__(self, collector: DenseCollector, device: str) -> None:
        self.vector = vector = collector.vector
        self.device, decisions, policies = device, collector.decisions, collector.policy_set
        layouts = [vector.codecs.layout_of[role] for role in vector.roles]
        # By layout: the positions of its agents, and the rows of their seats, copy by copy.
        self.columns = {
            layout: [column for column, own in enumerate(layouts) if own == layout]
            for layout in sorted(set(layouts))
        }
        self.latest: dict[int, Tensor] = {}
        self.routes: dict[int, list[tuple[Any, ...]]] = {}
        here = partial(on_device, device=device)
        for layout, columns in self.columns.items():
            policy, inputs, _ = decisions.open_rows(layout, vector.grid[:, columns].ravel())
            self.latest[layout] = here(inputs.flat)
            self.routes[layout] = [
                (r.stack, *map(here, (r.grid, inputs.agent[r.grid], real, r.rows)))
                for r in policies.routes_for(layout, policy)
                for real in [np.arange(r.grid.size)[r.real]]
            ]
        self.codecs = [vector.codecs.action[role] for role in vector.roles]
        stretches = policies.stretches[decisions.policy[vector.grid[0]]].tolist()
        self.scalings = [
            Scaling._make(map(here, codec.scalings[stretched]))
            for codec, stretched in zip(self.codecs, stretches, strict=True)
        ]

    def rows(self, observations: Any) -> dict[int, Tensor]:
        """The env's observations, in the form of `latest`."""
        agents, count = self.vector.agents, self.vector.count
        return {
            layout: torch.stack([observations[agents[c]].reshape(count, -1) for c in columns], 1)
            .view_as(self.latest[layout])
            .to(self.latest[layout])
            for layout, columns in self.columns.items()
        }

    def for_all_agents(self, flags: Any) -> Tensor:
        """A flag for each copy. Isaac Lab has one for each agent."""
        each = flags.values() if isinstance(flags, dict) else [flags]
        given = [torch.as_tensor(flag, device=self.device) for flag in each]
        return torch.stack(given).reshape(len(given), self.vector.count).bool().all(0)

    @torch.no_grad()
    def decide(self, seen: dict[int, Tensor], rng: np.random.Generator) -> Decided:
        decided = {}
        for layout, columns in self.columns.items():
            flat, width = seen[layout], self.codecs[columns[0]].layout.width
            chosen = flat.new_empty(len(flat), width + 1, dtype=torch.float32)
            for stack, grid, agent, real, rows in self.routes[layout]:
                with stack.blame():
                    x = Tensors(flat[grid], None, None, None, None, agent)
                    distribution, _ = stack.distribution(x, chosen.new_empty(*grid.shape, 0))
                    log_prob = distribution.log_prob(action := distribution.sample(rng))
                chosen[rows] = torch.cat([action, log_prob[..., None]], -1).flatten(0, 1)[real]
            by_agent = chosen.view(-1, len(columns), width + 1).unbind(1)
            for column, own in zip(columns, by_agent, strict=True):
                # A NaN is reported later, and must not reach the env before that.
                scaled = self.scalings[column].scale(own[:, :-1].nan_to_num().double(), torch)
                decided[column] = own[:, :-1], own[:, -1], scaled
        return [decided[column] for column in sorted(decided)]

    def actions(self, decided: Decided, as_columns: bool) -> dict[Any, Tensor]:
        """As the env takes them. Isaac Lab takes even a single number as a column."""
        actions = {}
        for agent, codec, (*_, scaled) in zip(
            self.vector.agents, self.codecs, decided, strict=True
        ):
            shape = codec.space.shape or (1,) * as_columns
            dtype = getattr(torch, codec.space.dtype)
            actions[agent] = scaled.to(dtype, copy=True).reshape(len(scaled), *shape)
        return actions
