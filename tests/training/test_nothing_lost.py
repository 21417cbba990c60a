"""Trouble with the disk, the folder or an attempt to train on costs no trained weights."""

import csv
import errno
import os
import shutil
from pathlib import Path

import pytest
from run_envs import Cue, Paid, checkpoint, latest, summary, untimed, weights
from sabotage import arm_at
from simulator_envs import Sabotaged
from support import LONGER, train

import runner
from runner.store import checkpoints
from runner.training.trainer import Trainer


def fill_the_disk(patch, folder, pattern):
    def fsync(descriptor):
        if any(folder.glob(f"checkpoints/{pattern}.partial")):
            raise OSError(errno.ENOSPC, "No space left on device")

    patch.setattr(os, "fsync", fsync)


def before_batch(patch, number, action):
    """Does that once, in the next run."""
    step, numbers = Trainer.step, iter(range(1, 1000))

    def stepping(trainer, *arguments):
        if next(numbers) == number:
            action()
        return step(trainer, *arguments)

    patch.setattr(Trainer, "step", stepping)


def stored_steps(folder):
    return [int(file.stem[5:]) for file in sorted(folder.glob("checkpoints/step_*.pt"))]


def test_checkpoints_by_the_clock_change_nothing_and_push_none_out(whole, tmp_path, monkeypatch):
    seen = []
    before_batch(monkeypatch, 6, lambda: seen.extend(stored_steps(tmp_path)))
    train(tmp_path, Cue, *LONGER, "checkpoint.seconds=1e-9")
    assert seen == [128, 256, 320]
    assert stored_steps(tmp_path) == stored_steps(whole) == [128, 256, 384]
    assert (weights(tmp_path), untimed(tmp_path)) == (weights(whole), untimed(whole))


def test_a_disk_that_is_full_at_the_first_checkpoint_leaves_a_run_to_resume(whole, tmp_path):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(runner.Fault, match="No space"):
        fill_the_disk(patch, tmp_path, "*")
        train(tmp_path, Cue, *LONGER)
    assert untimed(runner.resume(tmp_path).dir) == untimed(whole)


def test_a_failed_write_of_the_best_costs_only_that(whole, tmp_path, monkeypatch, capsys):
    fill_the_disk(monkeypatch, tmp_path, "best.pt")
    assert weights(train(tmp_path, Cue, *LONGER).dir) == weights(whole)
    assert "warning[cannot-write]" in capsys.readouterr().out


def test_with_no_other_sound_checkpoint_a_resume_goes_on_from_the_best(whole, finished, capsys):
    for file in finished.glob("checkpoints/step_*"):
        file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(runner.Fault, match="checkpoint=best"):
        runner.evaluate(finished)
    runner.resume(finished)
    assert "from best.pt" in capsys.readouterr().out
    assert (weights(finished), untimed(finished)) == (weights(whole), untimed(whole))


@pytest.mark.parametrize("command", [runner.evaluate, runner.export, runner.load])
@pytest.mark.slow
def test_a_checkpoint_that_is_rotated_away_once_chosen_is_still_read(
    finished, monkeypatch, command
):
    load, read = checkpoints.load, []

    def load_late(chosen):
        chosen.path.unlink(missing_ok=True)
        read.append(loaded := load(chosen))
        return loaded

    monkeypatch.setattr(checkpoints, "load", load_late)
    command(finished)
    assert {each.trainer.progress.steps for each in read} == {384}


def test_a_run_whose_folder_is_renamed_loses_no_training(whole, tmp_path, monkeypatch):
    old, new = tmp_path / "old", tmp_path / "new"
    before_batch(monkeypatch, 4, lambda: old.rename(new))
    with pytest.raises(runner.Fault, match="folder-lost"):
        train(old, Cue, *LONGER)
    assert not old.exists()
    assert latest(tmp_path / "old_rescued")["progress"]["steps"] == 256
    assert weights(runner.resume(new).dir) == weights(whole)


def test_a_run_whose_folder_is_replaced_leaves_the_other_alone(whole, tmp_path, monkeypatch):
    folder = tmp_path / "run"

    def files():
        return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}

    def replace_folder():
        shutil.rmtree(folder)
        shutil.copytree(whole, folder)
        others.update(files())

    others = {}
    before_batch(monkeypatch, 4, replace_folder)
    with pytest.raises(runner.Fault, match="folder-lost"):
        train(folder, Cue, *LONGER)
    assert files() == others
    assert latest(tmp_path / "run_rescued")["progress"]["steps"] == 256
    assert weights(runner.resume(tmp_path / "run_rescued").dir) == weights(whole)


@pytest.mark.parametrize("phase", ["first batch", "second batch"])
@pytest.mark.slow
def test_a_failed_attempt_to_train_on_leaves_a_run_that_counts(tmp_path, monkeypatch, phase):
    own = [f"+env.folder={tmp_path}", "+env.place=step", "+env.trouble=raise"]
    run = train(tmp_path / "run", Sabotaged, *own)
    before = summary(run.dir)
    arm_at(phase, tmp_path, monkeypatch.setattr)
    with pytest.raises(runner.Fault, match="the simulator has failed") as failure:
        runner.resume(run.dir, ["train.total_steps=384"])
    assert ('"train.total_steps=384"' in str(failure.value)) == (phase == "first batch")
    assert (summary(run.dir) == before) == (phase == "first batch")
    runner.report(run.dir)
    with open(tmp_path / "run" / "report.csv", encoding="utf-8-sig") as file:
        row = next(csv.DictReader(file))
    assert float(row["mean"]) == pytest.approx(run.metrics["eval/episode/return"])


def test_a_resume_into_another_env_starts_a_new_record(tmp_path):
    train(tmp_path, Paid, "+env.values=[9]")
    runner.resume(tmp_path, ["env.values=[1]", "train.total_steps=320"])
    assert list(latest(tmp_path)["progress"]["best"].values()) == [5]
    assert checkpoint(tmp_path / "checkpoints" / "best.pt")["progress"]["steps"] >= 128
    assert (tmp_path / "checkpoints" / "best_until_128.pt").exists()


class PaidByFile(Paid):
    def __init__(self, file):
        super().__init__([int(Path(file).read_text(encoding="utf-8"))])


def test_changed_data_starts_a_new_record_even_after_an_interrupt(tmp_path, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    (data := tmp_path / "pay.txt").write_text("9", encoding="utf-8")
    run = train(tmp_path / "run", PaidByFile, f"+env.file={data}")
    data.write_text("1", encoding="utf-8")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        before_batch(patch, 1, interrupt)
        runner.resume(run.dir, ["train.total_steps=320"])
    runner.resume(run.dir)
    assert list(latest(run.dir)["progress"]["best"].values()) == [5]
