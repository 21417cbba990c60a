"""The verdict on a finished run: each policy's returns beside random play, and the warnings."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import TYPE_CHECKING, Any

from runner.algorithms.constraints.warnings import constraint_warnings
from runner.core.findings import Fault, Finding
from runner.core.samples import describe, mean
from runner.core.totals import BASELINE_PREFIX, EVALUATION_PREFIX, SCRIPT_PREFIX
from runner.resolver.display import table
from runner.rollout.episode_stats import RETURN
from runner.training.evaluation.result import EvalResult
from runner.training.verdict import warnings
from runner.training.verdict.causes import likeliest_cause
from runner.training.verdict.evidence import Evidence
from runner.training.verdict.gathering import gather

if TYPE_CHECKING:
    from runner.training.trainer import Trainer

SMOKE_TEST_STEPS, SMOKE_TEST_UPDATES = 10_240, 4  # a run up to either gets no warning
MOST_ROWS = 12  # of the table
MOST_SAID = 3  # findings of one code; summary.json has all
WORDS = {True: "yes", False: "no", None: "cannot tell"}


@dataclass
class Verdict:
    """For each policy that learns."""

    evidence: list[Evidence]
    findings: list[tuple[str, Finding]] = field(default_factory=list)  # with the policy's label

    def tags(self) -> dict[str, float]:
        return {
            prefix + each.policy.label: fmean(returns)
            for each in self.evidence
            for prefix, returns in (
                (BASELINE_PREFIX, each.random_own),
                (SCRIPT_PREFIX, each.scripted),
            )
            if returns
        }

    def summary(self) -> dict[str, Any]:
        """As summary.json holds it."""
        return {
            each.policy.label: {
                "tag": each.tag,
                "random": mean(each.random),
                "first": mean(each.first),
                "last": mean(each.last),
                "better_than_random": each.beats_random,
                "still_improving": each.still_improving,
                **(_script_summary(each) if each.scripted else {}),
                "warnings": {
                    finding.code: finding.message
                    for label, finding in self.findings
                    if label == each.policy.label and finding.level == "warning"
                },
            }
            for each in self.evidence
        }

    def to_say(self) -> Iterator[Finding]:
        for code in dict.fromkeys(finding.code for _, finding in self.findings):
            yield from [finding for _, finding in self.findings if finding.code == code][:MOST_SAID]

    def describe(self) -> str:
        rows = [
            [
                _name(each),
                describe(each.random),
                *("-" if (x := mean(s)) is None else f"{x:.4g}" for s in (each.first, each.last)),
                WORDS[each.beats_random],
                WORDS[each.still_improving],
            ]
            for each in self.evidence[:MOST_ROWS]
        ]
        header = ["policy", "random play", "first", "last", "beats random", "still improving"]
        lines = [
            "verdict: training's first and last returns, and random play in one of a policy's seats"
        ]
        lines.append(table(header, rows))
        if more := len(self.evidence) - len(rows):
            lines.append(f"... and {more} more in summary.json")
        if taught := [each for each in self.evidence if each.scripted][:MOST_ROWS]:
            header = ["policy", "its script", "gain over that", "beats the script"]
            lines += ["", table(header, list(map(_script_row, taught)))]
        return "\n".join(lines)


def _script_summary(evidence: Evidence) -> dict[str, Any]:
    return {"script": mean(evidence.scripted), "better_than_script": evidence.beats_script}


def _script_row(evidence: Evidence) -> list[str]:
    figures = describe(evidence.scripted), describe(evidence.over_script)
    return [_name(evidence), *figures, WORDS[evidence.beats_script]]


def _name(evidence: Evidence) -> str:
    return evidence.policy.label + " (team)" * evidence.policy.settings.team_reward


def judge(
    trainer: Trainer, evaluation: EvalResult, history: Iterable[Mapping[str, float]], run: str
) -> Verdict:
    """After the final `evaluation`. `history` has each batch's tags, and `run` names the folder."""
    progress = trainer.progress
    alike = _is_like_training(trainer, evaluation)
    learners = [policy for policy in trainer.plan.policies if policy.settings.learns]
    rivals = sum(len(policy.agents) for policy in learners) > 1 and not _common_reward(evaluation)
    verdict = Verdict([Evidence(p, alike, rivals and not p.settings.team_reward) for p in learners])
    in_earnest = progress.steps > SMOKE_TEST_STEPS and progress.iteration > SMOKE_TEST_UPDATES
    sampled_alike = alike and not trainer.settings.eval.greedy
    figures = evaluation.means(), evaluation.verdict_on
    for finding in constraint_warnings(trainer.constraints, *figures, sampled_alike):
        if finding.level == "error" and progress.episodes:
            finding = finding.overruled_by(trainer.settings.check.allow)
            if finding.level == "error":
                raise Fault(finding)
            trainer.report(finding)
        elif finding.level == "warning" and in_earnest:
            verdict.findings.append(("", finding))
    # A return that a constraint holds back may well fall, and lie below that of random play.
    judges_returns = in_earnest and not trainer.constraints.bind
    try:
        gather(
            verdict.evidence, history, evaluation, trainer.evaluator(), look_closer=judges_returns
        )
        for each in verdict.evidence if judges_returns else ():
            found = _warnings(each, trainer, evaluation, run)
            verdict.findings += [(each.policy.label, finding) for finding in found if finding]
    except Fault as refusal:  # a comparison is not worth a run
        message = f"random play could not be measured: {refusal.findings[0].message}"
        verdict.findings.append(("", Finding("no-baseline", message, "note")))
    return verdict


