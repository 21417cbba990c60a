"""A setting as an axis, and baselines that are matched on the env."""

import pytest

import runner
from runner.studies.report import charts, drawing
from runner.studies.report.labels import Labels
from runner.studies.report.runs import find_runs
from runner.studies.report.study import Options, make_study

SCRIPT = {"script": "rule"}


@pytest.fixture
def grid(make_run):
    """Writes three seeds for each size, which score `base` + size + seed."""

    def make(name, base, sizes, **config):
        for size in sizes:
            for seed in range(3):
                folder = f"{name}/{base}_{size}_{seed}"
                make_run(folder, seed, base + size + seed, name=name, env={"size": size}, **config)

    return make


def study(folder, **options):
    return make_study(find_runs([folder]), Options(**options))


def differences(folder, baseline):
    results = study(folder, baseline=baseline).results["episode/return"]
    return {r.group.label: r.difference.mean if r.difference else r.verdict for r in results}


def test_rows_follow_the_axis_and_settings_are_columns(grid, report, read_csv):
    grid("ppo", 100, [10, -2, 1.5])
    grid("rule", 0, [10], policy=SCRIPT)
    report("--x", "env.size")
    columns = "env.size", "name", "policy.script", "mean"
    assert [tuple(row[c] for c in columns) for row in read_csv("report.csv")] == [
        ("-2", "ppo", "null", "99.0"),
        ("1.5", "ppo", "null", "102.5"),
        ("10", "ppo", "null", "111.0"),
        ("10", "rule", "rule", "11.0"),
    ]


def test_each_line_is_drawn_through_its_means_with_the_users_labels(grid, tmp_path):
    grid("ppo", 100, [1, 2])
    grid("rule", 0, [1, 2], policy=SCRIPT)
    labels = Labels({"env.size": "plants", "ppo": "PPO", "episode/return": "profit"})
    found = study(tmp_path, x="env.size", labels=labels)
    name, figure = next(charts.figures(found, "episode/return"))
    (axes,) = figure.axes
    drawn = [line.get_xydata().tolist() for line in axes.lines]
    assert (name, drawn) == ("x", [[[1, 102], [2, 103]], [[1, 2], [2, 3]]])
    assert (axes.get_xlabel().split()[0], axes.get_ylabel()) == ("plants", "profit")
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["PPO", "rule"]


def test_a_script_is_level_along_a_setting_of_training(make_run, tmp_path):
    for gamma in (0.5, 0.9):
        make_run(f"{gamma}", policy={"gamma": gamma})
    make_run("rule", policy=SCRIPT)
    axis = study(tmp_path, x="policy.gamma").axis
    assert axis.values == ["0.5", "0.9"]
    assert sorted((len(line.groups), line.is_level) for line in axis.lines) == [
        (1, True),
        (2, False),
    ]


def test_a_setting_that_follows_the_axis_does_not_break_the_line(make_run, tmp_path):
    for size in (1, 2, 3):
        make_run(f"{size}", env={"size": size, "rounds": 2 * size}, resources={"workers": size})
    for key in ("env.size", "resources.workers"):
        found = study(tmp_path, x=key)
        assert len(found.axis.lines) == 1 and any("env.rounds" in w for w in found.warnings)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"x": "env.sise"}, "did you mean env.size"),
        ({"x": "size"}, "did you mean env.size"),
        ({"x": "seed"}, "no axis"),
        ({"labels": {"episode/retrun": "x"}}, "did you mean episode/return"),
        ({"baseline": "rlue"}, 'did you mean "rule"'),
    ],
)
def test_a_mistyped_name_is_refused_and_nothing_is_written(grid, tmp_path, options, words):
    grid("ppo", 100, [1, 2])
    grid("rule", 0, [1, 2])
    with pytest.raises(runner.Fault, match=words):
        runner.report(tmp_path, **options)
    assert not (tmp_path / "report.csv").exists()


@pytest.mark.parametrize("baseline", ["rule", "policy.script=rule", "FOLDER"])
@pytest.mark.parametrize("sizes", [[3], [3, 5]])
def test_a_baseline_is_matched_on_the_env(grid, tmp_path, baseline, sizes):
    grid("ppo", 100, [3, 5, 7])
    grid("rule", 0, sizes, policy=SCRIPT, wrappers={"other": {"_target_": "a.b"}})
    baseline = baseline.replace("FOLDER", str(tmp_path / "rule"))
    found = differences(tmp_path, baseline)
    expected = [100 if size in sizes else "no match" for size in (3, 5, 7)]
    assert [found[f"ppo, env.size={size}"] for size in (3, 5, 7)] == expected
    assert any(
        "no match" in w and "size=7" in w for w in study(tmp_path, baseline=baseline).warnings
    )


def test_one_setting_of_the_env_can_be_the_baseline_of_the_others(grid, tmp_path):
    grid("ppo", 0, [3, 5])
    expected = {"ppo, env.size=3": "baseline", "ppo, env.size=5": 2}
    assert differences(tmp_path, "ppo, env.size=3") == expected


def test_two_baselines_for_one_env_are_not_chosen_between(grid, tmp_path):
    grid("ppo", 100, [3])
    for level in (1, 2):
        grid("rule", level, [3], policy={**SCRIPT, "script_args": {"level": level}})
    with pytest.raises(runner.Fault, match="names several groups"):
        differences(tmp_path, "rule")
    assert differences(tmp_path, "rule, policy.script_args.level=2")["ppo"] == 98


def test_a_dozen_lines_differ_without_their_colours():
    looks = [drawing.look(number) for number in range(12)]
    assert len({(each["marker"], each["markerfacecolor"] == "white") for each in looks}) == 12
