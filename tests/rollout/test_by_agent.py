"""Metrics by agent, the total return, and a script's arguments."""

import pytest
import support
from pytest import approx
from study_envs import Mirror, Wages


@pytest.mark.parametrize("mapping", ["shared", "independent", "by_prefix"])
@pytest.mark.parametrize(("reduce", "steps"), [("mean", 1), ("sum", 4), ("max", 1)])
def test_agents_are_kept_apart_under_any_mapping(mapping, reduce, steps):
    rule = f"+metrics.earned={{info:pay,by:agent,reduce:{reduce}}}"
    tags = support.trainer(Wages, f"mapping={mapping}", "+env.workers=3", rule).step()
    assert {tag: x / steps for tag, x in tags.items() if tag.startswith("env/earned")} == {
        "env/earned": 2,
        "env/earned/worker_0": 1,
        "env/earned/worker_1": 2,
        "env/earned/worker_2": 3,
    }
    assert (tags["episode/return"], tags["episode/total_return"]) == (8, 24)


def test_an_agents_sum_survives_a_resume_in_the_middle_of_an_episode():
    own = ["mapping=shared", "+env.length=20", "+metrics.pay={by:agent,reduce:sum}"]
    first = support.trainer(Wages, *own, "checkpoint.best=env/pay/worker_1")
    first.step()
    assert support.trainer(Wages, *own, state=first.state()).step()["env/pay/worker_1"] == 40


def test_a_script_gets_its_own_arguments():
    own = ["policy.script=study_envs.hill", "policy.script_args.level=7"]
    own += ["policies.right.script_args.level=2"]
    tags = support.trainer(Mirror, *own).evaluate().tags()
    assert (tags["eval/return/left"], tags["eval/return/right"]) == approx((6, 3), abs=0.06)


def test_a_policy_with_another_script_does_not_inherit_the_arguments():
    own = ["policy.script=study_envs.hill", "policy.script_args.level=7"]
    plan = support.plan(Mirror, *own, "policies.right.script=study_envs.shade")
    assert [policy.settings.script_args for policy in plan.policies] == [{"level": 7}, {}]


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["policy.script=study_envs.hill", "policy.script_args.levle=1"], "did you mean level"),
        (["policy.script=study_envs.hill_without_default"], "+policy.script_args.level="),
        (["policy.script_args.level=1"], "without a script"),
        (["policies.left.script_args.level=1"], "without a script"),
        (["+metrics.x={attribute:steps,by:agent}"], "has no agents"),
    ],
)
def test_what_cannot_work_is_refused(overrides, words):
    (finding,) = support.findings(Mirror, *overrides)
    assert finding.level == "error" and words in str(finding)
