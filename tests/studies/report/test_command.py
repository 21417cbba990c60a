import subprocess
import sys

import pytest

from runner.core.findings import Fault
from runner.store.files import write_json
from runner.store.folder import FINISHED, RunFolder
from runner.studies.sweeps.manifest import Manifest


def figures(row, *columns):
    return pytest.approx([float(row[column]) for column in columns], abs=1e-4)


def test_a_study_with_a_known_answer(make_run, report, read_csv, tmp_path):
    for seed in range(3):
        make_run(f"ppo/{seed}", seed, 11 + seed, curve={100: seed, 200: 10 + seed}, name="ppo")
        make_run(f"random/{seed}", 3 + seed, 1 + seed, curve={}, name="random")
    printed = report("--baseline", "random")

    ppo, random = read_csv("report.csv")
    # Each group's variance is 1. t is 4.3027 for one group, and 2.7764 for the two together.
    assert figures(ppo, "seeds", "mean", "low", "high") == [3, 12, 9.5159, 14.4841]
    gap = figures(ppo, "difference", "difference_low", "difference_high")
    assert gap == [10, 7.7330, 12.2670]
    assert ppo["values"] == "seed 0: 11.0; seed 1: 12.0; seed 2: 13.0"
    assert (ppo["verdict"], random["verdict"]) == ("higher", "baseline")
    assert "ppo 3 12.0 [9.5, 14.5] +10.0 [+7.7, +12.3] higher" in " ".join(printed.split())
    assert "warning" not in printed

    points = [(row["group"], row["steps"], row["mean"]) for row in read_csv("curves.csv")]
    assert points == [("ppo", "100", "1.0"), ("ppo", "200", "11.0"), ("random", "0", "2.0")]
    pdfs = {path.name: path.read_bytes() for path in tmp_path.glob("report-charts/*")}
    assert set(pdfs) == {f"episode-return.{kind}.pdf" for kind in ("curves", "final", "difference")}
    assert all(pdf.startswith(b"%PDF") and b"/Type3" not in pdf for pdf in pdfs.values())


def test_a_run_that_lacks_a_setting_joins_those_with_its_default(make_run, report, read_csv):
    make_run("older", 0, 1)
    make_run("newer", 1, 3, policy={"clip": 0.2})
    report()
    assert [(row["mean"], row["seeds"]) for row in read_csv("report.csv")] == [("2.0", "2")]


def test_runs_that_did_not_finish_are_listed_and_not_counted(make_run, report, read_csv, tmp_path):
    make_run("good", 0, 5)
    for seed, status in enumerate(["failed", "interrupted", "running"], 1):
        make_run(status, seed, 100, status=status)
    (make_run("torn", 4) / "summary.json").write_text('{"status": "fini', encoding="utf-8")
    (make_run("garbled", 5) / "config.yaml").write_bytes(b"\xff\x00: [")
    (tmp_path / "empty").mkdir()
    jobs = {"good": [], "empty": [], "absent": []}
    manifest = Manifest(tmp_path)
    manifest.sweep.overrides, manifest.sweep.configs = jobs, {"good": "a: [", "absent": "b: ["}
    manifest.write(None)
    printed = report()

    (row,) = read_csv("report.csv")
    assert (row["mean"], row["seeds"], row["runs_left_out"], row["low"]) == ("5.0", "1", "4", "")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for folder, why in {
        "failed": "failed: why",
        "interrupted": "interrupted: why",
        "running": "unfinished: still running, or killed",
        "torn": "unfinished: summary.json is missing or damaged",
        "garbled": "unreadable: config.yaml or provenance.json is missing or damaged",
        "empty": "unfinished: never started",
        "absent": "unfinished: never started",
    }.items():
        assert f"{tmp_path / folder} ({why})" in printed
        assert str(tmp_path / folder) in page
    assert printed.count("\nleft out:") == 7
    assert "too few seeds" in printed


def test_a_run_that_trains_on_counts_as_it_had_finished(make_run, report, read_csv):
    run = make_run("a", final=5, curve={100: 1, 200: 2})
    files = {name: (run / name).read_text() for name in ("config.yaml", "summary.json")}
    write_json(run / FINISHED, {"files": files})
    RunFolder(run).write_summary("failed", "why", 300, {"eval/episode/return": 9})
    with (run / "metrics.jsonl").open("a", encoding="utf-8") as file:
        file.write('{"steps": 300, "episode/return": 3}\n')
    assert "training it on is failed: why" in report()
    assert [row["mean"] for row in read_csv("report.csv")] == ["5.0"]
    assert [row["steps"] for row in read_csv("curves.csv")] == ["100", "200"]


def test_a_study_in_which_everything_failed_is_still_reported(make_run, report, read_csv):
    make_run("a", status="failed")
    assert "failed: why" in report()
    assert [(row["seeds"], row["mean"]) for row in read_csv("report.csv")] == [("0", "")]


