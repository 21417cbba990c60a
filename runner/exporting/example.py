"""How to act with the exported policy in this folder. Run it as it is, or copy what you need.

    python example.py         needs NumPy and torch
    python example.py onnx    needs NumPy and onnxruntime

policy.json describes each input and output, and the wrappers that observations must have passed.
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
        inputs, given = {}, {"mask": mask, "memory": self.memory, "agent": self.agent}
        for port in self.about["inputs"]:
            value = given.get(port["kind"], observation)
            for key in port.get("path", ()):
                value = value[key]
            inputs[port["name"]] = np.full((1, *port["shape"][1:]), value, port["dtype"])
        names = [port["name"] for port in self.about["outputs"]]
        outputs = {name: batch[0] for name, batch in zip(names, self.run(inputs), strict=True)}
        self.memory = outputs.pop("next_memory", 0)
        return outputs


def made_up(space: dict[str, Any]) -> Any:
    """An observation that lies in the space, in the place of one from your env."""
    if "parts" in space:
        return {key: made_up(part) for key, part in space["parts"]}
    low, high = (np.array(space[side], float) for side in ("low", "high"))
    return np.resize(np.clip(0, low, high), space["shape"])


if __name__ == "__main__":
    first = json.loads((HERE / "policy.json").read_text(encoding="utf-8"))["agents"][0]
    policy = Policy(first["id"], onnx="onnx" in sys.argv[1:])
    print(policy.act(made_up(first["observation_space"]), mask=True))  # all is legal here
