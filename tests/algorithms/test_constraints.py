"""Constraints: the costs in the rows, the multipliers, best.pt, and what the run says."""

import numpy as np
import pytest
import support
from operations_envs import EarlyLeaver, Furnace, Shifts, Yard

import runner
from runner.algorithms.constraints.multipliers import Multiplier, Multipliers
from runner.core.batch import OPEN
from runner.core.constraints import Constraint
from runner.core.moments import Moments
from runner.core.progress import Progress

HEAT = Constraint("heat", 0.25, 1)
TRAINING = [
    *("train.total_steps=20480", "train.batch_size=256", "resources.envs_per_worker=32"),
    *("policy.epochs=auto", "policy.minibatches=auto", "eval.episodes=64"),
]


@pytest.mark.parametrize(
    ("reduction", "so_far"),
    [
        ("sum", np.cumsum),
        ("mean", lambda heats: np.cumsum(heats - 0.25)),
        ("last", lambda heats: heats - heats[0]),
        ("max", lambda heats: np.maximum.accumulate(heats) - heats[0]),
        ("min", lambda heats: np.minimum.accumulate(heats) - heats[0]),
    ],
)
def test_costs_add_up_to_the_metric_for_either_bound(reduction, so_far):
    bounds = ["+constraints.heat.at_most=0.25", "+constraints.heat.at_least=0.25"]
    one_copy = [f"+metrics.heat.reduce={reduction}", "resources.envs_per_worker=1"]
    trainer = support.trainer(Furnace, *bounds, *one_copy, "model.linear_actions=true")
    (rows,) = support.play(trainer, 8).batches.values()
    flames, costs = rows.action[:8, 0].astype(float), rows.metrics[:8]
    assert costs[:, 0].cumsum() == pytest.approx(so_far(flames**2), abs=1e-6)
    assert costs[:, 1] == pytest.approx(costs[:, 0])
    assert rows.reward[:8] == pytest.approx(flames)


@pytest.mark.parametrize("rule", [[], ["+metrics.wear.by=agent"]])
def test_every_agent_bears_the_cost_of_the_whole_env_and_of_its_own_share(rule):
    bounds = "+constraints.wear.at_most=0", "+constraints.wear.far.at_most=0"
    picking = "adapter.pick=boxes", "adapter.fixed_after=1", "resources.envs_per_worker=1"
    trainer = support.trainer(Yard, *bounds, *picking, *rule)
    (rows,) = support.play(trainer, 5).batches.values()
    near, far = (np.flatnonzero((rows.policy == p) & (rows.next != OPEN)) for p in (0, 1))

    def wear(row):
        return rows.lists[row, 0][int(rows.action[row, 0]) - 1, 1] if rows.action[row, 0] else 0

    expected = [[(wear(a) + wear(b)) / 2, wear(b)] for a, b in zip(near, far, strict=True)]
    assert rows.metrics[far] == pytest.approx(np.array(expected))
    assert np.array_equal(rows.metrics[near], rows.metrics[far] * [1, 0])


def test_a_long_episode_costs_no_more_than_a_short_one_with_the_same_mean():
    trainer = support.trainer(Shifts, "+constraints.noise.at_most=1", "resources.envs_per_worker=1")
    (rows,) = support.play(trainer, 10).batches.values()
    # Each has an excess of 2. The first sets the usual length.
    assert [rows.metrics[:2].sum(), rows.metrics[2:10].sum()] == pytest.approx([4, 4])


def test_a_cost_that_comes_at_the_end_reaches_the_first_steps(tmp_path):
    """The best return is 4. With the short horizon of dense rewards it is under 3."""
    run = support.train(tmp_path, Furnace, *TRAINING, "+constraints.total.at_most=2")
    assert run.metrics["eval/env/total"] < 2.06
    assert run.metrics["eval/episode/return"] > 3.6


def test_a_cost_that_never_varies_still_gets_a_weight():
    constraint = "+metrics.noise.reduce=sum", "+constraints.noise.at_most=1"
    assert support.trainer(Shifts, *constraint).step()["constraint/noise/weight"] > 0


