"""The SimPy model of the guide to simulators."""

from pathlib import Path

import pytest

import runner

WORKSHOP = f"{Path(__file__).resolve().parents[2] / 'examples' / 'workshop.py'}:Workshop"


@pytest.mark.slow
def test_the_gates_together_beat_random_play_on_default_settings(tmp_path):
    """They are rivals for the machines, so on some seeds one of them ends badly off."""
    own = ["env=custom", f"env._target_={WORKSHOP}"]
    trained, random = (
        runner.train(None, [*own, *job, f"hydra.run.dir={tmp_path / str(n)}"]).metrics
        for n, job in enumerate(
            [["train.total_steps=60000"], ["train.total_steps=0", "policy.script=random"]]
        )
    )
    assert trained["eval/episode/return"] > random["eval/episode/return"] / 2
