"""The `evaluate` command, for one run or for many: what is done already, and playing the rest."""

from __future__ import annotations

import hashlib
from functools import partial
from pathlib import Path

from runner.analysis.questions import (
    Question,
    Questions,
    answer_side_by_side,
    resolve_all,
    some_failed,
)
from runner.collection.episode_stats import RETURN
from runner.data.findings import Fault, printable
from runner.data.settings import comparable, key_of
from runner.data.totals import EVALUATION_PREFIX
from runner.evaluation.stored_run import Asked, Evaluation, evaluate_run
from runner.jobs.overrides import for_shell
from runner.process.console import Console
from runner.store.evaluations import StoredEvaluation, current, named_evaluations
from runner.store.folder import run_and_checkpoint
from runner.store.format import storable
from runner.store.provenance import versions
from runner.usercode.frames import short
from runner.usercode.inputs import hashes_of
from runner.usercode.project import names_unstored_code

DEFAULT_NAME = "default"  # for a sweep or a grid, since `report` finds evaluations by name


def evaluate_one(question: Question, name: str | None, console: Console) -> Evaluation:
    """In this process. One without a name is always played."""
    if name and (done := _done(question, name)):
        console.say(printable(f"{name} is already done, in {short(str(done.folder))}"))
        console.say(_headline(done))
        return Evaluation.of(done)
    return _play(question, name, console)


def evaluate_many(questions: Questions, console: Console) -> list[Evaluation]:
    name, each = questions.name or DEFAULT_NAME, questions.each
    to_do = [question for question in each if not _done(question, name)]
    resolve_all(to_do, console)
    for job in questions.left_out:
        console.say(f"left out: {job}")
    done = len(each) - len(to_do)
    console.say(printable(f"evaluation {name}: {len(to_do)} to play, {done} already done"))
    failed, warned, earlier = [], set[str](), _reported(each, name)
    answers = answer_side_by_side(to_do, partial(_play, name=name), questions.jobs)
    for number, (question, succeeded) in enumerate(answers, 1):
        result = _latest(question, name) if succeeded else None
        console.say(
            f"{number}/{len(to_do)} {question}: {_headline(result) if result else 'FAILED'}"
        )
        failed += [] if result else [question]
        for code, message in result.record.warnings.items() if result else ():
            if code not in warned and code not in {f.code for f in console.findings.all()}:
                console.say(printable(f"warning[{code}]: {message}"))
                warned.add(code)
    if replaced := earlier - _reported(each, name):
        console.say(f"earlier results of that name that a report no longer takes: {len(replaced)}")
    words = ["report", short(str(questions.folder)), "--evaluation", name]
    console.say(printable(f"compare: python -m runner {for_shell(words)}"))
    if failed:
        help = "after a fix, repeat the command, which skips what is done"
        raise Fault(some_failed(failed, len(to_do), help))
    return [Evaluation.of(found) for question in each if (found := _latest(question, name))]


def _reported(questions: list[Question], name: str) -> set[Path]:
    """The folders of the evaluations that the name stands for, in those questions' runs."""
    runs = {question.folder.path for question in questions}
    return {each.folder for run in runs for each in current(named_evaluations(run), name)}


def _play(question: Question, name: str | None, console: Console | None = None) -> Evaluation:
    opened = question.opened
    config = opened.project.portable(storable(opened.config))
    asked = Asked(name, question.checkpoint, list(question.swept), config, _digest(question))
    with question.play(console or Console()) as play:
        return evaluate_run(play, asked)


def _latest(question: Question, name: str) -> StoredEvaluation | None:
    """Its answer, if that is among those that a report would take."""
    digest, candidates = _digest(question), current(named_evaluations(question.folder.path), name)
    return next((each for each in candidates if each.record.question == digest), None)


def _done(question: Question, name: str) -> StoredEvaluation | None:
    """Its answer, if playing again would give the same."""
    found = _latest(question, name)
    if not found or names_unstored_code(storable(question.opened.config)):
        return None
    if found.is_outdated(question.folder.summary().get("steps", 0)):
        return None
    return found if hashes_of(found.record.inputs) == found.record.inputs else None


def _digest(question: Question) -> str:
    """Of all that an answer depends on, but for the user's files."""
    opened = question.opened
    checkpoints = [(str(question.folder.path), question.checkpoint)]
    for policy in (opened.config["policy"], *opened.config["policies"].values()):
        load = policy.get("load") if isinstance(policy, dict) else None
        if load and any(key_of(override).endswith(".load") for override in opened.given):
            checkpoints.append((load, "latest"))
    config = comparable(storable(opened.config))
    keys = sorted(map(key_of, opened.given))
    described = config, keys, question.checkpoint, dict(opened.project.variables), versions()
    digest = hashlib.sha256(ascii(described).encode())
    for run, which in checkpoints:
        try:
            digest.update(run_and_checkpoint(run, which, lambda finding: None)[1].content)
        except Fault:  # a run's own starting point may be gone; the resolver names any other
            continue
    return digest.hexdigest()[:16]


def _headline(evaluation: StoredEvaluation) -> str:
    tag = EVALUATION_PREFIX + RETURN
    return f"{tag} {evaluation.record.metrics.get(tag, float('nan')):.5g}"