def test_an_agent_that_shares_rewards_after_it_has_left_shares_the_costs_too():
    team = "policy.team_reward=true", "policy.gamma=0.5", "resources.envs_per_worker=1"
    constraint = "+metrics.noise.reduce=sum", "+constraints.noise.at_most=1"
    (rows,) = support.play(support.trainer(EarlyLeaver, *team, *constraint), 3).batches.values()
    (early,) = np.flatnonzero((rows.policy == 0) & (rows.next != OPEN))
    assert (rows.metrics[early, 0], rows.reward[early]) == pytest.approx((1.75, 1.75))


def test_the_integral_waits_until_the_copy_of_a_script_can_respond():
    script = "policy.imitate=operations_envs.full_flame", "policy.imitate_steps=128"
    trainer = support.trainer(Furnace, *script, "+constraints.heat.at_most=0.25")
    integrals = [(trainer.step(), trainer.constraints.of[HEAT].integral)[1] for _ in range(4)]
    assert integrals[:3] == [0, 0, 0]
    assert integrals[3] > 0


@pytest.mark.parametrize(("metric", "warnings"), [("noise", 0), ("overtime", 1)])
def test_a_metric_that_many_episodes_lack_is_pointed_out(tmp_path, capsys, metric, warnings):
    support.train(tmp_path, Shifts, f"+constraints.{metric}.at_most=9")
    assert capsys.readouterr().out.count("warning[partly-logged]") == warnings


def test_the_controller_by_hand():
    multiplier = Multiplier()
    multiplier.observe_rows(rewards=np.array([0.0, 6.0]), costs=np.array([0.0, 2.0]))
    # A mean of 0.35 and a deviation of 0.1. The aim is 0.015 inside the bound: an error of 1.15.
    multiplier.observe_episodes(HEAT, Moments.of(np.array([[0.25], [0.45]] * 8)))
    assert (multiplier.error, multiplier.integral) == pytest.approx((1.15, 0.0575))
    assert multiplier.weight == pytest.approx(3 * np.expm1(0.0575 + 0.575))
    for _ in range(3):
        multiplier.observe_episodes(HEAT, Moments.of(np.zeros((16, 1))))
    assert (multiplier.weight, multiplier.integral) == (0, 0)


def test_the_units_and_the_zero_of_metric_and_reward_change_only_the_weight():
    def weights(unit, pay, zero=0):
        env = [f"+env.unit={unit}", f"+env.pay={pay}", f"+env.zero={zero}"]
        env.append(f"+constraints.heat.at_most={zero + 0.25 * unit}")
        trainer = support.trainer(Furnace, *env, "train.total_steps=1000")
        return np.array([trainer.step()["constraint/heat/weight"] for _ in range(4)])

    usual = weights(1, 1)
    assert usual.min() > 0
    assert weights(1024, 1 / 64) == pytest.approx(usual / 1024 / 64, rel=1e-3)
    assert weights(1, 1, zero=300) == pytest.approx(usual, rel=0.1)  # the margin follows the bound


def test_a_constraint_that_does_not_bind_changes_nothing(tmp_path):
    free, bound = (
        support.train(tmp_path / str(len(more)), Furnace, *more).metrics["eval/episode/return"]
        for more in ([], ["+constraints.heat.at_most=2"])
    )
    assert free == bound


@pytest.mark.parametrize(
    ("overrides", "metric", "bound", "best"),
    [
        (["+constraints.heat.at_most=0.25"], "heat", 0.25, 4),
        (["+constraints.cool.at_least=0.84", "+constraints.heat.at_most=0.5"], "heat", 0.16, 3.2),
        (["+metrics.burnt.reduce=last", "+constraints.burnt.at_most=2"], "burnt", 2, 4),
    ],
)
@pytest.mark.slow
def test_the_best_return_within_the_bound_is_found(
    tmp_path, capsys, overrides, metric, bound, best
):
    run = support.train(tmp_path, Furnace, *TRAINING, *overrides)
    assert 0.9 * bound < run.metrics[f"eval/env/{metric}"] < 1.03 * bound
    assert run.metrics["eval/episode/return"] == pytest.approx(best, rel=0.05)
    assert run.history[-1]["episode/return"] == pytest.approx(best, rel=0.08)  # with no penalty
    said = capsys.readouterr().out
    assert "in evaluation" in said
    # The last weights land within about 2% of the bound, on a side that even rounding may decide.
    is_past = run.metrics[f"eval/env/{metric}"] > bound
    assert "warning" not in (said.replace("warning[broken-constraint]", "") if is_past else said)
    kept = runner.evaluate(run.dir, ["checkpoint=best", "eval.episodes=200", "eval.trace=0"])
    assert kept.metrics[f"eval/env/{metric}"] < 1.05 * bound  # though the first weights earn more


