"""The SimPy model of the guide to simulators."""

import json
from pathlib import Path

import pytest

import runner

WORKSHOP = f"{Path(__file__).resolve().parents[2] / 'examples' / 'workshop.py'}:Workshop"


@pytest.mark.slow
def test_both_gates_beat_random_play_on_default_settings(tmp_path):
    own = ["env=custom", f"env._target_={WORKSHOP}", "train.total_steps=60000"]
    run = runner.train(None, [*own, f"hydra.run.dir={tmp_path}"])
    verdict = json.loads((run.dir / "summary.json").read_text(encoding="utf-8"))["verdict"]
    assert {gate: found["better_than_random"] for gate, found in verdict.items()} == {
        "small_jobs": True,
        "large_jobs": True,
    }
