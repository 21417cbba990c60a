"""Blame: wrappers are taken off one by one, to find the layer in which a symptom starts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

from runner.core.findings import Finding
from runner.environments.adapters.layers import layers
from runner.environments.vector.wrapped import WrappedEnv, hooks_for
from runner.resolver.probe.trials import Opener

# Findings about what an env does, which any layer may have caused.
OF_ANY_LAYER = (
    *("exception", "bad-result", "bad-reward", "not-finite", "bad-category", "out-of-bounds"),
    *("bad-mask", "empty-mask", "unknown-agent", "stalled"),
)


@dataclass(frozen=True)
class Culprit:
    """The innermost layer that shows a symptom."""

    wrapped: WrappedEnv
    layer: Any
    inner: Any  # the layer inside it; None if it is the env itself
    is_certain: bool  # False if we cannot tell whether `inner` has the symptom too

    def where(self, *methods: str) -> str:
        """A finding's `where`, for the first of the methods that the layer has."""
        method = next((m for m in methods if hasattr(type(self.layer), m)), methods[-1])
        return self.wrapped.where(method, self.layer)

    def where_of(self, finding: Finding) -> str:
        """Its method that gives the value which the finding is about."""
        called = "step" if finding.when.startswith("step") else "reset"
        return self.where(*hooks_for(finding), called)


def find_culprit(wrapped: WrappedEnv, shows: Callable[[int], bool | None]) -> Culprit | None:
    """`shows` says whether the env has the symptom without so many layers; None if it cannot tell.

    Nothing is blamed for a symptom that does not come again, as one of chance may not.
    """
    stack, inner, is_certain = layers(wrapped.env), None, True
    for depth in reversed(range(len(stack))):
        try:
            has_it = shows(depth)
        except Exception:  # an inner layer need not be an env that we can play
            has_it = None
        if has_it:
            return Culprit(wrapped, stack[depth], inner, is_certain)
        inner, is_certain = stack[depth], has_it is not None
    return None


class Blame:
    """Finds the layers that cause an env's findings. Each layer is played once for all of them."""

    def __init__(self, opener: Opener, wrapped: WrappedEnv) -> None:
        self.opener, self.wrapped = opener, wrapped
        self.found: dict[int, list[Finding]] = {}  # by the number of layers taken off

    def culprit_of(self, finding: Finding, *fields: str) -> Culprit | None:
        """Two findings are one symptom if they agree in their code, their key and those fields."""
        if len(layers(self.wrapped.env)) == 1:
            return Culprit(self.wrapped, self.wrapped.env, None, is_certain=True)
        symptom = attrgetter("code", "key", *fields)

        def shows(depth: int) -> bool | None:
            if depth not in self.found:
                self.found[depth] = self.opener.varied(peeled=depth).findings()
            if symptom(finding) in map(symptom, self.found[depth]):
                return True
            return None if any(f.level == "error" for f in self.found[depth]) else False

        return find_culprit(self.wrapped, shows)

    def with_culprit(self, finding: Finding) -> Finding:
        """The finding, pointed at the layer that causes it."""
        if finding.code not in OF_ANY_LAYER or len(layers(self.wrapped.env)) == 1:
            return finding
        if not ((culprit := self.culprit_of(finding)) and culprit.is_certain):
            return finding
        where = finding.where if finding.trace else culprit.where_of(finding)
        if culprit.inner is None:
            return replace(finding, where=where)
        name, inner = type(culprit.layer).__name__, type(culprit.inner).__name__
        message = finding.message.replace("the env raised", f"the wrapper {name} leads to")
        note = f"the wrapper {name} brings this about: {inner} plays without it"
        return replace(finding, message=message, where=where, note=note)
