import json
import shlex
from dataclasses import replace
from types import SimpleNamespace

import pytest
from pytest import approx
from study_envs import Mirror, Wages
from support import TESTS

import runner
from runner.cli.main import run as command
from runner.config.compose import Composer
from runner.config.objects import Objects
from runner.config.ranges import Choices, Interval
from runner.store import yaml_files
from runner.store.format import StoredTuning
from runner.store.storable import storable
from runner.studies.tune.command import _require_the_same
from runner.studies.tune.comparison import Comparison, Entry
from runner.studies.tune.experiment import overrides_for, write_experiment
from runner.studies.tune.problem import Problem
from runner.studies.tune.search import Space
from runner.studies.tune.trials import Trial, Trials

HILL = ["policy.script=study_envs.hill", "train.total_steps=0", "eval.episodes=4", "check.steps=20"]
FEW = ["tune.finalists=1", "tune.seeds=3", "resources.workers=0", "hydra.sweep.dir=tuning"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def problem(*overrides):
    return Problem.of(Composer.here(None, None), overrides, Objects(), None)


def best_found(space, score, trials, seed):
    scores = [({}, score({}))] if space.around_defaults else []
    while len(scores) < trials:
        tried = [point for point, _ in scores]
        proposals = space.proposals(scores, len(scores), trials, 1000 * seed + len(scores))
        point = next(each for each in proposals if each not in tried)
        scores.append((point, score(point)))
    return max(scores, key=lambda pair: pair[1])[0]


@pytest.mark.parametrize("seed", range(3))
def test_the_search_finds_the_top_of_a_hill(seed):
    levels = Space([Choices("n", tuple(map(str, range(10, 61))))])
    assert best_found(levels, lambda p: -abs(int(p["n"]) - 27), 24, seed) == {"n": "27"}
    rates = Space([Interval("x", 1e-4, 1.0, log=True)])
    found = best_found(rates, lambda p: -abs(float(p["x"]) - 0.01), 24, seed)
    assert float(found["x"]) == approx(0.01, rel=0.5)


def test_the_default_space_leaves_alone_what_the_user_has_set():
    space = problem("experiment=first_price", "policy.lr=auto", "policy.gamma=0.5").space
    keys = [each.key for each in space.dimensions]
    assert keys == ["policy.lam", "policy.epochs", "policy.clip", "model.hidden"]
    assert best_found(space, lambda p: ("policy.clip" in p) - len(p) / 10, 20, 0).keys() == {
        "policy.clip"
    }


def comparison(*values, sign=1):
    trials = (Trial(n, {"x": str(n)} if n else {}) for n in range(len(values)))
    return Comparison([Entry(t, 0, v) for t, v in zip(trials, values, strict=True)], sign)


def test_differences_are_paired_and_widened_for_the_number_of_finalists():
    found = comparison([0, 10, 20], [4, 15, 26], [9, 30, 20])
    # The gaps are 4, 5 and 6; t(1 - 0.025 / 2, 2) = 6.2053, over the root of 3.
    assert found.difference(found.entries[1]) == approx((5, 5 - 3.5827, 5 + 3.5827), abs=1e-3)
    assert list(map(found.verdict, found.finalists)) == ["better", "cannot tell"]
    assert found.winner is found.entries[1]
    assert comparison([0, 10, 20], [4, 15, 26], sign=-1).winner is None


def test_a_finalist_with_a_failed_seed_cannot_win():
    assert comparison([0, 0, 0], [9, 9, None]).winner is None


def test_nothing_wins_against_defaults_with_a_failed_seed():
    assert comparison([9, 9, None], [0, 0, 0]).winner is None


@pytest.mark.parametrize(
    ("fixed", "point"),
    [
        (["env=plant"], {"policy.lr": "0.001", "model.hidden": "[8,8]", "env.days": "9"}),
        (["experiment=first_price", "seed=3"], {"model": "gru", "policy.entropy": "0.1"}),
        (["policy.script=a.b"], {"+policy.script_args.level": "7"}),
    ],
)
def test_the_experiment_file_composes_what_was_found(tmp_path, fixed, point):
    asked = problem(*fixed, "policy.clip=0.1,0.2")
    (mine := tmp_path / "conf/experiment/tuned.yaml").parent.mkdir(parents=True)
    mine.write_text("seed: 1\n", encoding="utf-8")
    file = write_experiment(asked, point, tmp_path / "conf")
    assert (file.stem, write_experiment(asked, point, tmp_path / "conf")) == ("tuned_2", file)
    again = Composer.here(None, None).command(overrides_for(asked, point, file), Objects())
    assert again.config() == asked.compose(point).config()


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["tune.trails=3"], "did you mean trials"),
        (["policy.gama=0.5,0.9"], "did you mean gamma"),
        (["policy.gamma=interval(0.5,2)"], "between 0 and 1"),
        (["policy.lr=tag(log,interval(0,1))"], "above 0"),
        (["seed=0,1"], "tune.seeds"),
        ([*HILL, "policy.script_args.levle=1,2"], "did you mean level"),
        (["objective=eval/env/proft"], "nothing seems to log"),
        (HILL, "nothing to tune"),
    ],
)
def test_bad_input_is_refused_before_any_trial(tmp_path, overrides, words):
    with pytest.raises(runner.Fault, match=words):
        runner.tune(Mirror, ["resources=debug", *overrides])
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.usefixtures("jobs_in_this_process")
def test_a_script_is_tuned_past_failures_and_resumed(tmp_path, capsys):
    own = [*HILL, *FEW, "policy.script_args.level=5,7,10", "tune.trials=2"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("runner.studies.tune.trials.Trials.confirm", interrupt)
        with pytest.raises(KeyboardInterrupt):
            runner.tune(Mirror, own)
    begun = (tmp_path / "tuning/search/defaults/summary.json").stat().st_mtime_ns
    with pytest.raises(runner.Fault, match="other ranges"):
        runner.tune(Mirror, [*own, "eval.episodes=5"])
    tuning = runner.resume("tuning", ["tune.trials=9"], env=Mirror)
    said = capsys.readouterr().out
    assert tuning.overrides == ["policy.script_args.level=7"]
    assert "too high" in said and "no point is left" in said
    assert (tmp_path / "tuning/search/defaults/summary.json").stat().st_mtime_ns == begun
    words = shlex.split(said.rpartition("python -m runner")[2])
    assert command([*words, "hydra.run.dir=final"]) == 0
    metrics = json.loads((tmp_path / "final/summary.json").read_text(encoding="utf-8"))["metrics"]
    assert metrics["eval/episode/return"] == approx(6, abs=0.06)


def interrupt(*arguments):
    raise KeyboardInterrupt


@pytest.mark.slow
@pytest.mark.usefixtures("jobs_in_this_process")
def test_where_nothing_helps_the_defaults_are_as_good(tmp_path, capsys):
    own = ["train.total_steps=256", "eval.episodes=4", "check.steps=20", "tune.trials=2"]
    assert runner.tune(Wages, [*own, *FEW]).experiment is None
    assert "the defaults are as good" in capsys.readouterr().out
    assert not (tmp_path / "conf").exists()


@pytest.mark.slow
def test_fresh_seeds_meet_fresh_episodes_and_are_repeated_after_an_edit(tmp_path, capsys):
    source = (TESTS / "study_envs.py").read_text(encoding="utf-8")
    (file := tmp_path / "edited_hill.py").write_text(source, encoding="utf-8")
    own = [*HILL, *FEW, f"policy.script={file}:hill", "policy.script_args.level=3,7"]
    runner.tune(Mirror, [*own, "eval.scenarios=[{}]"])

    def returns(pattern):
        files = sorted(tmp_path.glob(f"tuning/{pattern}/summary.json"))
        summaries = [json.loads(file.read_text(encoding="utf-8")) for file in files]
        return [summary["metrics"]["eval/episode/return"] for summary in summaries]

    before = returns("confirmation/defaults*")
    assert len({*before, *returns("search/defaults")}) == 4
    assert returns("confirmation/trial*") == approx([each + 2.4 for each in before], abs=1e-4)
    file.write_text(source.replace("[1 - abs", "[0.9 - abs"), encoding="utf-8")
    runner.resume("tuning", env=Mirror)
    assert "edited_hill.py" in "".join(capsys.readouterr()).rpartition("changed-inputs")[2]
    assert returns("confirmation/defaults*") == approx([each - 0.6 for each in before], abs=1e-4)
    assert returns("outdated/confirmation/defaults*") == before
    assert returns("search/defaults") == approx(
        [returns("outdated/search/defaults")[0] - 0.6], abs=1e-4
    )


def test_what_breaks_a_constraint_never_wins():
    def winner(*broken):
        values = [[5, 5, 5], [9, 9.1, 9], [3, 3.1, 3]]  # the defaults, then two finalists
        entries = [
            Entry(Trial(n, {"level": str(n)} if n else {}), 0, each, ["cost <= 3"] * (n in broken))
            for n, each in enumerate(values)
        ]
        found = Comparison(entries, 1).winner
        return found and found.trial.number

    assert [winner(), winner(1), winner(0, 1), winner(0, 1, 2)] == [1, None, 2, None]


def test_trials_that_keep_a_constraint_rank_first(tmp_path):
    own = ["env=auction", "+constraints.price.at_most=3", "policy.lr=0.1,0.2,0.3,0.4"]
    asked = problem(*own)
    points = [{"policy.lr": f"0.{n}"} for n in "1234"]
    trials = Trials(asked, SimpleNamespace(trials=points), tmp_path, None)
    for trial, (value, price) in zip(trials.all, [(9, 9), (1, 3), (5, 4), (2, 0)], strict=True):
        metrics = {"eval/episode/return": value, "eval/env/price": price}
        trials.searched(trial).folder.write_summary("finished", "", 0, metrics)
    assert [trial.number for trial in trials.ranked()] == [3, 1, 2, 0]


def test_an_experiment_that_cannot_be_written_is_refused_before_the_search(tmp_path):
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf" / "experiment").touch()
    with pytest.raises(runner.Fault, match="cannot-write"):
        runner.tune(Mirror, [*HILL, *FEW, "policy.script_args.level=3,7"])
    assert not (tmp_path / "tuning").exists()


def test_a_variable_from_a_config_file_makes_another_tuning(tmp_path):
    asked, given = problem("env=auction"), ["env=auction"]
    config = yaml_files.dump(storable(asked.base.config()))
    stored = StoredTuning(asked.project, given, None, None, config)
    _require_the_same(asked, given, stored, tmp_path)
    stored.project = replace(asked.project, variables={"PRICE": "7"})
    with pytest.raises(runner.Fault, match="env_set"):
        _require_the_same(asked, given, stored, tmp_path)
