"""Choosing the backend that takes the gradient steps."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Literal

from runner.core.findings import brief, fault
from runner.core.plan import PolicyPlan
from runner.core.settings import Settings

ONLY_THE_MLP = "only the built-in MLP and distributions are compiled, and no lists or large counts"
OWN_UPDATE = "the learner or its loss has no compiled form"


def may_compile(settings: Settings) -> bool:
    """Whether the plan is likely to need the compiled backend, judged before there is one."""
    resources, sections = settings.resources, [(settings.policy, settings.model)]
    allowed = resources.backend != "torch" and resources.device in ("auto", "cpu")
    allowed &= not (settings.adapter.pick or settings.model.communication)
    sections += settings.policies.values()
    return allowed and any(p.learns and p.traits.compiled and m.built_in_mlp for p, m in sections)


def compiler_problem() -> str:
    """Why Numba cannot be used, or nothing."""
    try:
        numba = importlib.import_module("numba")
        if numba.config.DISABLE_JIT:
            return "NUMBA_DISABLE_JIT is set"
    except Exception as error:  # it refuses a NumPy that is too new, and its DLL may not load
        return f"Numba cannot be imported ({type(error).__name__}: {brief(error, 150)})"
    return ""


def choose_backend(
    asked: str, device: str, policies: Sequence[PolicyPlan]
) -> tuple[Literal["compiled", "torch"], str]:
    """The backend, and if that is torch for want of the compiled one, why."""
    learners = [policy for policy in policies if policy.settings.learns]
    if asked == "torch" or not learners:
        return "torch", ""
    if not (learners := [policy for policy in learners if policy.traits.compiled]):
        return "torch", OWN_UPDATE
    if not any(policy.is_plain_mlp for policy in learners):
        problem = ONLY_THE_MLP
    elif device != "cpu":
        problem = "the compiled update runs only on a CPU"
    else:
        problem = compiler_problem()
    if problem and asked == "compiled":
        message = f"resources.backend=compiled cannot be used: {problem}"
        raise fault("bad-value", message, help="use resources.backend=auto")
    return ("torch" if problem else "compiled"), problem
