"""One policy as a torch module, from raw observations to actions in the space's units."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from runner.core.facts import EnvFacts
from runner.core.plan import PolicyPlan
from runner.core.space import KeyPath
from runner.environments.spaces.codecs import Codecs
from runner.environments.spaces.observations import ObservationCodec
from runner.environments.spaces.picking import PickCodec
from runner.environments.spaces.scaling import Scaling
from runner.models.distributions import Distribution, UsersDistribution
from runner.models.items import Items
from runner.models.stack import PolicyStack, Tensors
from runner.studies.export.ports import Port, leaf_ports
from runner.studies.export.sampling import noise_width, sample

Leaves = dict[KeyPath, Tensor]
Play = Literal["greedy", "own noise", "given noise"]  # the last two sample
EXAMPLE_BATCH = 2  # torch.export takes a size of 1 for a constant
EXAMPLE_ITEMS = 5
EXACT_IN_FLOAT32 = (torch.bool, torch.int8, torch.uint8, torch.int16, torch.float16, torch.float32)


class Program(nn.Module):
    """The module that is exported. Its stack holds one policy.

    `forward` takes `inputs` and gives `outputs`, in order.
    """

    def __init__(
        self, stack: PolicyStack, policy: PolicyPlan, facts: EnvFacts, codecs: Codecs, play: Play
    ) -> None:
        super().__init__()
        self.stack, self.actor, self.head = stack, stack.network, stack.head
        self.encoder, self.play = stack.encoder, play
        self.requires_grad_(False)
        roles = [facts.agents[agent] for agent in policy.agents] or [policy.role]
        readers = [codecs.observation[role] for role in roles]
        writers = [codecs.action[role] for role in roles]
        self.reader, self.writer = readers[0], writers[0]
        self.picking = PickProgram(self.writer) if isinstance(self.writer, PickCodec) else None
        # A row for each agent: how its actions scale, and where the categories start, in its
        # observation and then in the items of each list. A pick's mask gives its count of actions.
        scalings = [
            each.scalings[policy.stretches][: 1 if self.picking else None] for each in writers
        ]
        starts = [[c.category_starts() for c in (r, *r.item_codecs.values())] for r in readers]
        rows = [[*a, *b] for a, b in zip(scalings, starts, strict=True)]
        tables = [np.array(column) for column in zip(*rows, strict=True)]
        by_agent = policy.model.agent_id or any((table != table[0]).any() for table in tables)
        self.tables = [torch.from_numpy(table if by_agent else table[:1]) for table in tables]
        positions = {agent: position for position, agent in enumerate(facts.agents)}
        self.positions = torch.tensor([positions[agent] for agent in policy.agents])

        self.inputs = leaf_ports("observation", [reader.space for reader in readers])
        self.outputs = leaf_ports("action", [writer.space for writer in writers])
        if flags := self.writer.declared.flags:
            blocks = [{"path": p, "flags": leaf.choices()} for p, leaf in self.writer.discrete]
            used = not facts.masked.isdisjoint(policy.agents)
            details = {"blocks": blocks, "used_in_training": used}
            if isinstance(self.writer, PickCodec):
                path, _ = self.reader.layout.lists[self.writer.position]
                length = next(port for port in self.inputs if port.details["path"] == path)
                details |= {"fixed_before": self.writer.before, "fixed_after": self.writer.after}
                details |= {"picks_from": self.writer.pick.name, "length": length.name}
            shape = ("actions",) if self.picking else (flags,)
            self.inputs.append(Port("mask", "mask", "bool", shape, details))
        if size := stack.network.memory_size:
            self.inputs.append(Port("memory", "memory", "float32", (size,)))
            self.outputs.append(Port("next_memory", "memory", "float32", (size,)))
        if by_agent:
            self.inputs.append(Port("agent", "agent", "int64", ()))
        if play == "given noise":
            self.inputs.append(Port("noise", "noise", "float32", (noise_width(self.head),)))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        given = {port.name: tensor for port, tensor in zip(self.inputs, inputs, strict=True)}
        count, agent = inputs[0].shape[0], given.get("agent")
        tables = [table if agent is None else table[agent] for table in self.tables]
        scaling_end = len(tables) - 1 - len(self.reader.item_codecs)
        scaling, (starts, *item_starts) = tables[:scaling_end], tables[scaling_end:]

        leaves = {p.details["path"]: given[p.name] for p in self.inputs if p.kind == "observation"}
        flat = _flat(self.reader, leaves, starts, axes=1)
        image = _columns(self.reader, leaves, self.reader.byte, torch.float32, axes=1)
        lists, legal = self._lists(given, item_starts), given.get("mask")
        if self.picking:
            legal = self.picking.apply(given["mask"], lists)
        x = Tensors(
            flat=None if flat is None else flat[None],
            image=image[0][None] if image else None,
            lists=[Items.of_padded(*each) for each in lists],
            mask=None if legal is None else legal[None],
            state=None,
            agent=None if agent is None else self.positions[agent][None],
        )
        before = given["memory"] if "memory" in given else torch.zeros(count, 0)
        distribution, memory = self.stack.distribution(x, before[None])
        chosen = self._choose(distribution, count, given).double()
        if self.picking:
            values = self.picking.action(chosen, given["mask"]) + scaling[0]
        else:
            values = Scaling(*scaling).scale(chosen, xp=torch)
        return tuple(
            memory[0]
            if port.kind == "memory"
            else values[:, self.writer.columns[port.details["path"]]]
            .to(getattr(torch, port.dtype))
            .reshape(count, *port.shape)
            for port in self.outputs
        )

    def _choose(self, distribution: Distribution, count: int, given: dict[str, Tensor]) -> Tensor:
        if self.play == "greedy":
            return distribution.mode()[0]
        if isinstance(distribution, UsersDistribution):  # which draws from torch's generator
            return distribution.sample(np.random.default_rng())[0]
        if self.play == "own noise":
            return sample(distribution, torch.rand(count, noise_width(self.head)))
        return sample(distribution, given["noise"])

    def _lists(self, given: dict[str, Tensor], starts: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
        """Each one's items as [batch, items, width], and its lengths."""
        lists, reader = [], self.reader
        for (i, codec), start in zip(reader.item_codecs.items(), starts, strict=True):
            length, *ports = (
                p for p in self.inputs if p.details.get("path") == reader.leaves[i][0]
            )
            leaves = {port.details["item_path"]: given[port.name] for port in ports}
            items = _flat(codec, leaves, start[:, None], axes=2)
            assert items is not None
            lists.append((items, given[length.name]))
        return lists

    @property
    def dynamic_shapes(self) -> tuple[Any, ...]:
        dims: dict[str, Any] = {}
        shapes = [("batch", *port.shape) for port in self.inputs]
        for name in (size for shape in shapes for size in shape if isinstance(size, str)):
            dims.setdefault(name, torch.export.Dim(name))
        return (tuple({n: dims[size] for n, size in enumerate(s) if size in dims} for s in shapes),)

    def _example(self, port: Port) -> Tensor:
        sizes = {"actions": self.writer.layout.flags + 2 * EXAMPLE_ITEMS}
        shape = [sizes.get(n, EXAMPLE_ITEMS) if isinstance(n, str) else n for n in port.shape]
        filler = port.kind in ("mask", "length")
        return torch.full((EXAMPLE_BATCH, *shape), filler, dtype=getattr(torch, port.dtype))

    def export(self) -> torch.export.ExportedProgram:
        example = tuple(map(self._example, self.inputs))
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