def _common_reward(evaluation: EvalResult) -> bool:
    returns = ({agent.episode_return for agent in e.agents.values()} for e in evaluation.episodes)
    return all(len(distinct) < 2 for distinct in returns)


def _is_like_training(trainer: Trainer, evaluation: EvalResult) -> bool:
    same_limit = evaluation.max_steps == trainer.settings.adapter.max_episode_steps
    same_opponents = trainer.matchmaker.assigner(evaluating=True) == trainer.matchmaker.assigner()
    same_game = same_opponents and trainer.settings.evaluates_as_it_trains
    explores = any(
        policy.traits.greedy and policy.settings.learns for policy in trainer.plan.policies
    )
    return same_game and not explores and (same_limit or not evaluation.totals.cut)


def _warnings(
    evidence: Evidence, trainer: Trainer, evaluation: EvalResult, run: str
) -> Iterator[Finding | None]:
    settings, episodes = trainer.settings, evaluation.episodes
    if evidence.beats_random is False:
        rows = trainer.last_rows_of(evidence.policy)
        cause = likeliest_cause(evidence, rows, trainer.progress, run)
        # An agent that the env never pays, such as a clock or a referee, has nothing to learn.
        if set(evidence.policy.agents) <= set(trainer.plan.env.unpaid) and not any(
            evidence.trained
        ):
            cause = cause._replace(harmless=True)
        yield warnings.no_progress(evidence, cause, any(len(e.agents) > 1 for e in episodes))
    else:
        yield warnings.small_updates(evidence)
    yield None if evidence.has_rivals else warnings.worse_than_script(evidence)
    if settings.schedules or trainer.progress.attributes:
        return  # they change the task, and so what its returns can be
    # Against rivals that learn, a return may fall though the policy gets better all the time.
    if not evidence.has_rivals or evidence.beats_random is False:
        followed = {evidence.tag, RETURN} if _common_reward(evaluation) else {evidence.tag}
        best_rule = (settings.checkpoint.best or "").removeprefix(EVALUATION_PREFIX)
        only_policy = best_rule == RETURN and len(trainer.plan.labels) == 1
        is_kept = trainer.plan.ranks_weights(trainer.progress) and (
            best_rule in followed or only_policy
        )
        yield warnings.got_worse(evidence, run, is_kept)
    yield _evaluation_gap(evidence, trainer, evaluation)


def _evaluation_gap(evidence: Evidence, trainer: Trainer, evaluation: EvalResult) -> Finding | None:
    evaluated = evidence.returns(evaluation.episodes)
    if trainer.settings.eval.greedy and warnings.disagrees_with_training(evidence, evaluated):
        sampled = trainer.evaluator().episodes(len(evaluation.episodes), sampled=True)
        evaluated = evidence.returns(sampled)  # as training's were
    if warnings.disagrees_with_training(evidence, evaluated):
        return warnings.evaluation_gap(evidence, evaluated)
    return None
