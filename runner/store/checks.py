"""Checks that have passed, kept so that a sweep's jobs and later commands need not repeat them.

They are a cache: one that is missing, damaged or another release's is made again.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, fields, replace
from pathlib import Path

import numpy as np

from runner.core.check import Check, ProbeOrder
from runner.core.facts import Costs, EnvFacts, Fingerprint, Role
from runner.core.findings import Fault, Finding
from runner.core.moments import Moments
from runner.core.space import Pick
from runner.store.files import read_json, write_json
from runner.store.format import Json, read_space, write_space
from runner.store.provenance import versions
from runner.store.storable import storable
from runner.usercode.inputs import hashes_of
from runner.usercode.script_state import module_values

FOLDER = ".checks"
OUT_OF_DATE = ("copies-disagree", "unknown-agent")  # what comes of facts that no longer hold


class Checks:
    """Those of this command, and those in some folders, such as a run's and its sweep's."""

    def __init__(self, folders: Sequence[Path] = ()) -> None:
        self.folders = list(folders)
        self.made: dict[str, Json] = {}  # by file name
        self.reused = False

    def find(self, order: ProbeOrder) -> Check | None:
        """One that still holds for that order."""
        if not (name := _name(order)):
            return None
        files = [folder / FOLDER / name for folder in self.folders]
        for position, place in enumerate((self.made.get(name), *files)):
            with suppress(Fault, KeyError, TypeError, ValueError):
                stored = read_json(place) if isinstance(place, Path) else place
                if not (stored and _holds(check := _read(stored), order)):
                    continue
                # A sweep's job has no script, and takes its values from the sweep's check.
                if position > 1 or _script_agrees(check):
                    self.made[name], self.reused = stored, True
                    return check
        return None

    def add(self, order: ProbeOrder, check: Check) -> None:
        """Unless it has failed, or holds what a later command could not know."""
        ids_fit_json = check.facts and all(type(agent) in (str, int) for agent in check.facts.ids)
        if check.passed and ids_fit_json and (name := _name(order)):
            self.made[name] = _write(check)

    def save(self, folder: Path) -> None:
        for name, stored in self.made.items():
            with suppress(Fault):
                write_json(folder / FOLDER / name, stored)

    @contextmanager
    def trusted(self) -> Iterator[Checks]:
        """Around the use of one. If the env proves to have changed, the next command checks it."""
        try:
            yield self
        except Fault as failure:
            first = failure.findings[0]
            if self.reused and first.code in OUT_OF_DATE:
                for folder in self.folders:
                    shutil.rmtree(folder / FOLDER, ignore_errors=True)
                note = "an earlier check stood in for a new one; if the env has changed since then,"
                failure.amend(replace(first, note=f"{note} repeat the command"))
            raise


def _name(order: ProbeOrder) -> str | None:
    """A hash of all that a check depends on, but for files. None if some code has no path."""
    settings = order.settings
    calls = [settings.env, *settings.wrappers.values()]
    scripts = [policy.script_function for policy in settings.every_policy if policy.script_function]
    code = storable([*(call.target for call in calls), *scripts])
    if any(path.startswith(("<", "__main__.")) for path in code):
        return None
    conditions = [
        *(code, [storable([call.args, call.kwargs]) for call in calls], order.variables),
        *(settings.adapter, settings.metrics, settings.attributes_at(0), settings.check),
        (settings.mapping.kind == "independent", bool(settings.mapping.function)),
        (settings.model.agent_id, settings.resources.skip_episodes),
        settings.named_metrics,
        storable(settings.train.scenarios),
        *(order.central_state, order.seed, os.getcwd(), sys.prefix, versions()),
    ]
    return hashlib.sha256(ascii(conditions).encode()).hexdigest()[:16] + ".json"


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


def _script_agrees(check: Check) -> bool:
    """Whether this process has no other values than those that the check found in a script."""
    assert check.facts
    assigned = [text.partition(" = ") for text in check.facts.repairs.get("module_values", ())]
    now = module_values() if assigned else {}
    return all(now.get(name, value) == value for name, _, value in assigned)


def _write(check: Check) -> Json:
    facts = check.facts
    assert facts
    stored = {field.name: getattr(facts, field.name) for field in fields(facts)} | {
        "roles": [[write_space(r.observation), write_space(r.action)] for r in facts.roles],
        "masked": sorted(facts.masked),
        "state": facts.state and write_space(facts.state),
        "warm_up": {agent: _write_moments(each) for agent, each in facts.warm_up.items()},
        "item_warm_up": {a: list(map(_write_moments, m)) for a, m in facts.item_warm_up.items()},
        "state_warm_up": facts.state_warm_up and _write_moments(facts.state_warm_up),
        "second_copy": facts.second_copy and asdict(facts.second_copy),
        "costs": asdict(facts.costs),
    }
    return vars(check) | {"facts": stored, "findings": list(map(asdict, check.findings))}


def _read(stored: Json) -> Check:
    facts = stored["facts"]
    if set(facts) != {field.name for field in fields(EnvFacts)}:
        raise KeyError("another release's facts")
    facts = facts | {
        "roles": tuple(Role(*map(read_space, role)) for role in facts["roles"]),
        "masked": frozenset(facts["masked"]),
        "state": facts["state"] and read_space(facts["state"]),
        "warm_up": {agent: _read_moments(each) for agent, each in facts["warm_up"].items()},
        "item_warm_up": {a: list(map(_read_moments, m)) for a, m in facts["item_warm_up"].items()},
        "pick": facts["pick"] and Pick(*facts["pick"]),
        "state_warm_up": facts["state_warm_up"] and _read_moments(facts["state_warm_up"]),
        "second_copy": facts["second_copy"] and _read_finding(facts["second_copy"]),
        "costs": Costs(**facts["costs"]),
        "lookalikes": tuple(map(tuple, facts["lookalikes"])),
        "fingerprint": facts["fingerprint"] and Fingerprint(*facts["fingerprint"]),
        **{
            name: tuple(facts[name])
            for name in facts
            if name.endswith(("metrics", "ids", "unpaid"))
        },
    }
    findings = tuple(map(_read_finding, stored["findings"]))
    return replace(Check(**stored), facts=EnvFacts(**facts), findings=findings)


def _write_moments(moments: Moments) -> Json:
    return {name: np.asarray(value).tolist() for name, value in vars(moments).items()}


def _read_moments(stored: Json) -> Moments:
    arrays: Json = {name: np.array(each) for name, each in stored.items() if isinstance(each, list)}
    return Moments(**stored | arrays)


def _read_finding(stored: Json) -> Finding:
    return replace(Finding(**stored), agents=tuple(stored["agents"]))