def test_a_repeated_seed_counts_once(make_run, report, read_csv):
    make_run("a", 0, 1, curve={100: 1})
    make_run("b", 0, 3, curve={100: 3})
    make_run("c", 1, 8, curve={100: 8})
    assert "several runs with seed 0: they are not independent" in report()
    for name in ("report.csv", "curves.csv"):
        assert [(row["seeds"], row["mean"]) for row in read_csv(name)] == [("2", "5.0")]


def test_a_run_named_twice_is_read_once(make_run, report):
    assert "several runs" not in report(make_run("a"))


def test_gaps_and_a_torn_last_line_cost_only_their_own_points(make_run, report, read_csv):
    with (make_run("a", curve={100: 1}) / "metrics.jsonl").open("a", encoding="utf-8") as file:
        file.write('{"steps": 200}\n{"steps": 300, "episode/return": NaN}\n')
        file.write('{"steps": 400, "episode/return": 4}\n{"steps": 500, "episode/ret')
    report()
    assert [row["steps"] for row in read_csv("curves.csv")] == ["100", "400"]


def test_metrics_are_chosen_by_tag_or_pattern(make_run, report, read_csv, tmp_path):
    make_run("a", 0, {"episode/return": 1, "env/a b": 2, "env/A-B": 3, "return/shared": 1})
    make_run("b", 1, {"episode/return": 1, "env/a b": 2, "env/A-B": None})
    report("--metric", "eval/episode/return")
    assert [row["metric"] for row in read_csv("report.csv")] == ["episode/return"]
    assert "no final value of env/A-B" in report("--metric", "env/*")
    assert [row["metric"] for row in read_csv("report.csv")] == ["env/A-B", "env/a b"]
    charts = {path.name for path in tmp_path.glob("report-charts/*")}
    assert charts == {"env-a-b.final.pdf", "env-a-b-2.final.pdf"}


def test_the_baseline_may_be_given_as_a_folder(make_run, report, read_csv):
    make_run("a", final=5, policy={"lr": 1})
    report("--baseline", make_run("b", final=3, policy={"lr": 2}))
    rows = [(row["difference"], row["verdict"]) for row in read_csv("report.csv")]
    assert rows == [("2.0", "too few seeds"), ("", "baseline")]


def test_names_stay_text_in_the_terminal_and_the_spreadsheet(make_run, report, read_csv):
    make_run("a", final=-2, name="=1+1")
    make_run("b", final=-2, name="[/red] :cat: \x1b[2J $\\frac{$ 日本")
    printed = report()
    assert "[/red] :cat: \\x1b[2J $\\frac{$ 日本" in printed
    assert "\x1b[2J" not in printed
    for name in ("report.csv", "curves.csv"):
        assert read_csv(name)[0]["group"] == "'=1+1"
    assert read_csv("report.csv")[0]["mean"] == "-2.0"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--baseline", "randm"], 'did you mean "random"'),
        (["--baseline", "broken"], "has no finished run"),
        (["--metric", "episode/retrun"], "did you mean episode/return"),
        (["--confidence", "95"], "between 0 and 1"),
        (["no-such-folder"], "is not a folder"),
    ],
)
def test_bad_options_are_faults(make_run, report, options, message):
    make_run("a", name="random")
    make_run("b", name="broken", status="failed")
    with pytest.raises(Fault, match=message):
        report(*options)


def test_a_folder_without_runs_is_a_fault(report, tmp_path):
    (tmp_path / "config.yaml").write_text("seed: 1", encoding="utf-8")
    with pytest.raises(Fault, match="there are no runs"):
        report()


def test_a_file_that_cannot_be_written_is_a_fault(make_run, report, tmp_path):
    make_run("a")
    (tmp_path / "report.csv").mkdir()
    with pytest.raises(Fault, match=r"report-output.*report\.csv cannot be written"):
        report()


def test_a_report_needs_no_torch_or_pyplot(make_run):
    script = (
        "import sys; import runner; runner.report(sys.argv[1]);"
        "sys.exit(str({'torch', 'matplotlib.pyplot'} & set(sys.modules) or '') or 0)"
    )
    done = subprocess.run([sys.executable, "-c", script, make_run("a")], capture_output=True)
    assert done.returncode == 0, done.stderr


def test_a_baseline_may_spell_its_number_otherwise(make_run, report, read_csv):
    for lr in (0.001, 0.01):
        make_run(str(lr), policy={"lr": lr})
    report("--baseline", "policy.lr=1e-3")
    assert read_csv("report.csv")[0]["baseline"] == "policy.lr=0.001"


def test_runs_of_a_nameless_env_are_pooled_with_a_warning(make_run, report):
    for seed in (0, 1):
        make_run(str(seed), seed, env={"_target_": "<partial>"})
    assert "may not be alike" in " ".join(report().split())