class PickProgram:
    """What `PickCodec` does to masks and actions, in torch.

    Its masks are the env's, [batch, actions], whose width says how many actions there are.
    """

    def __init__(self, codec: PickCodec) -> None:
        self.codec = codec

    def apply(self, mask: Tensor, lists: list[tuple[Tensor, Tensor]]) -> Tensor:
        """Returns the policy's mask. It also takes the padding off the picked list in `lists`."""
        codec, actions = self.codec, mask.shape[1]
        items, length = lists[codec.position]
        places = torch.arange(items.shape[1])
        exists = places < length[:, None]
        legal = mask[:, (codec.before + places).clamp(max=actions - 1)] & exists
        legal = legal & (places < actions - codec.fixed)
        if codec.padded:
            is_real = legal | (exists & ((items != 0).sum(2) > 0))
            lists[codec.position] = items, (is_real * (places + 1)).amax(1)
        fixed = torch.arange(codec.fixed)
        fixed = torch.where(fixed < codec.before, fixed, fixed + actions - codec.fixed)
        return torch.cat([mask[:, fixed], legal], 1) if codec.fixed else legal

    def action(self, chosen: Tensor, mask: Tensor) -> Tensor:
        """The env's action, counted from 0."""
        codec = self.codec
        most_items = torch.ones_like(mask, dtype=torch.int64).sum(1, keepdim=True) - codec.fixed
        moved = torch.where(chosen < codec.fixed, chosen + most_items, chosen - codec.after)
        return torch.where(chosen < codec.before, chosen, moved)


def _flat(codec: ObservationCodec, leaves: Leaves, starts: Tensor, axes: int) -> Tensor | None:
    """The codec's `flat` columns. Each leaf has so many `axes` before its own."""
    # Some runtimes lack float64, so it is used only for inputs that float32 would round.
    exact = all(leaves[codec.leaves[i][0]].dtype in EXACT_IN_FLOAT32 for i in codec.real)
    dtype = torch.float64 if codec.layout.flat_dtype is np.float64 and not exact else torch.float32
    blocks = _columns(codec, leaves, codec.real, dtype, axes)
    categories = _columns(codec, leaves, codec.category, torch.int64, axes)
    blocks += [(block - starts).to(dtype) for block in categories]
    return torch.cat(blocks, -1) if blocks else None


def _columns(
    codec: ObservationCodec, leaves: Leaves, which: list[int], dtype: torch.dtype, axes: int
) -> list[Tensor]:
    """The leaves at those positions side by side; or nothing."""
    named = ((leaves[codec.leaves[i][0]], codec.leaves[i][1].size) for i in which)
    blocks = [x.reshape(*x.shape[:axes], size).to(dtype) for x, size in named]
    return [torch.cat(blocks, -1)] if blocks else []
