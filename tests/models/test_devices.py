"""The GPU path. Where there is no GPU, what torch would do on one is imitated."""

import shutil

import numpy as np
import pytest
import support
import team_envs
import torch
from operations_envs import YARD, Yard
from run_envs import Cue, weights
from waits import Waits

import runner
from runner.models.devices import fault_if_out_of_memory
from runner.models.weights import Weights
from runner.process.generators import get_globals, globals_kept, seed_globals, set_globals
from runner.store.folder import RunFolder

GPUS = [
    pytest.param(name, marks=pytest.mark.skipif(not module.is_available(), reason=f"no {name}"))
    for name, module in {"cuda": torch.cuda, "mps": torch.mps}.items()
]


@pytest.mark.parametrize("device", GPUS)
@pytest.mark.parametrize("model", ["mlp", "gru", "cnn"])
def test_a_run_on_a_gpu_repeats_goes_on_and_acts_on_the_cpu(tmp_path, device, model):
    overrides = [f"resources.device={device}", f"model={model}"]
    run, again = (support.train(tmp_path / n, team_envs.MixedBatched, *overrides) for n in "ab")
    assert weights(run.dir) == weights(again.dir)
    later = runner.resume(run.dir, ["resources.device=cpu", "train.total_steps=192"])
    assert [line["steps"] for line in later.history] == [64, 128, 192]
    assert runner.load(run.dir).policies == team_envs.IDS


@pytest.mark.parametrize("device", GPUS)
@pytest.mark.parametrize(
    ("env", "overrides"),
    [
        (Cue, ["policy=nash"]),
        (Cue, ["model._target_=team_envs.Remembering"]),
        (Yard, [*YARD, "policy=mappo", "model.attention=true"]),
        (Yard, [*YARD, "model=lstm", "mapping=shared", "model.hidden=[64]"]),
    ],
)
def test_a_gpu_learns_as_the_cpu_does_and_resumes_exactly(tmp_path, device, env, overrides):
    steps = ["train.total_steps=384", "checkpoint.every=256", "resources.backend=torch"]
    on_cpu, whole = (
        support.train(tmp_path / name, env, *overrides, *steps, f"resources.device={name}")
        for name in ("cpu", device)
    )
    for tag in (tag for tag in on_cpu.history[0] if tag.startswith(("value_loss", "entropy"))):
        assert whole.history[0][tag] == pytest.approx(on_cpu.history[0][tag], rel=0.01)
    stopped = shutil.copytree(whole.dir, tmp_path / "stopped")
    RunFolder(stopped).checkpoint_at(384).unlink()
    assert weights(runner.resume(stopped).dir) == weights(whole.dir)


@pytest.mark.parametrize("device", GPUS)
def test_long_lists_are_added_up_in_one_order_on_a_gpu(tmp_path, device):
    overrides = [
        "env=job_list",
        "env.slots=200",
        "env.arrival_rate=10",
        f"resources.device={device}",
    ]
    run, again = (support.train(tmp_path / name, None, *overrides) for name in "ab")
    assert weights(run.dir) == weights(again.dir)


@pytest.mark.parametrize("device", ["cpu", *GPUS])
def test_a_devices_generator_is_seeded_saved_and_restored(device):
    with globals_kept():
        seed_globals(1)
        first, state, second = (
            torch.rand(3, device=device),
            get_globals(),
            torch.rand(3, device=device),
        )
        set_globals(state)
        assert torch.equal(torch.rand(3, device=device), second)
        seed_globals(1)
        assert torch.equal(torch.rand(3, device=device), first)


def test_a_state_from_a_machine_with_other_gpus_is_restored():
    with globals_kept():
        state, expected = get_globals(), torch.rand(3)
        others = {"cuda": [np.zeros(16, np.uint8)] * 9, "mps": np.zeros(44, np.uint8)}
        set_globals(others | state)
        assert torch.equal(torch.rand(3), expected)


@pytest.fixture
def useless_card(monkeypatch):
    """It is counted, but computing on it fails, since this torch has no CUDA."""
    if torch.backends.cuda.is_built():
        pytest.skip("needs a build of torch for the CPU")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)


