"""Scenarios, another env for evaluation, and a forced move."""

import json
from collections import Counter

import pytest
import support
from pytest import approx
from run_envs import Cue, weights
from study_envs import Deaf, Insisting, Overpaying, Wages, WithoutOptions
from support import findings, train

import runner
from runner.rollout.matchmaking.mappings import FunctionAssigner
from runner.rollout.request import Episodes, Keep, PlayRequest

THREE = "[{bonus:0},{bonus:1},{bonus:5}]"
SECOND_MISTYPED = "train.scenarios=[{instance:low},{instance:hihg}]"


def episodes(evaluation):
    text = (evaluation.dir / "episodes.jsonl").read_text(encoding="utf-8")
    return list(map(json.loads, text.splitlines()))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("wages"), Wages)


def test_each_scenario_is_played_equally_often_and_is_one_sample(run):
    result = runner.evaluate(run, [f"eval.scenarios={THREE}", "eval.episodes=7"])
    assert Counter(each["scenario"] for each in episodes(result)) == {0: 3, 1: 3, 2: 3}
    # The returns are 6, 10 and 26; t(0.975, 2) = 4.3027, and their standard error is 6.1101.
    assert result.metrics["eval/episode/return"] == approx(14)
    assert result.intervals["eval/episode/return"] == approx((14 - 26.29, 14 + 26.29), abs=0.01)
    stored = json.loads((result.dir / "evaluation.json").read_text(encoding="utf-8"))
    by_scenario = [(s["options"], s["metrics"]["eval/episode/return"]) for s in stored["scenarios"]]
    assert by_scenario == [({"bonus": 0}, 6), ({"bonus": 1}, 10), ({"bonus": 5}, 26)]


def test_all_policies_meet_the_same_scenarios_and_seeds(run, tmp_path):
    other = train(tmp_path, Wages, "seed=7", "resources.envs_per_worker=3", "policy.script=random")
    met = [
        {(e["scenario"], e["seed"]) for e in episodes(runner.evaluate(each, overrides))}
        for each in (run, other)
        for overrides in [[f"eval.scenarios={THREE}", "eval.episodes=9"]]
    ]
    assert met[0] == met[1] and len(met[0]) == 9
    again = runner.evaluate(run, [f"eval.scenarios={THREE}", "eval.scenario_seed=1"])
    assert met[0].isdisjoint((e["scenario"], e["seed"]) for e in episodes(again))


def test_scenarios_do_not_keep_in_step_with_seats():
    request = PlayRequest({}, FunctionAssigner(str), Episodes(4, (0,), 1, 1), scenarios=({}, {}))
    assert len({(n % 2, request.scenario_of(n, ())) for n in range(4)}) == 4


def test_training_draws_among_its_scenarios_and_evaluation_has_its_own():
    trainer = support.trainer(Wages, f"train.scenarios={THREE}", "eval.scenarios=[{bonus:100}]")
    played = support.play(
        trainer, 300, scenarios=trainer.settings.train.scenarios, keep=Keep.EPISODES
    )
    drawn = Counter(episode.metrics["env/bonus"] for episode in played.episodes)
    assert set(drawn) == {0, 1, 5} and min(drawn.values()) > 70
    assert 0 < trainer.step()["env/bonus"] < 5
    assert trainer.evaluate().tags()["eval/env/bonus"] == 100


@pytest.mark.parametrize(("own", "bonus"), [([], 2), (["eval.scenarios=[]"], 0)])
def test_evaluation_takes_trainings_scenarios_unless_told(own, bonus):
    trainer = support.trainer(Wages, f"train.scenarios={THREE}", *own)
    assert trainer.evaluate().tags()["eval/env/bonus"] == bonus


def test_a_run_with_scenarios_resumes_exactly(tmp_path):
    own = [f"train.scenarios={THREE}", "+env.length=5", "policy.anneal=false"]
    whole = train(tmp_path / "whole", Wages, *own, "train.total_steps=256")
    halves = runner.resume(train(tmp_path / "halves", Wages, *own), ["train.total_steps=256"])
    assert weights(halves.dir) == weights(whole.dir)
    assert halves.metrics["env/bonus"] == whole.metrics["env/bonus"]


def test_an_env_may_insist_on_its_options(tmp_path):
    file = tmp_path / "held out.yaml"
    file.write_text("- {instance: high}\n", encoding="utf-16")
    own = ["train.scenarios=[{instance:low}]", f"eval.scenarios={file}"]
    run = train(tmp_path / "run", Insisting, *own)
    file.unlink()
    assert (run.metrics["env/bonus"], runner.evaluate(run).metrics["eval/env/bonus"]) == (1, 5)


