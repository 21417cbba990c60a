"""The user's modules and data that a result came from."""

import json

import pytest
from support import QUICK, cli

from runner.reporting.runs import find_runs
from runner.reporting.study import Options, make_study

pytestmark = pytest.mark.slow

FILES = {
    "depot.py": """
from pathlib import Path
from run_envs import Paid
import tariffs

def make(demand):
    return Paid([tariffs.PRICE * int(Path(demand).read_text())])
""",
    "tariffs.py": "PRICE = 2",
    "demand.txt": "3",
}
DEPOT = [*QUICK, "env=custom", "env._target_=depot.make", "+env.demand=demand.txt"]


@pytest.fixture
def command(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text, encoding="utf-8")

    def printed(*arguments):
        done = cli(*arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stdout
        return done.stdout

    return printed


@pytest.mark.parametrize(("file", "text"), [("tariffs.py", "PRICE = 20"), ("demand.txt", "4")])
def test_an_edit_is_named_by_report_and_resume(tmp_path, command, file, text):
    def reported(*runs):
        study = make_study(find_runs([tmp_path / "runs" / run for run in runs]), Options())
        return [warning for warning in study.warnings if file in warning]

    def warnings(*arguments):
        lines = command(*arguments).splitlines()
        return [line for line in lines if file in line and "warning" in line]

    command(*DEPOT, "hydra.run.dir=runs/before")
    made = json.loads((tmp_path / "runs/before/provenance.json").read_text(encoding="utf-8"))
    assert set(FILES) <= set(made["inputs"])
    assert not warnings("resume", "runs/before", "train.total_steps=192")

    (tmp_path / file).write_text(text, encoding="utf-8")
    command(*DEPOT, "hydra.run.dir=runs/same group", "train.total_steps=192", "seed=1")
    command(*DEPOT, "hydra.run.dir=runs/other group")
    assert reported("before", "same group")
    assert reported("before", "other group")
    assert not reported("same group", "other group")
    assert "changed-inputs" in warnings("evaluate", "runs/before")[0]
    assert "changed-inputs" in warnings("resume", "runs/before", "train.total_steps=256")[0]
