"""An env inside its wrappers, and the line of which layer a finding is about."""

from __future__ import annotations

import hashlib
import inspect
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from runner.core.findings import Finding
from runner.environments.adapters.layers import declaration, layers, location, suspect
from runner.environments.adapters.protocol import MASK_METHODS
from runner.usercode.attributes import generators_held
from runner.usercode.frames import is_users

# The codes of findings that point at the line which declares a space.
ABOUT_SPACES = ("unsupported-space", "too-large", "copies-disagree", "space-changed", "no-space")
# The methods in which an env or a wrapper may produce each part of a result.
HOOKS = {
    "observation": ("observation", "observe"),
    "reward": ("reward",),
    "state": ("state",),
    "action mask": (*MASK_METHODS, "observe"),
}


def hooks_for(finding: Finding) -> tuple[str, ...]:
    """The methods, beside reset and step, in which the value that a finding is about may arise."""
    return HOOKS.get(finding.key.partition("[")[0], ())


@dataclass
class WrappedEnv:
    """An env inside its wrappers, which can say what line of which layer a finding is about."""

    env: Any
    keys: dict[int, str]  # each layer's place in the config, by the layer's id
    places: dict[Any, str] = field(default_factory=dict)  # the answers of `place` so far
    is_used: bool = False  # whether an episode has begun in it

    @cached_property
    def generators(self) -> list[Any]:
        return list(generators_held(layers(self.env)).values())

    def where(self, method: str, layer: Any = None) -> str:
        """A finding's `where` for a method of that layer, or else of the likeliest one."""
        layer = suspect(self.env, (method,))[0] if layer is None else layer
        return location(layer, method, self.keys.get(id(layer), "env"))

    def place(self, finding: Finding, method: str) -> str:
        """The likeliest line to fix, for a finding about what `method` returned."""
        root = finding.key.partition("[")[0]
        if finding.code in ABOUT_SPACES:
            if root and (found := declaration(self.env, root, finding.code == "space-changed")):
                layer, line = found
                return f"{line}  {type(layer).__name__} ({self.keys.get(id(layer), 'env')})"
            method = method if finding.code == "space-changed" else "__init__"
        hooks = hooks_for(finding)
        if (hooks, method) not in self.places:  # reading source is slow, and findings repeat
            layer, name = suspect(self.env, (*hooks, method))
            self.places[hooks, method] = self.where(name, layer)
        return self.places[hooks, method]

    def source_hash(self, assignments: tuple[str, ...] = ()) -> str:
        """A hash of the innermost env's file, and of the user's files that define any layer.

        A script's `assignments` to their values are as good as an edit.
        """
        digest, stack = hashlib.sha256("".join(sorted(assignments)).encode()), layers(self.env)
        for cls in (base for layer in stack for base in type(layer).__mro__):
            with suppress(OSError, TypeError):
                if cls is type(stack[-1]) or is_users(inspect.getfile(cls)):
                    digest.update(inspect.getsource(inspect.getmodule(cls) or cls).encode())
        return digest.hexdigest()[:16]
