"""Policies that are a user's function. No torch."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from inspect import Parameter
from typing import Any

import numpy as np

from runner.core.findings import Fault, brief, fault, nearest, some
from runner.core.plan import PolicyPlan
from runner.core.settings import EvalSettings, Target
from runner.environments.spaces.actions import ActionCodec
from runner.environments.spaces.picking import PickCodec
from runner.usercode.calls import VARIADIC, parameters
from runner.usercode.frames import raised, source_of
from runner.usercode.references import revealed
from runner.usercode.targets import locate

OFFERED = ("agent", "info", "mask", "action_space", "rng", "env")


class Script:
    """A user's function from an observation to an action. Its arguments and results are checked."""

    def __init__(self, target: Target, arguments: Mapping[str, Any], key: str, name: str) -> None:
        """`key` is that of the arguments in the config, and messages call it by `name`."""
        self.key, self.name, self.function = key, name, locate(target, name)
        self.arguments = revealed(copy.deepcopy(arguments), key)
        takes = list(parameters(self.function).values())
        self.wanted = [p.name for p in takes[1:] if p.name in OFFERED]
        own = [p for p in takes[1:] if p.name not in OFFERED and p.kind not in VARIADIC]
        self._require_known_arguments(takes, [p.name for p in own])
        unfilled = [p.name for p in own if p.default is p.empty and p.name not in self.arguments]
        if unfilled or not takes:
            raise fault(
                "bad-script",
                f"{self.name} has parameters that we cannot fill",
                where=source_of(self.function),
                expected=f"the observation, then any of {', '.join(OFFERED)}",
                got=", ".join(p.name for p in takes) or "none",
                help=" ".join(f"+{key}.{name}=..." for name in unfilled),
            )

    @classmethod
    def of(cls, policy: PolicyPlan) -> Script:
        """The one that plays or teaches it."""
        target, arguments = policy.settings.script_function, policy.settings.script_args
        assert target
        return cls(target, arguments, "policy.script_args", f"the script of policy {policy.id}")

    @classmethod
    def baseline(cls, asked: EvalSettings) -> Script | None:
        arguments = asked.baseline_args, "eval.baseline_args", "eval.baseline"
        return cls(asked.baseline, *arguments) if asked.baseline else None

    def _require_known_arguments(self, takes: list[Parameter], own: list[str]) -> None:
        takes_any = any(p.kind is p.VAR_KEYWORD for p in takes)
        for name in self.arguments:
            if name not in own and (name in OFFERED or not takes_any):
                raise fault(
                    "unknown-key",
                    f"{self.name} has no parameter {name} for {self.key.rpartition('.')[2]}",
                    where=source_of(self.function),
                    help=nearest(name, own) or "it takes no arguments of its own",
                )

    def act(self, codec: ActionCodec, observation: Any, **context: Any) -> np.ndarray:
        """The action's row, in the units of the space."""
        agents = (str(context["agent"]),)
        try:
            offered = {name: context[name] for name in self.wanted}
            if "mask" in offered:
                offered["mask"] = codec.in_declared_order(offered["mask"])
            action = self.function(observation, **offered, **self.arguments)
        except Exception as error:
            raise Fault(raised(error, self.name, agents=agents)) from error
        row = codec.pack(action)
        if row is None or not codec.allows(row, context["mask"]):
            problem = "is outside its space" if row is None else "the mask forbids"
            expected, help = str(codec.space), ""
            if isinstance(codec, PickCodec):
                legal = np.flatnonzero(codec.in_declared_order(context["mask"])) + codec.start
                expected = f"one of {some(legal.tolist(), 12)}"
                help = (
                    f"actions past the end of {codec.pick.name} are masked; if the script is"
                    " right, check adapter.fixed_before and adapter.fixed_after"
                )
            raise fault(
                "bad-script",
                f"{self.name} chose an action that {problem}",
                where=source_of(self.function),
                agents=agents,
                expected=expected,
                got=brief(repr(action)),
                help=help,
            )
        return row
