"""Policies that are a user's function. No torch."""

from __future__ import annotations

from typing import Any

import numpy as np

from runner.data.findings import Fault, brief, fault
from runner.data.settings import Target
from runner.spaces.actions import ActionCodec
from runner.usercode.calls import parameters
from runner.usercode.frames import raised, source_of
from runner.usercode.targets import locate

OFFERED = ("agent", "info", "mask", "action_space", "rng", "env")


class Script:
    """A user's function from an observation to an action. Its arguments and results are checked."""

    def __init__(self, target: Target, policy_id: str) -> None:
        self.id, self.function = policy_id, locate(target, "script")
        takes = list(parameters(self.function).values())
        self.wanted = [p.name for p in takes[1:] if p.name in OFFERED]
        unknown = [
            p.name
            for p in takes[1:]
            if p.default is p.empty
            and p.name not in OFFERED
            and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
        ]
        if unknown or not takes:
            raise fault(
                "bad-script",
                f"the script of policy {policy_id} has parameters that we cannot fill",
                where=source_of(self.function),
                expected=f"the observation, then any of {', '.join(OFFERED)}",
                got=", ".join(p.name for p in takes) or "none",
            )

    def act(self, codec: ActionCodec, observation: Any, **context: Any) -> np.ndarray:
        """The action's row, in the units of the space."""
        agents = (str(context["agent"]),)
        try:
            action = self.function(observation, **{name: context[name] for name in self.wanted})
        except Exception as error:
            raise Fault(raised(error, f"the script of policy {self.id}", agents=agents)) from error
        row = codec.pack(action)
        if (
            row is None
            or not codec.layout.legal((row - codec.first)[None], context["mask"][None])[0]
        ):
            problem = "is outside its space" if row is None else "the mask forbids"
            raise fault(
                "bad-script",
                f"the script of policy {self.id} chose an action that {problem}",
                where=source_of(self.function),
                agents=agents,
                expected=str(codec.space),
                got=brief(repr(action)),
            )
        return row
