"""A user's file may change torch's defaults, for a simulator of its own."""

import pytest
import torch
from run_envs import Cue, weights
from support import cli, train

FILE = """
import torch
from run_envs import Cue

torch.set_default_dtype(torch.float64)

class Precise(Cue):
    def step(self, actions):
        assert torch.zeros(1).dtype == torch.float64
        return super().step(actions)

class Net(torch.nn.Linear):
    pass
"""


@pytest.mark.parametrize("model", ["mlp", "gru"])
@pytest.mark.parametrize(
    ("change", "theirs", "usual"),
    [
        (torch.set_default_dtype, torch.float64, torch.float32),
        (torch.set_default_device, "meta", None),
    ],
)
def test_they_do_not_reach_our_networks(tmp_path, model, change, theirs, usual):
    calm = train(tmp_path / "calm", Cue, f"model={model}")
    change(theirs)
    try:
        before = torch.zeros(1).type()
        changed = train(tmp_path / "changed", Cue, f"model={model}")
        assert torch.zeros(1).type() == before
    finally:
        change(usual)
    assert weights(changed.dir) == weights(calm.dir)


@pytest.mark.slow
def test_a_file_with_both_env_and_network_keeps_its_own(tmp_path):
    (tmp_path / "precise.py").write_text(FILE, encoding="utf-8")
    own = ["env._target_=precise.Precise", "model._target_=precise.Net"]
    size = ["train.total_steps=128", "train.batch_size=64", "resources.workers=1"]
    for arguments in ([*own, *size, "hydra.run.dir=run"], ["export", "run"]):
        done = cli(*arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stdout
