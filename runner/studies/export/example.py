"""How to act with the exported policy in this folder. Run it as it is, or copy what you need.

    python example.py         needs NumPy and torch
    python example.py onnx    needs NumPy and onnxruntime

policy.json describes each input and output, and the wrappers that observations must have passed.
Unless it says "greedy", actions are sampled: by torch's generator, or for ONNX by `Policy.rng`.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).resolve().parent
NEEDED = {"mask": "an action mask", "heard": "messages", "bounds": "bounds that move"}


class Policy:
    """Plays one agent. Make one for each agent, and call `reset` when its episode begins."""

    def __init__(self, agent: str | None = None, onnx: bool = False) -> None:
        self.about = json.loads((HERE / "policy.json").read_text(encoding="utf-8"))
        ids = [entry["id"] for entry in self.about["agents"]]
        indexed = any(port["kind"] == "agent" for port in self.about["inputs"])
        self.agent = ids.index(agent) if indexed else 0
        self.ports = self.about["onnx_inputs" if onnx else "inputs"]
        self.rng = np.random.default_rng()
        self.run = self._onnx() if onnx else self._torch()
        self.reset()

    def _torch(self) -> Any:
        import torch

        with (HERE / "policy.pt2").open("rb") as file:
            module = torch.export.load(file).module()
        return lambda inputs: [y.numpy() for y in module(*map(torch.from_numpy, inputs.values()))]

    def _onnx(self) -> Any:
        import onnxruntime

        session = onnxruntime.InferenceSession(str(HERE / "policy.onnx"))
        return lambda inputs: session.run(None, inputs)

    def reset(self) -> None:
        self.memory: Any = 0

    def act(
        self, observation: Any, mask: Any = None, heard: Any = None, bounds: Any = None
    ) -> dict[str, Any]:
        """The action's leaves, by name. `mask` is flat: a flag for each option of each choice.

        If the policy hears others, `heard` lists the `message` of each teammate who acts now.
        If the bounds of its action move, `bounds` is (low, high), for all its real numbers.
        """
        mask = self._mask(observation, mask)
        needs = {port["kind"] for port in self.ports if port.get("used_in_training", True)}
        for kind, name, value in (
            ("mask", "mask", mask),
            ("heard", "heard", heard),
            ("low", "bounds", bounds),
        ):
            if value is None and kind in needs:
                raise ValueError(f"this policy was trained with {NEEDED[name]}: pass {name}=")
        outputs = self._outputs(
            observation, mask, [] if heard is None else heard, (0, 1) if bounds is None else bounds
        )
        self.memory = outputs.pop("next_memory", 0)
        return {name: value for name, value in outputs.items() if name != "message"}

    def message(self, observation: Any, mask: Any = None) -> Any:
        """What its teammates hear of that observation."""
        return self._outputs(observation, self._mask(observation, mask), [], (0, 1))["message"]

    def _mask(self, observation: Any, mask: Any) -> Any:
        is_inside = mask is None and isinstance(observation, dict)
        return observation.get(self.about["mask_key"]) if is_inside else mask

    def _outputs(self, observation: Any, mask: Any, heard: Any, bounds: Any) -> dict[str, Any]:
        mask = True if mask is None else mask
        inputs: dict[str, Any] = {}
        given = {"mask": mask, "memory": self.memory, "agent": self.agent}
        given |= {"low": bounds[0], "high": bounds[1], "heard": heard, "heard_length": len(heard)}
        for number, port in enumerate(self.ports):
            value = at(given.get(port["kind"], observation), port.get("path", ()))
            shape = port["shape"][1:]
            if port["kind"] == "length":
                value = len(items_of(value, self.ports[number + 1]))
            elif port["kind"] in ("item", "heard"):  # at least one row, even if the length is 0
                rows = np.reshape(items_of(value, port), (-1, *shape[1:]))
                value = rows if len(rows) else np.zeros((1, *shape[1:]))
                shape = value.shape
            elif port["kind"] == "observation" and self.about["pads"] and len(shape) == 1:
                value = np.pad(value, (0, shape[0] - len(value)))
            elif port["kind"] == "noise":
                value = self.rng.random(shape)
            elif "picks_from" in port:
                value = pick_mask(value, port, inputs[port["length"]].item())
                shape = value.shape
            inputs[port["name"]] = np.full((1, *shape), value, port["dtype"])
        names = [port["name"] for port in self.about["outputs"]]
        return {name: batch[0] for name, batch in zip(names, self.run(inputs), strict=True)}


def at(value: Any, path: Any) -> Any:
    for key in path:
        is_of_graph = key in ("nodes", "edges", "edge_links") and not isinstance(value, dict)
        value = part_of_graph(value, key) if is_of_graph else value[key]
    return () if value is None else value


def part_of_graph(graph: Any, key: str) -> Any:
    """Of a GraphInstance, or of an adjacency matrix."""
    if hasattr(graph, "edge_links"):
        return getattr(graph, key)
    matrix = np.asarray(graph.toarray() if hasattr(graph, "toarray") else graph)
    linked = np.any(matrix.reshape(*matrix.shape[:2], -1), axis=-1)
    return matrix[linked] if key == "edges" else np.argwhere(linked)


def items_of(value: Any, port: dict[str, Any]) -> Any:
    """One leaf of all the items of a list."""
    if len(value) and (port.get("stacked", True) or isinstance(value, dict)):
        return at(value, port.get("item_path", ()))
    return [at(item, port["item_path"]) for item in value]


def pick_mask(mask: Any, port: dict[str, Any], length: int) -> Any:
    """A flag for each of the env's actions, of which there may be more than in training.

    With further choices, each action has a row: its own flag, and then theirs. The mask is then
    flat, a tuple or dict with a part for each, or an array [actions, the second one's options].
    """
    (actions, *others), after = [n for b in port["blocks"] for n in b["flags"]], port["fixed_after"]
    needed = port["fixed_before"] + length + after
    if mask is True and after and needed > actions:
        raise ValueError("pass mask=, whose length says where the last actions are")
    if others and isinstance(mask, dict):
        mask = tuple(at(mask, block["path"]) for block in port["blocks"])
    if not (others and isinstance(mask, tuple)):
        flags = np.ones(needed + sum(others), bool) if mask is True else np.asarray(mask, bool)
        mask = (
            (flags.any(1), flags)
            if flags.ndim == 2
            else np.split(flags, [len(flags) - sum(others)])
        )
    rows = len(mask[0])
    table = np.column_stack(
        [mask[0], *(np.broadcast_to(x, (rows, np.shape(x)[-1])) for x in mask[1:])]
    )
    table = np.insert(table, [rows - after] * max(0, actions - rows), 0, axis=0)
    return table if others else table[:, 0]


def made_up(space: dict[str, Any]) -> Any:
    """An observation that lies in the space, in the place of one from your env."""
    if "nodes" in space:  # a graph with no edges
        return ()
    if "parts" in space:
        return {key: made_up(part) for key, part in space["parts"]}
    if "item" in space:
        return one_item(made_up(space["item"])) if space["stacked"] else [made_up(space["item"])]
    low, high = (np.array(space[side], float) for side in ("low", "high"))
    return np.resize(np.clip(0, low, high), space["shape"])


def one_item(item: Any) -> Any:
    """As a stacked list."""
    return {key: one_item(part) for key, part in item.items()} if isinstance(item, dict) else [item]


if __name__ == "__main__":
    first = json.loads((HERE / "policy.json").read_text(encoding="utf-8"))["agents"][0]
    policy = Policy(first["id"], onnx="onnx" in sys.argv[1:])
    seen = made_up(first["observation_space"])
    print(policy.act(seen, mask=True, heard=[], bounds=(0, 1)))  # all is legal here
