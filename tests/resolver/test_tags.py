"""A setting may name exactly the tags that the run will log."""

from dataclasses import replace

import pytest
import support
from run_envs import Cue

from runner import Fault
from runner.resolver.resolve import resolve

KEYS = ["objective={}", "checkpoint.best={}", "train.stop={{metric:'{}',at_least:1}}"]


@pytest.mark.parametrize(
    "overrides",
    [
        ["+schedules.level=[[0,0],[99,1]]", "+policies.left.script=random"],
        ["mapping=self_play", "eval.opponent=random"],
    ],
)
def test_every_tag_that_a_run_logs_can_stop_it(tmp_path, overrides):
    overrides = [*overrides, "eval.every=64"]
    tags = support.train(tmp_path, Cue, *overrides).metrics
    assert len(tags) > 20
    plan = support.plan(Cue, *overrides)
    for tag in tags:
        stop = replace(plan.settings.train.stop, metric=tag, at_least=1)
        settings = replace(plan.settings, train=replace(plan.settings.train, stop=stop))
        findings = resolve(settings, support.ignore, facts=plan.env).findings
        assert "unknown-tag" not in [finding.code for finding in findings], tag


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize(
    ("tag", "nearest"),
    [
        ("episode/retrun", "episode/return"),
        ("return/lfet", "return/left"),
        ("lr/rihgt", "lr/right"),
        ("kl/left", ""),  # a script has no update
        ("time/step_per_second", "time/steps_per_second"),
        ("self_play/score", ""),
    ],
)
def test_a_tag_that_nothing_logs_is_refused(key, tag, nearest):
    with pytest.raises(Fault, match=f"(?s)nothing seems to log {tag}.*{nearest}"):
        support.plan(Cue, "+policies.left.script=random", key.format(tag))


def test_an_env_may_yet_report_what_the_check_has_not_seen():
    findings = support.plan(Cue, "objective=eval/env/jackpot").findings
    assert ("unknown-tag", "warning") in [(finding.code, finding.level) for finding in findings]
