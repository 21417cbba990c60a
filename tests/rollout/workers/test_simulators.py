"""How many copies of an env are built, where they live, and that each is cleaned up after."""

import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from run_envs import Cue, untimed
from sabotage import arm_at
from simulator_envs import (
    SLEEPER,
    Journal,
    Licensed,
    OnOneEngine,
    Sabotaged,
    Simulator,
    Untidy,
    Wearing,
    WearingLate,
    WithServer,
)
from support import findings, ignore, plan, play, train, trainer

import runner
from runner.training.trainer import Trainer

RETURN = "eval/episode/return"
AUTO = "resources.envs_per_worker=null"
IN_WORKERS = [0, pytest.param(2, marks=pytest.mark.slow)]


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path)


@pytest.fixture
def here(tmp_path):
    return f"+env.folder={tmp_path}"


@pytest.fixture(autouse=True)
def short_search_for_the_end_of_the_data(monkeypatch):
    monkeypatch.setattr("runner.resolver.probe.stale.MOST_EPISODES", 100)


def built(journal):
    return len(journal.subjects("built"))


@pytest.mark.parametrize(("copies", "in_the_check"), [(1, 4), (4, 5)])
def test_the_check_builds_few_copies_and_closes_each(journal, here, copies, in_the_check):
    plan(Simulator, here, f"resources.envs_per_worker={copies}")
    assert built(journal) == in_the_check
    assert journal.closed_each_copy_once()


@pytest.mark.parametrize("workers", IN_WORKERS)
def test_the_last_evaluation_builds_no_copy(tmp_path, journal, here, workers):
    train(tmp_path / "run", Simulator, here, f"resources.workers={workers}")
    assert built(journal) == 5 + 4 * max(workers, 1)
    assert journal.closed_each_copy_once()


def test_copies_are_built_anew_if_the_check_saw_no_whole_episode(journal, here):
    learner = trainer(Simulator, here, "+env.length=500", "eval.max_steps=5")
    play(learner, 3)
    before = built(journal)
    learner.evaluate(final=True)
    assert built(journal) == before + 4


@pytest.mark.parametrize("workers", IN_WORKERS)
@pytest.mark.parametrize("env", [Simulator, Wearing])
def test_used_copies_evaluate_as_new_ones_do(here, env, workers):
    own = [f"resources.workers={workers}", "eval.episodes=10", "check.allow=[stale-reset]"]
    with closing(trainer(env, here, *own)) as learner:
        learner.step()
        used = learner.evaluate(final=True).tags()[RETURN]
    with closing(Trainer(learner.plan, ignore, learner.state())) as in_one_process:
        assert in_one_process.evaluate().tags()[RETURN] == used
    if env is Wearing:  # one new copy plays all ten
        assert used == 5 * 94.5


@pytest.mark.parametrize("workers", IN_WORKERS)
@pytest.mark.parametrize("length", [60, 500], ids=["within the check", "beyond it"])
def test_wear_that_shows_only_at_an_episodes_end_is_noticed(here, length, workers):
    own = [f"+env.length={length}", "+env.lasts=2400", "policy.script=random"]
    own += [f"resources.workers={workers}", "resources.envs_per_worker=1"]
    own.append(f"train.batch_size={2560 * max(workers, 1)}")
    with closing(trainer(WearingLate, here, *own)) as learner:
        assert learner.step()["episode/return"] < 10
        assert learner.evaluate(final=True).tags()[RETURN] == 10


@pytest.mark.parametrize("seconds", [60, 0])
def test_a_check_that_runs_out_of_time_changes_no_figure(here, monkeypatch, seconds):
    monkeypatch.setattr("runner.environments.vector.checksums.MOST_SECONDS", seconds)
    own = ["+env.length=60", "+env.lasts=100", "resources.envs_per_worker=1"]
    own.append("check.allow=[stale-reset]")  # or a check that sees the wear would repair it
    learner = trainer(WearingLate, here, *own)
    play(learner, 128)
    assert learner.evaluate(final=True).tags()[RETURN] == (10 + 1 + 1 + 1) / 4


