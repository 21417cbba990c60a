"""One policy as a torch module, from raw observations to actions in the space's units."""

from __future__ import annotations

from typing import Any, Literal, cast

import numpy as np
import torch
from torch import Tensor, nn

from runner.core.plan import Plan, PolicyPlan
from runner.core.space import KeyPath
from runner.environments.spaces.codecs import Codecs
from runner.environments.spaces.observations import ObservationCodec
from runner.environments.spaces.picking import PickCodec
from runner.environments.spaces.scaling import Scaling
from runner.models.distributions import Distribution, UsersDistribution
from runner.models.items import Items
from runner.models.stack import PolicyStack, Tensors
from runner.studies.export.messages import message
from runner.studies.export.picking import PickProgram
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
        self, stack: PolicyStack, policy: PolicyPlan, plan: Plan, codecs: Codecs, play: Play
    ) -> None:
        super().__init__()
        self.stack, self.actor, self.head = stack, stack.network, stack.head
        self.encoder, self.play, self.codecs, facts = stack.encoder, play, codecs, plan.env
        self.requires_grad_(False)
        roles = [facts.agents[agent] for agent in policy.agents] or [policy.role]
        self.role = min(roles, key=lambda role: codecs.observation[role].padding)
        readers = [codecs.observation[role] for role in roles]
        writers = [codecs.action[role] for role in roles]
        self.reader, self.writer = codecs.observation[self.role], writers[0]
        self.picking = PickProgram(self.writer) if isinstance(self.writer, PickCodec) else None
        # A row for each agent: how its actions scale, and where the categories start, in its
        # observation and then in the items of each list. A pick's mask gives its count of actions.
        scalings = [each.scalings[policy.stretches] for each in writers]
        if self.picking:
            scalings = [
                each._replace(high=np.append(each.low[0], each.high[1:])) for each in scalings
            ]
        starts = [[c.category_starts() for c in (r, *r.item_codecs.values())] for r in readers]
        rows = [[*a, *b] for a, b in zip(scalings, starts, strict=True)]
        tables = [np.array(column) for column in zip(*rows, strict=True)]
        is_named = plan.communicates and any(each.model.agent_id for each in plan.policies)
        by_agent = (
            policy.model.agent_id or is_named or any((table != table[0]).any() for table in tables)
        )
        self.tables = [torch.from_numpy(table if by_agent else table[:1]) for table in tables]
        positions = {agent: position for position, agent in enumerate(facts.agents)}
        self.positions = torch.tensor([positions[agent] for agent in policy.agents])

        self.inputs = leaf_ports("observation", [each.space for each in (self.reader, *readers)])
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
            others = self.writer.layout.others.flags
            shape = ("actions", 1 + others)[: 1 + bool(others)] if self.picking else (flags,)
            self.inputs.append(Port("mask", "mask", "bool", shape, details))
        if size := stack.network.memory_size:
            self.inputs.append(Port("memory", "memory", "float32", (size,)))
            self.outputs.append(Port("next_memory", "memory", "float32", (size,)))
        if facts.moving_bounds and (reals := len(self.writer.layout.bounded)):
            self.inputs += [Port(side, side, "float64", (reals,)) for side in ("low", "high")]
        width = codecs.message_starts[-1] + 1
        if policy.model.communication:
            self.inputs.append(Port("heard_length", "heard_length", "int64", ()))
            self.inputs.append(Port("heard", "heard", "float64", ("speakers", width)))
        if plan.communicates:
            self.outputs.append(Port("message", "message", "float64", (width,)))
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
        heard = [(given["heard"], given["heard_length"])] if "heard" in given else []
        x = Tensors(
            flat=None if flat is None else flat[None],
            image=image[0][None] if image else None,
            lists=[Items.of_padded(*each) for each in lists + heard],
            mask=None if legal is None else legal[None],
            state=None,
            agent=None if agent is None else self.positions[agent][None],
        )
        before = given["memory"] if "memory" in given else torch.zeros(count, 0)
        distribution, memory = self.stack.distribution(x, before[None])
        chosen = self._choose(distribution, count, given).double()
        values = self._in_units(chosen, Scaling(*scaling), given)
        further = {"memory": memory[0]}
        if self.outputs[-1].kind == "message":
            position = torch.zeros(count) if x.agent is None else x.agent[0]
            further["message"] = message(
                self.codecs, self.role, [flat, *image, None][:2], lists, position
            )
        return tuple(
            further[port.kind]
            if port.kind in further
            else values[:, self.writer.columns[port.details["path"]]]
            .to(getattr(torch, port.dtype))
            .reshape(count, *port.shape)
            for port in self.outputs
        )

    def _in_units(self, chosen: Tensor, scaling: Scaling, given: dict[str, Tensor]) -> Tensor:
        if "low" in given:
            choices = len(self.writer.layout.choices)
            low, high = (
                torch.cat([own[:, :choices].expand(chosen.shape[0], -1), given[side]], 1)
                for side, own in (("low", scaling.low), ("high", scaling.high))
            )
            scaling = scaling.moved(low, high, xp=torch)
        if not self.picking:
            return cast(Tensor, scaling.scale(chosen, xp=torch))
        pick = self.picking.action(chosen[:, :1], given["mask"]) + scaling.low[:, :1]
        if chosen.shape[1] == 1:
            return cast(Tensor, pick)
        return torch.cat([pick, scaling.scale(chosen, xp=torch)[:, 1:]], 1)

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
        filler = port.kind in ("mask", "length", "heard_length", "high")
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


def _flat(codec: ObservationCodec, leaves: Leaves, starts: Tensor, axes: int) -> Tensor | None:
    """The codec's `flat` columns. Each leaf has so many `axes` before its own."""
    # Some runtimes lack float64, so it is used only for inputs that float32 would round.
    exact = all(leaves[codec.leaves[i][0]].dtype in EXACT_IN_FLOAT32 for i in codec.real)
    dtype = torch.float64 if codec.layout.flat_dtype is np.float64 and not exact else torch.float32
    blocks = _columns(codec, leaves, codec.real, dtype, axes)
    categories = _columns(codec, leaves, codec.category, torch.int64, axes)
    blocks += [(block - starts).to(dtype) for block in categories]
    blocks = [nn.functional.pad(blocks[0], (0, codec.padding))] if codec.padding else blocks
    return torch.cat(blocks, -1) if blocks else None


def _columns(
    codec: ObservationCodec, leaves: Leaves, which: list[int], dtype: torch.dtype, axes: int
) -> list[Tensor]:
    """The leaves at those positions side by side; or nothing."""
    named = ((leaves[codec.leaves[i][0]], codec.leaves[i][1].size) for i in which)
    blocks = [x.reshape(*x.shape[:axes], size).to(dtype) for x, size in named]
    return [torch.cat(blocks, -1)] if blocks else []
