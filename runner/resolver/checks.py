"""The checks that one command has passed, which it hands to its jobs so that they need no probe."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field

from runner.config.overrides import quoted
from runner.core.check import Check, ProbeOrder
from runner.core.plan import Plan
from runner.store.storable import storable
from runner.usercode.inputs import hashes_of


@dataclass(frozen=True)
class Checks:
    """Checks that have passed, each under the conditions that it depends on."""

    passed: dict[str, Check] = field(default_factory=dict)

    def find(self, order: ProbeOrder) -> Check | None:
        """One that still holds for that order."""
        check = self.passed.get(_conditions(order))
        return check if check and _holds(check, order) else None

    def add(self, order: ProbeOrder, check: Check) -> None:
        # A launcher's process may be unable to import the class of any other agent id.
        plain_ids = check.facts and all(type(agent) in (str, int) for agent in check.facts.ids)
        if check.passed and plain_ids:
            self.passed[_conditions(order)] = check


def script_values(plans: Iterable[Plan]) -> list[str]:
    """The override, if any is needed, that gives jobs what a script has set in the user's modules.

    A job has no script to find those values in, nor has a later command that resumes it.
    """
    texts = {text: None for plan in plans for text in plan.env.repairs.get("module_values", ())}
    return [f"adapter.module_values=[{','.join(map(quoted, texts))}]"] if texts else []


def _conditions(order: ProbeOrder) -> str:
    """All that a check depends on, but for files."""
    settings = order.settings
    calls = [settings.env, *settings.wrappers.values()]
    conditions = [
        storable([[call.target, call.args, call.kwargs] for call in calls]),
        storable(settings.scripts),
        settings.may_share_seeds,
        *(settings.adapter, settings.metrics, settings.attributes_at(0), settings.check),
        (settings.mapping.kind, bool(settings.mapping.function)),
        (settings.model.agent_id, settings.resources.skip_episodes),
        settings.named_metrics,
        storable(settings.train.scenarios),
        *(order.variables, order.central_state, order.seed, os.getcwd()),
    ]
    return ascii(conditions)


def _holds(check: Check, order: ProbeOrder) -> bool:
    assert check.facts
    files = check.facts.inputs | check.sources
    # With one copy a process, an env's batched form does not stand in for it.
    covers_copies = check.alone == order.alone or (order.alone and not check.facts.batched)
    return (
        covers_copies
        and (order.one_at_a_time or not check.one_at_a_time)
        and order.as_bytes in (None, check.facts.as_bytes)
        and (order.as_bytes is not None or not check.bytes_given)
        and check.only_for_seed in (None, order.settings.seed)
        and hashes_of(files) == files
    )
