"""Paired differences, the user's rule, one metric against another, and several envs."""

import json

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from runner.studies.report import aggregate

RETURN = "episode/return"
# A row for each seed, and a column for each env.
OURS = np.array(
    [[0.1, 0.9, 0.35], [0.4, 0.7, 0.35], [0, 1, 0.62], [0.25, 0.55, 0.8], [0.3, 0.85, 0.05]]
)
THEIRS = np.array([[0.25, 0.2, 0.35], [1, 0, 0.15], [0.45, 0.55, 1], [0.05, 0.6, 0]])
IQM_OURS, IQM_THEIRS, IMPROVEMENT = 0.480000, 0.325000, 0.616667  # by rliable 1.2


def by_group(read_csv, metric=RETURN):
    return {row["group"]: row for row in read_csv("report.csv") if row["metric"] == metric}


@pytest.mark.parametrize(
    ("seeds", "other", "paired"),
    [
        ((0, 1, 2, 3), {}, 4),
        ((0, 1, 3), {}, 3),
        ((2, 3, 4), {}, 0),
        ((0, 1, 2, 3), {"eval": {"episodes": 7}}, 0),
    ],
)
def test_a_difference_is_paired_where_seeds_met_the_same_episodes(
    make_run, report, read_csv, seeds, other, paired
):
    luck, gain = [100, -80, 30, 0, 55], [0.1, 0.12, 0.09, 0.11, 0.1]
    for seed in range(4):
        make_run(f"old{seed}", seed, luck[seed], name="old")
    for seed in seeds:
        make_run(f"new{seed}", seed, luck[seed] + gain[seed], name="new", **other)
    report("--baseline", "old")
    row = by_group(read_csv)["new"]
    assert (float(row["paired_seeds"]), row["verdict"]) == (
        paired,
        "higher" if paired else "cannot tell",
    )
    if paired:
        wanted = stats.ttest_1samp([gain[seed] for seed in seeds], 0).confidence_interval()
        assert [float(row["difference_low"]), float(row["difference_high"])] == approx(wanted)


def with_rule(run, figures):
    summary = json.loads((run / "summary.json").read_text())
    summary["metrics"] |= figures
    (run / "summary.json").write_text(json.dumps(summary))


def test_the_rule_is_one_row_and_the_baseline_of_all_that_met_it(make_run, report, read_csv):
    for lr, seed in np.ndindex(2, 3):
        final = {RETURN: 10 * seed + lr + 1, "env/late": 5}
        run = make_run(f"{lr}{seed}", seed, final, policy={"lr": lr}, eval={"baseline": "my.rule"})
        with_rule(run, {f"baseline/rule/{RETURN}": 10 * seed, "baseline/rule/env/late": 7})
    report()
    rows = by_group(read_csv)
    assert {name: row["difference"] for name, row in rows.items()} == {
        "policy.lr=0": "1.0",
        "policy.lr=1": "2.0",
        "rule": "",
    }
    assert [float(by_group(read_csv, "env/late")["rule"][key]) for key in ("mean", "seeds")] == [
        7,
        3,
    ]
    assert [
        row["mean"]
        for row in read_csv("curves.csv")
        if (row["group"], row["metric"]) == ("rule", RETURN)
    ] == ["10.0"]


@pytest.mark.parametrize(("options", "front"), [([], "ab"), (["--maximize", "env/late"], "ac")])
def test_the_pareto_front_holds_the_groups_that_none_beats_on_both(
    make_run, report, read_csv, tmp_path, options, front
):
    for name, (energy, late) in {"a": (1, 5), "b": (2, 3), "c": (3, 6), "d": (2, 4)}.items():
        make_run(name, 0, {RETURN: 0, "env/energy": energy, "env/late": late}, name=name)
    report("--x", "env/energy", "--metric", "env/late", *options)
    rows = by_group(read_csv, "env/late")
    assert "".join(name for name, row in rows.items() if row["pareto_front"] == "1") == front
    assert [file.name for file in tmp_path.glob("report-charts/*.x.pdf")] == ["env-late.x.pdf"]


def test_methods_over_envs_get_the_values_of_rliable_whatever_the_units(make_run, report, read_csv):
    for name, scores in (("ours", OURS), ("theirs", THEIRS)):
        for (seed, env), score in np.ndenumerate(scores):
            make_run(
                f"{name}{seed}{env}",
                seed,
                float(score * 10**env - 3),
                name=name,
                env={"size": env},
                mapping={"kind": f"of {env}"},
            )
    make_run("alone", name="ours", env={"size": 9})
    assert "over 3 envs" in report()
    rows = {(r["statistic"], r["method"], r["against"]): r for r in read_csv("aggregate.csv")}
    wanted = {
        ("iqm", "ours", ""): IQM_OURS,
        ("iqm", "theirs", ""): IQM_THEIRS,
        ("improvement", "ours", "theirs"): IMPROVEMENT,
    }
    wanted |= {
        ("profile", "ours", t): n / 15
        for t, n in {"0.0": 14, "0.33": 10, "0.5": 7, "0.88": 2}.items()
    }
    for key, value in wanted.items():
        assert float(rows[key]["value"]) == approx(value, abs=1e-6)
        assert float(rows[key]["low"]) < value < float(rows[key]["high"])


def test_seeds_are_drawn_within_each_env_and_envs_weigh_alike():
    scores = [np.zeros(2), np.ones(6)]
    assert aggregate.bootstrapped(aggregate.interquartile_mean, 0.95, scores) == approx([0.5] * 3)
