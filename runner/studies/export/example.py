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

    def act(self, observation: Any, mask: Any = None) -> dict[str, Any]:
        """The action's leaves, by name. `mask` is flat: a flag for each option of each choice."""
        if mask is None and isinstance(observation, dict):
            mask = observation.get(self.about["mask_key"])
        if mask is None and any(port.get("used_in_training") for port in self.about["inputs"]):
            raise ValueError("this policy was trained with an action mask: pass mask=")
        mask = True if mask is None else mask
        inputs: dict[str, Any] = {}
        given = {"mask": mask, "memory": self.memory, "agent": self.agent}
        for number, port in enumerate(self.ports):
            value = at(given.get(port["kind"], observation), port.get("path", ()))
            shape = port["shape"][1:]
            if port["kind"] == "length":
                value = len(items_of(value, self.ports[number + 1]))
            elif port["kind"] == "item":  # a list has at least one row, even if its length is 0
                rows = np.reshape(items_of(value, port), (-1, *shape[1:]))
                value = rows if len(rows) else np.zeros((1, *shape[1:]))
                shape = value.shape
            elif port["kind"] == "noise":
                value = self.rng.random(shape)
            elif "picks_from" in port:
                value = pick_mask(value, port, inputs[port["length"]].item())
                shape = value.shape
            inputs[port["name"]] = np.full((1, *shape), value, port["dtype"])
        names = [port["name"] for port in self.about["outputs"]]
        outputs = {name: batch[0] for name, batch in zip(names, self.run(inputs), strict=True)}
        self.memory = outputs.pop("next_memory", 0)
        return outputs


def at(value: Any, path: Any) -> Any:
    for key in path:
        value = value[key]
    return value


def items_of(value: Any, port: dict[str, Any]) -> Any:
    """One leaf of all the items of a list."""
    if len(value) and (port["stacked"] or isinstance(value, dict)):
        return at(value, port["item_path"])
    return [at(item, port["item_path"]) for item in value]


def pick_mask(mask: Any, port: dict[str, Any], length: int) -> Any:
    """A flag for each of the env's actions, of which there may be more than in training."""
    (actions,), after = port["blocks"][0]["flags"], port["fixed_after"]
    needed = port["fixed_before"] + length + after
    if mask is True and after and needed > actions:
        raise ValueError("pass mask=, whose length says where the last actions are")
    flags = np.ones(needed, bool) if mask is True else np.asarray(mask, bool)
    return np.insert(flags, len(flags) - after, np.zeros(max(0, actions - len(flags)), bool))


def made_up(space: dict[str, Any]) -> Any:
    """An observation that lies in the space, in the place of one from your env."""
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
    print(policy.act(made_up(first["observation_space"]), mask=True))  # all is legal here
