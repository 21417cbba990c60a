"""The stored results of playing a run: what they record of the command, and which still hold."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from pathlib import Path

from runner.config.overrides import for_shell
from runner.core.findings import Fault, printable
from runner.core.settings import comparable, key_of
from runner.store.evaluations import StoredEvaluation, current, named_evaluations
from runner.store.folder import run_and_checkpoint
from runner.store.provenance import versions
from runner.store.storable import storable
from runner.studies.selection import ChosenRun
from runner.training.evaluation.stored_run import Asked
from runner.usercode.frames import short
from runner.usercode.inputs import hashes_of
from runner.usercode.project import names_unstored_code
from runner.usercode.references import revealed


def as_asked(chosen: ChosenRun, name: str | None) -> Asked:
    opened = chosen.opened
    config = opened.project.portable(storable(opened.config | chosen.own))
    swept, steps = list(chosen.swept), chosen.weights.run_steps
    return Asked(name, chosen.checkpoint, steps, swept, config, _digest(chosen))


def latest_result(chosen: ChosenRun, name: str) -> StoredEvaluation | None:
    """Its result, if that is among those that a report would take."""
    digest, candidates = _digest(chosen), current(named_evaluations(chosen.folder.path), name)
    return next((each for each in candidates if each.record.question == digest), None)


def valid_result(chosen: ChosenRun, name: str) -> StoredEvaluation | None:
    """Its result, if playing again would give the same."""
    found = latest_result(chosen, name)
    if not found or names_unstored_code(storable(chosen.opened.config)):
        return None
    if found.is_outdated(chosen.weights.run_steps):
        return None
    return found if hashes_of(found.record.inputs) == found.record.inputs else None


def reported(runs: Sequence[ChosenRun], name: str) -> set[Path]:
    """The folders of the evaluations that the name stands for, in those runs."""
    folders = {chosen.folder.path for chosen in runs}
    return {each.folder for folder in folders for each in current(named_evaluations(folder), name)}


def way_to_compare(folder: Path, name: str) -> str:
    words = ["report", short(str(folder)), "--evaluation", name]
    return printable(f"compare: python -m runner {for_shell(words)}")


def _digest(chosen: ChosenRun) -> str:
    """Of all that a result depends on, but for the user's files."""
    opened = chosen.opened
    loads = []
    for policy in (opened.config["policy"], *opened.config["policies"].values()):
        load = policy.get("load") if isinstance(policy, dict) else None
        if load and any(key_of(override).endswith(".load") for override in opened.given):
            loads.append(revealed(load, "policy.load"))
    config = comparable(storable(opened.config | chosen.own))
    keys = sorted(map(key_of, opened.given))
    described = config, keys, chosen.checkpoint, dict(opened.project.variables), versions()
    digest = hashlib.sha256(ascii(described).encode())
    digest.update(chosen.weights.content)
    for load in loads:
        try:
            digest.update(run_and_checkpoint(load, "latest", lambda finding: None)[1].content)
        except Fault:  # a run's own starting point may be gone; the resolver names any other
            continue
    return digest.hexdigest()[:16]
