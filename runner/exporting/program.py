"""One policy as a torch module, from raw observations to greedy actions in the space's units."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from runner.data.plan import EnvFacts, PolicyPlan
from runner.data.space import KeyPath, Space
from runner.policies.stack import PolicyStack, Tensors
from runner.spaces.actions import scale
from runner.spaces.codecs import Codecs

EXAMPLE_BATCH = 2  # torch.export takes a batch of 1 for a constant


@dataclass(frozen=True)
class Port:
    """An input or output. `shape` leaves the batch's axis out."""

    name: str
    kind: str  # observation, mask, memory, agent or action
    dtype: str
    shape: tuple[int, ...]
    details: dict[str, Any] = field(default_factory=dict)


class Program(nn.Module):
    """The module that is exported. Its stack holds one policy.

    `forward` takes `inputs` and gives `outputs`, in order.
    """

    def __init__(
        self, stack: PolicyStack, policy: PolicyPlan, facts: EnvFacts, codecs: Codecs
    ) -> None:
        super().__init__()
        self.stack, self.actor, self.head = stack, stack.network, stack.head
        self.requires_grad_(False)
        roles = [facts.agents[agent] for agent in policy.agents] or [policy.role]
        readers = [codecs.observation[role] for role in roles]
        writers = [codecs.action[role] for role in roles]
        self.reader, self.writer, layout = readers[0], writers[0], readers[0].layout
        # A row for each agent: where its categories start, and how its actions scale.
        tables = [
            np.array([reader.category_starts() for reader in readers]),
            *map(np.array, zip(*(writer.scaling for writer in writers), strict=True)),
        ]
        by_agent = policy.model.agent_id or any((table != table[0]).any() for table in tables)
        self.tables = [torch.from_numpy(table if by_agent else table[:1]) for table in tables]
        positions = {agent: position for position, agent in enumerate(facts.agents)}
        self.positions = torch.tensor([positions[agent] for agent in policy.agents])

        self.inputs = _leaves("observation", [reader.space for reader in readers])
        self.outputs = _leaves("action", [writer.space for writer in writers])
        # Some runtimes lack float64, so it is used only for inputs that float32 would round.
        rounded = any(not np.can_cast(self.inputs[i].dtype, np.float32) for i in self.reader.real)
        precise = rounded and layout.flat_dtype is np.float64
        self.flat_dtype = torch.float64 if precise else torch.float32
        if flags := self.writer.layout.flags:
            blocks = [{"path": p, "flags": leaf.choices()} for p, leaf in self.writer.discrete]
            used = not facts.masked.isdisjoint(policy.agents)
            details = {"blocks": blocks, "used_in_training": used}
            self.inputs.append(Port("mask", "mask", "bool", (flags,), details))
        if size := stack.network.memory_size:
            self.inputs.append(Port("memory", "memory", "float32", (size,)))
            self.outputs.append(Port("next_memory", "memory", "float32", (size,)))
        if by_agent:
            self.inputs.append(Port("agent", "agent", "int64", ()))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        given = {port.name: tensor for port, tensor in zip(self.inputs, inputs, strict=True)}
        reader, count, agent = self.reader, inputs[0].shape[0], given.get("agent")
        starts, low, high, span, whole = (t if agent is None else t[agent] for t in self.tables)

        def columns(which: list[int], dtype: torch.dtype) -> list[Tensor]:
            blocks = [inputs[i].reshape(count, reader.leaves[i][1].size).to(dtype) for i in which]
            return [torch.cat(blocks, 1)] if blocks else []

        flat = columns(reader.real, self.flat_dtype)
        flat += [(b - starts).to(self.flat_dtype) for b in columns(reader.category, torch.int64)]
        image = columns(reader.byte, torch.float32)
        x = Tensors(
            flat=torch.cat(flat, 1)[None] if flat else None,
            image=image[0][None] if image else None,
            mask=given["mask"][None] if "mask" in given else None,
            state=None,
            agent=None if agent is None else self.positions[agent][None],
        )
        before = given["memory"] if "memory" in given else torch.zeros(count, 0)
        distribution, memory = self.stack.distribution(x, before[None])
        values = scale(distribution.mode()[0].double(), low, high, span, whole, xp=torch)
        return tuple(
            memory[0]
            if port.kind == "memory"
            else values[:, self.writer.columns[port.details["path"]]]
            .to(getattr(torch, port.dtype))
            .reshape(count, *port.shape)
            for port in self.outputs
        )

    @property
    def dynamic_shapes(self) -> tuple[Any, ...]:
        batch = torch.export.Dim("batch")
        return (tuple({0: batch} for _ in self.inputs),)

    def export(self) -> torch.export.ExportedProgram:
        example = tuple(
            torch.full(
                (EXAMPLE_BATCH, *port.shape), port.kind == "mask", dtype=getattr(torch, port.dtype)
            )
            for port in self.inputs
        )
        exported = torch.export.export(
            self, example, dynamic_shapes=self.dynamic_shapes, strict=False
        )
        # torch.export.save fails on views of one matrix, and on NumPy's empty arrays.
        for tensor in (
            *self.parameters(),
            *exported.state_dict.values(),
            *exported.constants.values(),
        ):
            if isinstance(tensor, Tensor):
                tensor.data = tensor.detach().clone(memory_format=torch.contiguous_format)
        return exported


def _leaves(kind: str, spaces: list[Space]) -> list[Port]:
    """A port for each leaf, with a type that holds the values of all these agents' spaces."""
    every = [dict(space.leaves()) for space in spaces]
    names = distinct(_identifier(kind, path) for path in every[0])
    return [
        Port(
            name,
            kind,
            np.result_type(*{leaves[path].dtype for leaves in every}).name,
            leaf.shape,
            {"path": path},
        )
        for name, (path, leaf) in zip(names, every[0].items(), strict=True)
    ]


def _identifier(kind: str, path: KeyPath) -> str:
    return re.sub(r"\W+", "_", "_".join(map(str, (kind, *path))), flags=re.ASCII)


def distinct(names: Iterable[str]) -> Sequence[str]:
    """With a number after those that an earlier one took, whatever the case."""
    taken: dict[str, str] = {}
    for name in names:
        candidate, number = name, 1
        while candidate.casefold() in taken:
            candidate = f"{name}_{(number := number + 1)}"
        taken[candidate.casefold()] = candidate
    return list(taken.values())