def test_auto_passes_over_a_card_that_does_not_work(useless_card):
    plan = support.plan(team_envs.MixedParallel, "model=cnn", "resources.device=auto")
    assert plan.settings.resources.device == "cpu"
    assert [f.level for f in plan.findings if f.code == "no-device"] == ["note"]


def test_a_card_that_was_asked_for_and_does_not_work_is_refused(useless_card):
    with pytest.raises(runner.Fault, match=r"(?s)no-device.*cannot compute on cuda"):
        support.plan(Cue, "resources.device=cuda")


@pytest.mark.parametrize("step", ["to", "log_softmax", "lerp_"])  # building, acting, updating
def test_running_out_of_gpu_memory_is_no_bug(tmp_path, monkeypatch, step):
    def out_of_memory(*args, **kwargs):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    monkeypatch.setattr(torch.Tensor, step, out_of_memory)
    with pytest.raises(runner.Fault, match=r"(?s)too-large.*2.00 GiB.*resources.device=cpu"):
        support.train(tmp_path, Cue, "resources.backend=torch")


@pytest.mark.parametrize(
    "words", ["CUDA error: out of memory", "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling"]
)
def test_running_out_outside_torchs_allocator_is_no_bug_either(words):
    with pytest.raises(runner.Fault, match="too-large"), fault_if_out_of_memory():
        raise RuntimeError(words)


def test_a_frozen_rnn_is_loaded_after_its_parameters_have_moved():
    module = team_envs.Flattening(2, 2)
    module.gru.requires_grad_(False)
    stored = Weights(module, 1, "cpu")
    module(torch.zeros(1, 1, 2), torch.zeros(1, 8))
    stored.load_state(0, {name: np.ones_like(each) for name, each in stored.state()[0].items()})
    assert (module.gru.weight_hh_l0 == 1).all()


def test_a_users_rnn_learns_the_same_when_its_parameters_are_moved(tmp_path):
    runs = [
        support.train(tmp_path / name, Cue, "policy.lr=0.01", f"model._target_={name}")
        for name in ("team_envs.Remembering", "team_envs.Flattening")
    ]
    assert weights(runs[0].dir) == weights(runs[1].dir)


def test_cudnn_is_deterministic_only_while_we_compute(monkeypatch):
    cudnn, seen = torch.backends.cudnn, []
    monkeypatch.setattr(cudnn, "benchmark", True)
    trainer = support.trainer(team_envs.MixedParallel, "model=cnn")

    def watched(*args, convolve=torch.nn.functional.conv2d):
        seen.append((cudnn.deterministic, cudnn.benchmark))
        return convolve(*args)

    monkeypatch.setattr(torch.nn.functional, "conv2d", watched)
    trainer.step()
    assert set(seen) == {(True, False)}
    assert (cudnn.deterministic, cudnn.benchmark) == (False, True)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["compiled", "torch"])
def test_a_users_file_may_set_fp32_precision(tmp_path, backend):
    lines = ["import torch", "from run_envs import Cue", "torch.backends.fp32_precision = 'tf32'"]
    (tmp_path / "mine.py").write_text("\n".join([*lines, "class Mine(Cue): pass"]), "utf-8")
    env = ["env=custom", "env._target_=mine.py:Mine", f"resources.backend={backend}"]
    done = support.cli(*env, *support.QUICK, "resources.workers=2", cwd=tmp_path)
    assert done.returncode == 0, done.stdout


def waits_in_an_iteration(*overrides):
    trainer = support.trainer(team_envs.MixedBatched, "resources.backend=torch", *overrides)
    trainer.step()
    with Waits() as waits:
        trainer.step()
    return waits.count


@pytest.mark.parametrize("model", ["mlp", "gru"])
def test_no_gradient_step_waits_for_the_device_unless_the_kl_must_be_known(model):
    few, many, stopping = (
        waits_in_an_iteration(f"model={model}", *overrides)
        for overrides in ([], ["policy.epochs=3", "policy.minibatches=4"], ["policy.target_kl=9"])
    )
    assert 0 < few == many < stopping