def test_each_copy_is_closed_once_after_a_fault(tmp_path, journal, here, monkeypatch):
    arm_at("second batch", tmp_path, monkeypatch.setattr)
    with pytest.raises(runner.Fault, match="the simulator has failed"):
        train(tmp_path / "run", Sabotaged, here, "+env.place=step", "+env.trouble=raise")
    assert journal.closed_each_copy_once()


@pytest.mark.parametrize("workers", IN_WORKERS)
def test_an_env_may_change_its_folder_and_leave_files_open(
    tmp_path, journal, here, monkeypatch, workers
):
    monkeypatch.chdir(tmp_path)
    train("run", Untidy, here, f"resources.workers={workers}")
    assert Path.cwd() == tmp_path and (tmp_path / "run" / "summary.json").exists()
    played = dict(entry.split(":") for entry in journal.subjects("played"))
    logs = {log.name: str(log.stat().st_size) for log in (tmp_path / "scratch").iterdir()}
    assert logs == played and len(logs) == built(journal)


@pytest.mark.parametrize("workers", IN_WORKERS)
def test_an_env_with_a_server_gets_one_copy_and_its_servers_end(tmp_path, journal, here, workers):
    train(tmp_path / "run", WithServer, here, AUTO, f"resources.workers={workers}")
    assert built(journal) == 5 + max(workers, 1)
    assert not journal.survivors()


def test_a_process_that_the_user_started_is_left_alone(tmp_path, here):
    with subprocess.Popen(SLEEPER) as own:
        train(tmp_path / "run", WithServer, here, AUTO)
        still_runs = own.poll() is None
        own.kill()
    assert still_runs


def test_what_the_users_other_threads_start_meanwhile_is_left_alone(tmp_path, monkeypatch):
    started, step = [], Cue.step

    def step_beside_a_thread(env, actions):
        if not started and (tmp_path / "plan.json").exists():
            started.append(subprocess.Popen(SLEEPER))
        return step(env, actions)

    monkeypatch.setattr(Cue, "step", step_beside_a_thread)
    train(tmp_path, Cue)
    with started[0] as own:
        still_runs = own.poll() is None
        own.kill()
    assert still_runs


@pytest.mark.slow
def test_copies_that_share_an_engine_train_as_if_they_did_not(here):
    sound = trainer(Cue, "resources.envs_per_worker=1")
    with closing(trainer(OnOneEngine, here, AUTO)) as shared:
        assert [(f.level, f.code) for f in shared.plan.findings] == [("repair", "shared-state")]
        for _ in range(2):
            figure = shared.evaluate().tags()[RETURN]
            assert figure == Trainer(sound.plan, ignore, sound.state()).evaluate().tags()[RETURN]
            assert without_times(shared.step()) == without_times(sound.step())


def without_times(tags):
    return {tag: value for tag, value in tags.items() if not tag.startswith("time/")}


def test_a_number_of_copies_that_the_user_set_is_never_changed(here):
    (finding,) = (f for f in findings(OnOneEngine, here) if f.code == "shared-state")
    assert finding.level == "error" and "resources.envs_per_worker=1" in finding.help


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["raise", "hang", "segfault"])
def test_a_second_copy_that_fails_leads_to_one_a_process(tmp_path, here, capsys, trouble):
    own = [f"+env.trouble={trouble}", AUTO, "resources.step_timeout=3", "eval.every=64"]
    run = train(tmp_path / "run", Licensed, here, *own)
    assert "repair[shared-state]" in capsys.readouterr().out
    sound = train(tmp_path / "sound", Cue, "resources.envs_per_worker=1", "eval.every=64")
    assert untimed(run.dir) == untimed(sound.dir)
