import errno
import os
import shutil
from pathlib import Path

import pytest
from run_envs import Cue, Unseeded, events, latest, summary, untimed, weights
from support import LONGER, train

import runner
from runner.store.files import read_json
from runner.store.folder import RunFolder
from runner.store.lock import FolderLock
from runner.training import session

TICTACTOE = ["env=pettingzoo", "env.id=classic/tictactoe-v3"]


def assert_same(folder, reference):
    assert untimed(folder) == untimed(reference)
    assert weights(folder) == weights(reference)
    points = [(point.step, point.value) for point in events(folder).Scalars("episode/return")]
    assert points == [(r["steps"], pytest.approx(r["episode/return"])) for r in untimed(reference)]


def refusal(call, *args, **kwargs):
    with pytest.raises(runner.Fault) as caught:
        call(*args, **kwargs)
    return caught.value.findings[0]


def test_one_seed_gives_one_run_and_another_seed_another(whole, tmp_path):
    assert_same(train(tmp_path / "again", Cue, *LONGER).dir, whole)
    other = train(tmp_path / "other", Cue, *LONGER, "seed=1").dir
    assert untimed(other) != untimed(whole)
    assert weights(other)["left"]["actor"] != weights(whole)["left"]["actor"]


def test_the_copies_of_one_run_have_seeds_of_their_own(whole):
    (collector,) = latest(whole)["collectors"]
    assert len({episode["seed"] for episode in collector["episodes"]}) == 4


