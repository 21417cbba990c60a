"""Blame by peeling: wrappers are taken off one by one, to find where a symptom starts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from runner.core.findings import Finding
from runner.environments.adapters.layers import layers
from runner.environments.vector.wrapped import WrappedEnv, hooks_for
from runner.resolver.probe.trials import Opener

# Findings about what an env does, which any layer may have caused.
PEELED = (
    *("exception", "bad-result", "bad-reward", "not-finite", "bad-category", "out-of-bounds"),
    *("bad-mask", "empty-mask", "unknown-agent", "stalled"),
)


@dataclass(frozen=True)
class Culprit:
    """The innermost layer that shows a symptom."""

    wrapped: WrappedEnv
    layer: Any
    inner: Any  # the layer inside it, which does not; None if it is the env itself

    def where(self, *methods: str) -> str:
        """A finding's `where`, for the first of the methods that the layer has."""
        method = next((m for m in methods if hasattr(type(self.layer), m)), methods[-1])
        return self.wrapped.where(method, self.layer)


def find_culprit(
    opener: Opener, wrapped: WrappedEnv, shows: Callable[[Opener], bool | None]
) -> Culprit | None:
    """`shows` says whether an env has the symptom, or None if it cannot tell."""
    stack, inner_is_clean = layers(wrapped.env), True
    for depth in reversed(range(len(stack))):
        try:
            has_it = depth == 0 or shows(opener.varied(peeled=depth))
        except Exception:  # an inner layer need not be an env that we can play
            has_it = None
        if has_it:
            inner = stack[depth + 1] if depth + 1 < len(stack) else None
            return Culprit(wrapped, stack[depth], inner) if inner_is_clean else None
        inner_is_clean = has_it is not None
    return None


def with_culprit(finding: Finding, opener: Opener) -> Finding:
    """The finding, pointed at the layer that causes it."""

    def shows(peeled: Opener) -> bool | None:
        found = peeled.findings()
        if any((f.code, f.key) == (finding.code, finding.key) for f in found):
            return True
        return None if any(f.level == "error" for f in found) else False

    wrapped = opener.open().env_copy(0).wrapped
    if len(layers(wrapped.env)) == 1 or not (culprit := find_culprit(opener, wrapped, shows)):
        return finding
    called = "step" if finding.when.startswith("step") else "reset"
    where = finding.where if finding.trace else culprit.where(*hooks_for(finding), called)
    if culprit.inner is None:
        return replace(finding, where=where)
    name, inner = type(culprit.layer).__name__, type(culprit.inner).__name__
    message = finding.message.replace("the env raised", f"the wrapper {name} leads to")
    note = f"the wrapper {name} brings this about: {inner} plays without it"
    return replace(finding, message=message, where=where, note=note)