def test_a_bound_that_cannot_be_kept_is_said_plainly(tmp_path, capsys):
    support.train(tmp_path, Furnace, *TRAINING, "+constraints.heat.at_most=-1")
    said = capsys.readouterr().out
    assert "warning[broken-constraint]" in said
    assert "it may be that it cannot be" in said
    assert "no-progress" not in said


def test_a_misspelt_metric_is_refused_before_training():
    (error,) = support.findings(Furnace, f"+constraints.{'taeh'[::-1]}x.at_most=1")
    assert (error.level, error.code) == ("error", "unseen-constraint")
    assert "did you mean heat" in error.help


def test_best_prefers_keeping_to_any_score_and_distrusts_a_lucky_batch():
    multipliers, progress = Multipliers((HEAT,)), Progress()

    def is_record(score, heat):
        tags = {"eval/score": score, "eval/env/heat": heat}
        return progress.beats_best("eval/score", tags, multipliers.excess(tags, "eval/"))

    figures = [(9, 0.5), (8, 0.4), (9, 0.45), (1, 0.25), (9, 0.26), (2, 0.1), (1, 0)]
    assert [is_record(*each) for each in figures] == [True, True, False, True, False, True, False]
    assert not progress.beats_best(
        "eval/score", {"eval/score": 99}, multipliers.excess({}, "eval/")
    )
    multipliers.of[HEAT].mean = 0.5
    assert multipliers.excess({"env/heat": 0.2}, "") == 1


def test_the_nearest_mean_outlengths_a_move_of_the_bound():
    multiplier = Multiplier()
    multiplier.observe_episodes(HEAT, Moments.of(np.full((16, 1), 0.5)))
    multiplier.observe_episodes(Constraint("heat", 0.1, 1), Moments.of(np.ones((16, 1))))
    assert multiplier.nearest == 0.5


def test_a_resume_may_add_a_constraint_and_move_its_bound(tmp_path):
    folder = support.train(tmp_path, Furnace).dir
    added = runner.resume(folder, ["train.total_steps=256", "+constraints.heat.at_most=0.2"])
    moved = runner.resume(folder, ["train.total_steps=320", "constraints.heat.at_most=0.1"])
    assert 0 < added.metrics["constraint/heat/weight"] < moved.metrics["constraint/heat/weight"]


@pytest.mark.parametrize(
    ("mean", "half_width", "verdict"),
    [(0.25, 1, "kept"), (0.3, 0.06, "missed within noise"), (0.3, 0.04, "not kept")],
)
def test_verdicts(mean, half_width, verdict):
    assert HEAT.verdict(mean, half_width) == verdict
    assert Constraint("cool", -0.25, -1).verdict(-mean, half_width) == verdict


@pytest.mark.parametrize(("sign", "paid_more"), [(1, 0), (-1, 1)])
def test_a_cost_lowers_the_reward_under_at_most_and_raises_it_under_at_least(sign, paid_more):
    constraint = Constraint("heat", 0.25, sign)
    trainer = support.trainer(Furnace, "+constraints.heat.at_most=0.25", "+metrics.heat.reduce=sum")
    (rows,) = support.play(trainer, 8).batches.values()
    multipliers = Multipliers((constraint,))
    multipliers.of[constraint].integral = 1.0
    (penalised,) = multipliers.penalised({"agent": rows}, {}, True).values()
    assert set((penalised.reward > rows.reward)[rows.metrics[:, 0] > 0]) == {paid_more}
