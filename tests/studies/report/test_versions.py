"""Runs that are unlike beside their configs are never pooled, and caveats stand by the figure."""

import json

import pytest

from runner.store.files import write_csv
from runner.studies.report import tables
from runner.studies.report.runs import find_runs
from runner.studies.report.study import Options, make_study


def amend(run, file, **entries):
    stored = json.loads((run / file).read_text(encoding="utf-8"))
    (run / file).write_text(json.dumps(stored | entries), encoding="utf-8")


@pytest.fixture
def rows(tmp_path, read_csv):
    """Those of report.csv, without drawing any chart."""

    def made(metric="episode/return", **options):
        study = make_study(find_runs([tmp_path]), Options(**options))
        write_csv(tmp_path / "report.csv", tables.report_rows(study))
        return {row["group"]: row for row in read_csv("report.csv") if row["metric"] == metric}

    return made


def means(rows):
    return {label: float(row["mean"]) for label, row in rows.items()}


def test_each_version_of_a_file_is_a_group(make_run, rows):
    for seed, hashes in enumerate([["aa"], ["aa"], ["bb"], ["aa", "bb"]]):
        inputs = {"data/**/*": hashes, "data/**/*.csv": hashes, "env.py": ["cc"]}
        amend(make_run(str(seed), seed, 10 * seed), "provenance.json", inputs=inputs)
    assert means(rows()) == {
        "version of data/**/*=aa": 5,
        "version of data/**/*=bb": 20,
        "version of data/**/*=aa then bb": 30,
    }


def test_a_version_is_named_also_between_groups_that_differ_anyway(make_run, rows):
    make_run("a", name="ppo", source="1111")
    make_run("b", name="rule", source="2222")
    make_run("c", name="other", source="3333", env={"_target_": "Other"})
    version = "version of the env's source"
    assert set(rows()) == {f"ppo, {version}=1111", f"rule, {version}=2222", "other"}


def test_a_run_with_no_record_of_a_file_is_not_set_apart(make_run, rows):
    amend(make_run("a", 0, 1), "provenance.json", inputs={"data.csv": ["aa"]})
    make_run("b", 1, 3)
    assert means(rows()) == {"all runs": 2}


def test_a_variable_is_a_setting_unless_it_only_chooses_hardware(make_run, rows):
    for seed, price in enumerate("117"):
        variables = {"PRICE": price, "CUDA_VISIBLE_DEVICES": str(seed)}
        amend(make_run(str(seed), seed, seed), "provenance.json", env_set=variables)
    assert means(rows()) == {"hydra.job.env_set.PRICE=1": 0.5, "hydra.job.env_set.PRICE=7": 2}


def test_an_evaluation_that_was_cut_short_is_not_pooled_with_a_whole_one(make_run, rows):
    cut = {"episode/return": 10, "episode/length": 1000, "episode/cut": 1, "episode/cut_at": 1000}
    whole = {"episode/return": 30, "episode/length": 3000}
    for seed, final in enumerate([cut, whole]):
        amend(make_run(str(seed), seed, final), "provenance.json", inputs={})
    assert sorted(means(rows()).values()) == [10, 30]
    assert means(rows())["episodes cut at=1000"] == 10


def test_caveats_stand_beside_the_figure(make_run, report, read_csv, tmp_path):
    amend(make_run("a", 0), "summary.json", allowed={"unread-key": "speed is never read"})
    make_run("b", 1, {"episode/return": 1, "episode/skipped": 3})
    make_run("c", 2, status="failed")
    beside = "(episodes skipped: 3; runs left out: 1; overruled: unread-key in 1 of 2 runs)"
    for text in (report(), (tmp_path / "report.html").read_text(encoding="utf-8")):
        assert beside in text
        assert "overruled the refusal unread-key (speed is never read)" in text
    (row,) = read_csv("report.csv")
    assert (row["overruled"], row["episodes_skipped"]) == ("unread-key in 1 of 2 runs", "3")


def test_a_shared_reward_gets_no_total(make_run, rows):
    for name, returns in {"own": [1, 3], "shared": [2, 2], "one policy": [2]}.items():
        final = {f"return/{n}": value for n, value in enumerate(returns)}
        make_run(name, 0, final | {"episode/return": 2, "episode/total_return": 4}, name=name)
    assert means(rows("episode/total_return")) == {"own": 4}
