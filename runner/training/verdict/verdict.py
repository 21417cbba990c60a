"""The verdict on a finished run: each policy's returns beside random play, and the warnings."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np

from runner.algorithms.constraints.warnings import constraint_warnings
from runner.core.batch import Batch
from runner.core.findings import Fault, Finding, printable
from runner.core.plan import Plan, PolicyPlan
from runner.core.samples import CERTAIN, Difference, describe, mean
from runner.core.text_table import table
from runner.core.totals import (
    BASELINE_PREFIX,
    EVALUATION_PREFIX,
    RETURN,
    RULE_PREFIX,
    SCRIPT_PREFIX,
    Totals,
)
from runner.training.evaluation.evaluator import Evaluator
from runner.training.evaluation.result import EvalResult
from runner.training.verdict import warnings
from runner.training.verdict.causes import Cause, likeliest_cause
from runner.training.verdict.evidence import Evidence
from runner.training.verdict.gathering import gather, play_scripts
from runner.training.verdict.sides import sides_by_label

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
    of_rule: Totals = field(default_factory=Totals)  # where it plays for all who learn

    def play_scripts(self, evaluator: Evaluator, evaluation: EvalResult) -> None:
        try:
            for episode in play_scripts(self.evidence, evaluator, evaluation.episodes):
                for tag, value in episode.metrics.items():
                    self.of_rule.add(tag, value, 1)
        except Fault as refusal:  # a comparison is not worth a run
            cause = refusal.findings[0]
            message = f"the script could not be compared with: {cause.message}"
            note = "after a fix, `evaluate` compares with eval.baseline again"
            changes: Any = {"code": "no-baseline", "message": message, "note": note}
            self.findings.append(("", replace(cause, level="warning", **changes)))

    def against_rule(self) -> list[str]:
        """A line for each policy, or one for a team: its paired difference from `eval.baseline`."""
        lines = {}
        for each in (each for each in self.evidence if each.scripted):
            name, gain = "the team" if each.in_team else each.policy.label, each.gain_over_script
            size = describe([math.copysign(1, gain.mean) * x for x in each.over_script])
            way = "worse" if gain.mean < 0 else "better"
            doubt = ", which may be luck" if each.beats_script is None else ""
            rule = f"your rule, which earns {fmean(each.scripted):.4g} in the same episodes"
            lines[name] = printable(f"{name}: {size} {way} than {rule}{doubt}")
        return list(lines.values())[:MOST_ROWS]

    def tags(self) -> dict[str, float]:
        return {RULE_PREFIX + tag: value for tag, value in self.of_rule.means().items()} | {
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
        where = "by the whole team" if self.evidence[0].in_team else "on a policy's side"
        lines = [f"verdict: training's first and last returns, and random play {where}"]
        lines.append(table(header, rows))
        if more := len(self.evidence) - len(rows):
            lines.append(f"... and {more} more in summary.json")
        if taught := [e for e in self.evidence if e.scripted and e.policy.settings.teacher][
            :MOST_ROWS
        ]:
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
    verdict = Verdict(_evidence_for(learners, trainer.plan, evaluation, alike))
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
    if in_earnest and (
        stall := warnings.runs_to_the_limit(history := list(history), evaluation.episodes)
    ):
        verdict.findings.append(("", stall))
    verdict.play_scripts(trainer.evaluator(), evaluation)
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


def against_baseline(plan: Plan, evaluator: Evaluator, evaluation: EvalResult) -> Verdict:
    """Only the comparison with `eval.baseline`, of a stored run's networks."""
    networks = [p for p in plan.policies if p.settings.script is None and not p.copy_of]
    verdict = Verdict(_evidence_for(networks, plan, evaluation, alike=False))
    if plan.settings.eval.baseline:
        verdict.play_scripts(evaluator, evaluation)
    return verdict


def _evidence_for(
    policies: list[PolicyPlan], plan: Plan, evaluation: EvalResult, alike: bool
) -> list[Evidence]:
    are_several = sum(len(policy.agents) for policy in policies) > 1
    rivals = are_several and not _common_reward(evaluation)
    # Agents with rewards of their own may all end up earning the same, but not at random.
    one_return = all(p.settings.team_reward for p in policies) or not (
        rivals or plan.env.own_rewards
    )
    in_team = are_several and one_return and not any(policy.copy_of for policy in plan.policies)
    sides = {} if in_team else sides_by_label(plan.evaluated, evaluation.episodes)
    return [
        Evidence(
            p,
            alike,
            rivals and not p.settings.team_reward,
            in_team=in_team,
            sides=sides.get(p.label, []),
        )
        for p in policies
    ]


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
        rows = _last_rows(trainer, evidence.policy)
        cause = likeliest_cause(evidence, rows, trainer.progress, run)
        # An agent that the env never pays, such as a clock or a referee, has nothing to learn.
        if set(evidence.policy.agents) <= set(trainer.plan.env.unpaid) and not any(
            evidence.trained
        ):
            cause = cause._replace(harmless=True)
        if (
            settings.adapter.duration
            and Difference.between(evidence.random, evidence.trained).at_least(CERTAIN) > 0
        ):
            seen = "adapter.duration makes it seek reward for each unit of time, and not by episode"
            cause = Cause(seen, "end episodes by the env's own time, and the two agree", True, True)
        has_others = not evidence.in_team and any(len(e.agents) > 1 for e in episodes)
        yield warnings.no_progress(evidence, cause, has_others)
    else:
        yield warnings.small_updates(evidence)
    if settings.eval.baseline:
        yield warnings.worse_than_rule(evidence, trainer.progress.steps, settings.eval.baseline)
    elif not evidence.has_rivals:
        yield warnings.worse_than_script(evidence)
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


def _last_rows(trainer: Trainer, policy: PolicyPlan) -> Batch | None:
    """Its decisions in the latest batch, if it had any."""
    position = trainer.policy_set.index[policy.id]
    for rows in trainer.last_batches.values():
        if len(its := np.flatnonzero(rows.policy == position)):
            return rows.select(its)
    return None


def _evaluation_gap(evidence: Evidence, trainer: Trainer, evaluation: EvalResult) -> Finding | None:
    evaluated = evidence.returns(evaluation.episodes)
    if trainer.settings.eval.greedy and warnings.disagrees_with_training(evidence, evaluated):
        sampled = trainer.evaluator().episodes(len(evaluation.episodes), sampled=True)
        evaluated = evidence.returns(sampled)  # as training's were
    if warnings.disagrees_with_training(evidence, evaluated):
        return warnings.evaluation_gap(evidence, evaluated)
    return None
