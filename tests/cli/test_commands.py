import shutil

import pytest
from run_envs import summary
from support import QUICK, TESTS, cli

from runner.cli.main import run


def test_our_own_bug_has_its_own_status(capsys, monkeypatch):
    monkeypatch.setattr("runner.api.export", lambda **arguments: 1 / 0)
    assert run(["export", "RUN"]) == 1
    assert "bug in marl-runner" in capsys.readouterr().err


@pytest.mark.slow
def test_a_run_can_be_moved_and_used_from_another_folder(tmp_path):
    project, elsewhere = tmp_path / "mon étude [1]", tmp_path / "autre (é)"
    (project / "sim").mkdir(parents=True)
    shutil.copy(TESTS / "run_envs.py", project / "sim" / "harbour.py")
    done = cli(*QUICK, "env._target_=sim/harbour.py:Cue", "name=a=b c", cwd=project)
    assert done.returncode == 0, done.stdout
    (folder,) = project.glob("outputs/Cue/*_a_b_c")
    assert f'tensorboard --logdir "{folder.relative_to(project)}"' in done.stdout
    moved = shutil.move(folder, elsewhere / "run [2]")

    done = cli("resume", "run [2]", "train.total_steps=192", cwd=elsewhere)
    assert done.returncode == 0, done.stdout
    assert "inexact" not in done.stdout
    assert summary(moved)["steps"] == 192

    frozen = [f"policy.load={moved}", "train.total_steps=0", "hydra.run.dir=copie [3]"]
    done = cli(*QUICK, "env._target_=sim/harbour.py:Cue", *frozen, cwd=project)
    assert done.returncode == 0, done.stdout
    returns = [summary(f)["metrics"]["eval/episode/return"] for f in (moved, project / "copie [3]")]
    assert returns[0] == returns[1]
