"""The `evaluate` command, for one run or for many: what is done already, and playing the rest."""

from __future__ import annotations

from functools import partial

from runner.core.findings import Fault, printable
from runner.core.totals import EVALUATION_PREFIX
from runner.process.console import Console
from runner.rollout.episode_stats import RETURN
from runner.store.evaluations import FOLDER, StoredEvaluation
from runner.studies.answers import as_asked, latest_answer, reported, valid_answer, way_to_compare
from runner.studies.questions import (
    Question,
    Questions,
    answer_side_by_side,
    resolve_all,
    some_failed,
)
from runner.studies.writable import require_writable
from runner.training.evaluation.stored_run import Evaluation, evaluate_run
from runner.usercode.frames import short

DEFAULT_NAME = "default"  # for a sweep or a grid, since `report` finds evaluations by name


def evaluate_one(question: Question, name: str | None, console: Console) -> Evaluation:
    """In this process. One without a name is always played."""
    if name and (done := valid_answer(question, name)):
        console.say(printable(f"{name} is already done, in {short(str(done.folder))}"))
        console.say(_headline(done))
        return Evaluation.of(done)
    require_writable(question.folder.path / FOLDER)
    return _play(question, name, console)


def evaluate_many(questions: Questions, console: Console) -> list[Evaluation]:
    name, each = questions.name or DEFAULT_NAME, questions.each
    to_do = [question for question in each if not valid_answer(question, name)]
    for question in to_do:
        require_writable(question.folder.path / FOLDER)
    resolve_all(to_do, console)
    for job in questions.left_out:
        console.say(f"left out: {job}")
    done = len(each) - len(to_do)
    console.say(printable(f"evaluation {name}: {len(to_do)} to play, {done} already done"))
    failed, warned, earlier = [], set[str](), reported(each, name)
    answers = answer_side_by_side(to_do, partial(_play, name=name), questions.jobs)
    for number, (question, succeeded) in enumerate(answers, 1):
        result = latest_answer(question, name) if succeeded else None
        console.say(
            f"{number}/{len(to_do)} {question}: {_headline(result) if result else 'FAILED'}"
        )
        failed += [] if result else [question]
        for code, message in result.record.warnings.items() if result else ():
            if code not in warned and code not in {f.code for f in console.findings.all()}:
                console.say(printable(f"warning[{code}]: {message}"))
                warned.add(code)
    if replaced := earlier - reported(each, name):
        console.say(f"earlier results of that name that a report no longer takes: {len(replaced)}")
    console.say(way_to_compare(questions.folder, name))
    if failed:
        help = "after a fix, repeat the command, which skips what is done"
        raise Fault(some_failed(failed, len(to_do), help))
    return [Evaluation.of(found) for question in each if (found := latest_answer(question, name))]


def _play(question: Question, name: str | None, console: Console | None = None) -> Evaluation:
    asked = as_asked(question, name)
    with question.play(console or Console()) as play:
        return evaluate_run(play, asked)


def _headline(evaluation: StoredEvaluation) -> str:
    tag = EVALUATION_PREFIX + RETURN
    return f"{tag} {evaluation.record.metrics.get(tag, float('nan')):.5g}"