@pytest.mark.parametrize(
    "overrides",
    [
        pytest.param(["env=auction", "env.rounds=5"], id="batched"),
        pytest.param(
            [*TICTACTOE, "mapping=self_play", "mapping.every=64", "mapping.versions=2"], id="turns"
        ),
        pytest.param(
            [
                *("env._target_=run_envs.Cue", "policy=mappo", "model=lstm", "model.memory=4"),
                "+schedules.level=[[0,0],[64,1],[128,0]]",
            ],
            id="memory-critic-schedule",
        ),
        pytest.param(["env=auction", "env.rounds=5", "policy=nash"], id="pull"),
        pytest.param(
            ["env._target_=run_envs.Cue", "model=gru", "model.memory=4", "resources.workers=2"],
            id="workers",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_killed_run_resumes_bit_for_bit(tmp_path, stopped_at, capsys, overrides):
    own = [*LONGER, "eval.every=192", *overrides]
    reference = train(tmp_path / "whole", None, *own).dir
    with stopped_at(256, killed=True):  # it has logged two iterations since its checkpoint
        train(tmp_path / "killed", None, *own)
    assert latest(tmp_path / "killed")["progress"]["steps"] == 128
    assert_same(runner.resume(tmp_path / "killed").dir, reference)
    assert "inexact-resume" not in capsys.readouterr().out


def test_an_interrupt_saves_the_last_finished_iteration(whole, tmp_path, stopped_at):
    with stopped_at(256):
        train(tmp_path, Cue, *LONGER)
    assert (summary(tmp_path)["status"], summary(tmp_path)["steps"]) == ("interrupted", 192)
    assert latest(tmp_path)["progress"]["steps"] == 192
    assert_same(runner.resume(tmp_path).dir, whole)


def test_a_run_with_no_checkpoint_starts_from_step_0(whole, tmp_path, stopped_at, capsys):
    with stopped_at(64, killed=True):
        train(tmp_path, Cue, *LONGER)
    assert_same(runner.resume(tmp_path).dir, whole)
    assert "starts from step 0" in capsys.readouterr().out


def test_a_run_that_was_stopped_before_its_plan_resumes(whole, tmp_path, monkeypatch):
    def interrupted(*args, **kwargs):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(session, "resolve", interrupted)
        train(tmp_path, Cue, *LONGER)
    assert_same(runner.resume(tmp_path).dir, whole)


@pytest.mark.parametrize("copies", [4, pytest.param(1, marks=pytest.mark.slow)])
def test_evaluations_and_checkpoints_leave_training_alone(tmp_path, copies):
    own = [Unseeded, "train.total_steps=256", f"resources.envs_per_worker={copies}"]
    quiet = train(tmp_path / "quiet", *own, "checkpoint.every=null").dir
    busy = train(tmp_path / "busy", *own, "checkpoint.every=64", "eval.every=64").dir
    assert weights(busy) == weights(quiet)
    assert all("eval/episode/return" in row for row in untimed(busy))
    for row, undisturbed in zip(untimed(busy), untimed(quiet), strict=True):
        assert {tag: row[tag] for tag in undisturbed} == undisturbed


def test_resuming_a_finished_run_changes_nothing(finished, whole, capsys):
    assert_same(runner.resume(finished).dir, whole)
    assert "already reached train.total_steps" in capsys.readouterr().out
    assert summary(finished) == summary(whole)


def test_the_rate_follows_a_raised_limit(finished):
    run = runner.resume(
        finished, ["train={total_steps:512}", "policy.lr=0.01", "policy.anneal=true"]
    )
    assert [row["steps"] for row in run.history] == list(range(64, 513, 64))
    assert run.metrics["lr/left"] == pytest.approx(0.01 * (1 - 448 / 512))
    assert RunFolder(finished).config()["train"]["total_steps"] == 512


def test_other_resources_are_said_to_be_inexact_even_after_a_kill(finished, stopped_at, capsys):
    with stopped_at(448, killed=True):  # config.yaml has the new number, the checkpoint the old
        runner.resume(finished, ["train.total_steps=512", "resources.envs_per_worker=2"])
    assert "resources.envs_per_worker changed" in capsys.readouterr().out
    assert runner.resume(finished).history[-1]["steps"] == 512
    assert "resources.envs_per_worker changed" in capsys.readouterr().out


def test_an_env_that_ignores_its_seed_gets_fresh_episodes(tmp_path, capsys):
    train(tmp_path, Unseeded)
    assert runner.resume(tmp_path, ["train.total_steps=192"]).history[-1]["steps"] == 192
    assert "did not replay" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("override", "code"),
    [
        ("model.hidden=[9]", "cannot-resume"),
        ("mapping=shared", "cannot-resume"),
        ("policy.critic=central", "cannot-resume"),
        ("+policies.left.script=random", "cannot-resume"),
        ("seed=1", "cannot-resume"),
        ("env=auction", "bad-load"),
        ("train.total_stepz=9", "unknown-key"),
    ],
)
def test_an_override_that_the_weights_cannot_follow_leaves_the_run_alone(finished, override, code):
    def files():
        return {file: file.read_bytes() for file in finished.rglob("*") if file.is_file()}

    before = files()
    assert refusal(runner.resume, finished, [override]).code == code
    assert files() == before


def test_a_damaged_checkpoint_is_named_and_the_one_before_it_used(finished, whole, capsys):
    file = finished / "checkpoints" / "step_0000000384.pt"
    data = bytearray(file.read_bytes())
    data[200] ^= 1
    file.write_bytes(data)
    assert_same(runner.resume(finished).dir, whole)
    said = capsys.readouterr().out
    assert "step_0000000384.pt is damaged" in said
    assert "at step 256" in said


def test_a_run_whose_checkpoints_are_all_damaged_is_not_started_again(finished):
    for file in finished.glob("checkpoints/*"):
        file.write_bytes(file.read_bytes()[:100])
    assert refusal(runner.resume, finished).code == "damaged-checkpoint"


def test_a_full_disk_leaves_the_earlier_checkpoints_whole(whole, tmp_path, monkeypatch):
    def fsync(descriptor):
        if (tmp_path / "checkpoints" / "step_0000000256.pt.partial").exists():
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert "No space left" in refusal(train, tmp_path, Cue, *LONGER).message
    assert {file.name for file in tmp_path.glob("checkpoints/*")} == {
        "best.pt",
        "step_0000000128.pt",
    }
    assert summary(tmp_path)["status"] == "failed"
    assert_same(runner.resume(tmp_path).dir, whole)


def test_two_writers_cannot_share_a_run(finished):
    with FolderLock(RunFolder(finished)):
        assert refusal(runner.resume, finished).code == "run-in-use"


def test_training_into_a_run_points_to_resume(finished, whole):
    assert "runner resume" in refusal(train, finished, Cue).help
    assert summary(finished) == summary(whole)


def test_a_config_of_the_users_own_is_not_written_over(tmp_path):
    (tmp_path / "config.yaml").write_text("mine: 1", encoding="utf-8")
    assert refusal(train, tmp_path, Cue).code == "folder-in-use"
    assert (tmp_path / "config.yaml").read_text(encoding="utf-8") == "mine: 1"


def test_a_run_that_has_lost_its_checkpoints_keeps_its_logs(finished, whole):
    shutil.rmtree(finished / "checkpoints")
    assert refusal(runner.resume, finished).code == "damaged-checkpoint"
    assert untimed(finished) == untimed(whole)


def test_overrides_that_would_train_nothing_are_refused(finished):
    before = RunFolder(finished).config()
    assert "nothing would be trained" in refusal(runner.resume, finished, ["policy.lr=0.5"]).message
    runner.resume(finished, ["train.total_steps=384"])  # as a notebook's cell that is run again
    assert RunFolder(finished).config() == before


def test_an_env_that_was_edited_before_a_resume_is_on_record(finished, monkeypatch):
    def hashes():
        return read_json(finished / "provenance.json")["env_source_hash"].split()

    (first,) = hashes()
    monkeypatch.setattr(
        "runner.environments.vector.wrapped.WrappedEnv.source_hash", lambda *_: "edited"
    )
    runner.resume(finished)
    assert hashes() == [first]
    runner.resume(finished, ["train.total_steps=448"])
    assert hashes() == [first, "edited"]


def test_an_interrupt_during_the_closing_words_leaves_the_run_finished(tmp_path, monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(session, "time_spent", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, Cue)
    assert summary(tmp_path)["status"] == "finished"


@pytest.mark.parametrize("kept", [-100, -1, 10, 0])
def test_logs_that_were_cut_short_do_not_spoil_a_resume(finished, kept):
    for log in (finished / "metrics.jsonl", *finished.glob("events.*.run")):
        log.write_bytes(log.read_bytes()[:kept])
    whole_lines = {-100: [64, 128, 192, 256, 320], -1: [64, 128, 192, 256, 320, 384]}.get(kept, [])
    history = runner.resume(finished, ["train.total_steps=448"]).history
    assert [row["steps"] for row in history] == [*whole_lines, 448]
    assert events(finished).Scalars("episode/length")[-1].step == 448


@pytest.mark.parametrize("loss", [Path.unlink, lambda file: file.write_bytes(b"PK")])
def test_early_weights_do_not_pass_for_a_lost_last_checkpoint(finished, loss):
    folder = RunFolder(finished)
    loss(folder.checkpoint_at(384))
    for command in (runner.evaluate, runner.load, runner.export):
        said = refusal(command, finished)
        assert said.code == "damaged-checkpoint" and "checkpoint=256" in said.help
    assert folder.checkpoint(256, print).path == folder.checkpoint_at(256)
    folder.write_summary("running", "", 256, {})  # as if it had been killed before that one
    assert folder.checkpoint("latest", print).path == folder.checkpoint_at(256)
