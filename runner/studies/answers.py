"""A question's stored answers: what they record of it, and whether one still holds."""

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
from runner.studies.questions import Question
from runner.training.evaluation.stored_run import Asked
from runner.usercode.frames import short
from runner.usercode.inputs import hashes_of
from runner.usercode.project import names_unstored_code
from runner.usercode.references import revealed


def as_asked(question: Question, name: str | None) -> Asked:
    opened = question.opened
    config = opened.project.portable(storable(opened.config | question.own))
    swept, steps = list(question.swept), question.weights.run_steps
    return Asked(name, question.checkpoint, steps, swept, config, _digest(question))


def latest_answer(question: Question, name: str) -> StoredEvaluation | None:
    """Its answer, if that is among those that a report would take."""
    digest, candidates = _digest(question), current(named_evaluations(question.folder.path), name)
    return next((each for each in candidates if each.record.question == digest), None)


def valid_answer(question: Question, name: str) -> StoredEvaluation | None:
    """Its answer, if playing again would give the same."""
    found = latest_answer(question, name)
    if not found or names_unstored_code(storable(question.opened.config)):
        return None
    if found.is_outdated(question.weights.run_steps):
        return None
    return found if hashes_of(found.record.inputs) == found.record.inputs else None


def reported(questions: Sequence[Question], name: str) -> set[Path]:
    """The folders of the evaluations that the name stands for, in those questions' runs."""
    runs = {question.folder.path for question in questions}
    return {each.folder for run in runs for each in current(named_evaluations(run), name)}


def way_to_compare(folder: Path, name: str) -> str:
    words = ["report", short(str(folder)), "--evaluation", name]
    return printable(f"compare: python -m runner {for_shell(words)}")


def _digest(question: Question) -> str:
    """Of all that an answer depends on, but for the user's files."""
    opened = question.opened
    loads = []
    for policy in (opened.config["policy"], *opened.config["policies"].values()):
        load = policy.get("load") if isinstance(policy, dict) else None
        if load and any(key_of(override).endswith(".load") for override in opened.given):
            loads.append(revealed(load, "policy.load"))
    config = comparable(storable(opened.config | question.own))
    keys = sorted(map(key_of, opened.given))
    described = config, keys, question.checkpoint, dict(opened.project.variables), versions()
    digest = hashlib.sha256(ascii(described).encode())
    digest.update(question.weights.content)
    for load in loads:
        try:
            digest.update(run_and_checkpoint(load, "latest", lambda finding: None)[1].content)
        except Fault:  # a run's own starting point may be gone; the resolver names any other
            continue
    return digest.hexdigest()[:16]