@pytest.mark.parametrize(
    ("env", "overrides", "code", "level", "words"),
    [
        (Deaf, [f"train.scenarios={THREE}"], "ignored-options", "error", "ignores"),
        (Deaf, [f"eval.scenarios={THREE}"], "ignored-options", "error", "in evaluation"),
        (Wages, ["train.scenarios=[{bonus:1,zebra:2}]"], "ignored-options", "error", "key zebra"),
        (Wages, ["eval.scenarios=[{bonus:1},{bonsu:2}]"], "unknown-key", "error", "mean bonus"),
        (Insisting, [SECOND_MISTYPED], "exception", "error", "hihg"),
        (WithoutOptions, [f"eval.scenarios={THREE}"], "bad-value", "error", "does not take"),
        (Wages, ["eval.scenarios=[3]"], "bad-value", "error", "eval.scenarios"),
        (Wages, ["eval.scenarios=nowhere.yaml"], "bad-value", "error", "no file"),
        (Wages, ["eval.env.wgae=2"], "unknown-key", "error", "mean wage"),
        (Wages, ["eval.env.width=2"], "agents-do-not-fit", "error", "other shapes"),
        (Wages, ["eval.env.workers=3"], "unknown-policy", "error", "mapping=shared"),
        (Cue, ["eval.force={agent:lift,step:0,action:0}"], "unknown-agent", "error", "mean left"),
        (Cue, ["eval.force={agent:left,step:0,action:3}"], "bad-value", "error", "outside"),
        (Cue, ["eval.force.agent=left"], "missing-value", "error", "eval.force."),
    ],
)  # fmt: skip
def test_what_is_mistyped_or_ignored_is_found_before_training(env, overrides, code, level, words):
    found = [f for f in findings(env, *overrides) if f.level != "note"]
    assert {(f.code, f.level) for f in found} == {(code, level)}
    assert words in str(found[0])


def test_an_env_that_reads_its_options_gets_no_warning():
    assert [f for f in findings(Wages, f"train.scenarios={THREE}") if f.level != "note"] == []


def test_more_scenarios_than_a_config_can_hold_are_refused(tmp_path):
    (file := tmp_path / "many.yaml").write_text("- {bonus: 1}\n" * 6650, encoding="utf-8")
    assert "too large" in findings(Wages, f"train.scenarios={file}")[0].message


def test_an_envs_batched_form_steps_aside_for_scenarios():
    plan = support.plan(None, "eval.scenarios=[{}]")
    assert (plan.env.batched, plan.evaluated.env.batched) == (True, False)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.slow
def test_training_is_validated_on_another_env(tmp_path, workers):
    own = ["mapping=shared", "eval.env.workers=3", "eval.env.wage=10", "eval.every=64"]
    own += ["checkpoint.best=eval/episode/return", f"resources.workers={workers}"]
    run = train(tmp_path, Wages, *own)
    returns = [(row["episode/return"], row["eval/episode/return"]) for row in run.history]
    assert returns == [(6, 80), (6, 80)]
    assert runner.evaluate(run, checkpoint="best").metrics["eval/episode/total_return"] == 240
    with pytest.raises(runner.Fault, match=r"set eval\.env\.wage instead"):
        runner.evaluate(run, ["+env.wage=2"])


def test_evaluations_own_argument_outranks_a_schedule(tmp_path):
    schedule = "+schedules.wage=[[0,3.0]]"
    run = train(tmp_path, Wages, schedule, "+env.wage=1.0")
    assert run.metrics["eval/episode/return"] == 18
    assert runner.evaluate(run, ["env.wage=2"]).metrics["eval/episode/return"] == 12
    trainer = support.trainer(Wages, schedule, "+env.wage=1.0", "eval.env.wage=1.0")
    assert trainer.step()["episode/return"] == 18
    assert trainer.evaluate().tags()["eval/episode/return"] == 6


def test_a_fault_in_evaluation_is_replayed_in_evaluations_env(tmp_path):
    with pytest.raises(runner.Fault, match=r"(?s)bankrupt.*runner replay"):
        train(tmp_path, Overpaying, "eval.env.wage=9", "eval.env.length=600")
    with pytest.raises(runner.Fault, match="bankrupt"):
        runner.replay(tmp_path)


@pytest.mark.parametrize(("step", "action", "earned"), [(2, 0, None), (9, 0, 5), (2, 2, 5)])
def test_a_forced_move_takes_effect_or_is_missed_aloud(step, action, earned):
    own = ["+env.masked=true", "policy.script=run_envs.copy_the_cue", "eval.episodes=20"]
    force = f"eval.force={{agent:left,step:{step},action:{action}}}"
    result = support.trainer(Cue, *own, force).evaluate()
    tags = result.tags()
    assert [finding.code for finding in result.findings] == ["unforced-move"] * bool(earned)
    assert tags["eval/return/right"] == 5
    assert tags["eval/return/left"] == earned if earned else 4 < tags["eval/return/left"] < 5
