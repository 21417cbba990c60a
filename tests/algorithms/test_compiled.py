"""The compiled backend against the torch one, which is autograd of `ppo_loss`."""

from dataclasses import replace

import numba
import numpy as np
import pytest
import support
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_equal
from run_envs import Cue, WithState, untimed, weights
from stack_strategies import disturb, problems, random_rows

import runner
from runner.algorithms.ppo.auto import Choice
from runner.algorithms.ppo.compiled import elementary
from runner.algorithms.ppo.compiled.backend import CompiledBackend
from runner.algorithms.ppo.compiled.products import multiply
from runner.algorithms.ppo.ppo import PPO
from runner.algorithms.ppo.torch_backend import TorchBackend
from runner.algorithms.ppo.train_batch import TrainBatch
from runner.algorithms.threads import UpdateThreads
from runner.models.policy import Policy


@pytest.mark.parametrize(
    ("name", "x", "tolerance"),
    [
        ("exp", np.linspace(-10, 10, 4001), {"rtol": 5e-7}),
        ("tanh", np.r_[-1e30, np.linspace(-20, 20, 4001), 1e30], {"atol": 4e-7}),
        ("log", np.geomspace(1e-30, 1e30, 4001), {"rtol": 3e-7}),
        ("log1p", np.outer([-1, 1], np.geomspace(1e-12, 0.999, 2001)), {"rtol": 4e-7}),
    ],
)
def test_an_elementary_function_equals_numpys(name, x, tolerance):
    function, x = getattr(elementary, name), np.append(x, np.nan).astype(np.float32)
    each = numba.njit(lambda x: [function(value) for value in x])
    assert_allclose(each(x), getattr(np, name)(x.astype(float)), **{"rtol": 0, **tolerance})


@numba.njit
def multiplied(a, b):
    result = np.full((len(a) + 1, b.shape[1]), np.nan, np.float32)
    multiply(a, b, result[:-1])
    return result


@given(
    st.integers(1, 9), st.integers(1, 70), st.sampled_from([1, 48, 64, 192]), st.sampled_from("CF")
)
def test_a_product_equals_numpys_and_writes_nothing_else(rows, depth, columns, order):
    a, b = (
        np.random.default_rng(0).random(s, np.float32) for s in ((rows, depth), (depth, columns))
    )
    assert_allclose(multiplied(a.copy(order), b), [*(a @ b), [np.nan] * columns], rtol=1e-5)


def fitted(
    cls, problem, entropy_weight, lr, threads=1, epochs=1, minibatches=2, soap=False, **changes
):
    """The values, statistics and state that a backend makes of a random batch."""
    (sizes, policy, counts), rng = problem, np.random.default_rng(0)
    own = PPO.Settings(optimizer="soap" if soap else "adam", **changes)
    members = {n: replace(policy, id=str(n)) for n in range(len(counts))}
    ppo = PPO.__new__(PPO)  # for its losses alone
    ppo.settings, ppo.threads = own, UpdateThreads(threads)
    backend = cls(stack := Policy(members, sizes, seed=0), ppo)
    disturb(stack.weights, stack.observations, rng)
    disturb(backend.critic.weights, backend.critic.states, rng)
    for optimiser in backend.optimisers.values() if soap else ():
        for _, _, axes in optimiser._sides(optimiser.axes):
            axes[:] = torch.from_numpy(np.linalg.qr(rng.normal(size=axes.shape)).Q)
    rows = random_rows(stack, counts, rng)
    batch = TrainBatch(rows, stack.member_of(rows.policy), stack.members, 1, seed=0, iteration=0)
    advantages, targets = rng.normal(size=(2, len(rows))).astype(np.float32)
    values = np.append(backend.values(batch), backend.log_probs(batch))
    choices = [  # each member has its own
        Choice(
            lr / (1 + n), 3 * lr, entropy_weight * (1 + n), 0, 0, 0, max(1, epochs - n), minibatches
        )
        for n in members
    ]
    stats = backend.fit(batch, advantages, targets, choices)
    return values, stats, backend


def assert_same_stats(ours, reference):
    assert set(ours) == set(reference)
    for name in reference:
        assert_allclose(ours[name], reference[name], rtol=1e-3, atol=1e-4, err_msg=name)


@given(problems(), st.sampled_from([0, 0.5]))
@settings(max_examples=150)
def test_values_gradients_and_statistics_agree(problem, entropy_weight):
    """After one step with no clipping, Adam's mean is a tenth of the gradient."""
    one_step = {"epochs": 1, "minibatches": 1, "max_grad_norm": 1e9}
    ours, reference = (
        fitted(cls, problem, entropy_weight, 0.001, **one_step)
        for cls in (CompiledBackend, TorchBackend)
    )
    assert_allclose(ours[0], reference[0], rtol=1e-4, atol=2e-5)
    assert_same_stats(ours[1], reference[1])
    # Among hundreds of rows, one may round to the other side of a ReLU's kink.
    share = 3e-3 if problem[1].model.activation == "relu" and max(problem[2]) > 100 else 1e-4
    for adam in ("actor", "critic"):
        got, wanted = (each[2].optimisers[adam].mean.numpy() for each in (ours, reference))
        assert_allclose(got, wanted, rtol=1e-3, atol=1e-6 + share * abs(wanted).max())


@given(problems(), st.sampled_from([None, 0.025]), st.booleans())
def test_a_whole_update_agrees(problem, target_kl, soap):
    steps = {"epochs": 3, "minibatches": 2, "target_kl": target_kl, "soap": soap}
    (_, stats, ours), (_, wanted_stats, reference) = (
        fitted(cls, problem, 0.01, 0.001, **steps) for cls in (CompiledBackend, TorchBackend)
    )
    assert_same_stats(stats, wanted_stats)
    for name in ("actor", "critic"):
        adam, wanted = ours.optimisers[name], reference.optimisers[name]
        assert_equal(adam.steps, wanted.steps)
        assert_allclose(adam.weights.flat, wanted.weights.flat, atol=1e-4)  # a step is 1e-3
        if soap:
            assert_allclose(adam.covariances, wanted.covariances, rtol=1e-2, atol=1e-4)


@given(problems())
@settings(max_examples=10)
def test_the_number_of_threads_changes_no_bit(problem):
    def result(threads):
        values, stats, backend = fitted(CompiledBackend, problem, 0.01, 0.01, threads, soap=True)
        return (
            values,
            stats,
            backend.stack.weights.flat.numpy(),
            backend.critic.weights.flat.numpy(),
        )

    assert_equal(result(1), result(3))


@pytest.mark.parametrize("backend", ["compiled", "torch"])
@pytest.mark.parametrize("column", ["flat", "reward", "log_prob"])
@pytest.mark.parametrize("activation", ["tanh", "relu", "elu"])
def test_a_nan_is_caught(backend, column, activation):
    trainer = support.trainer(Cue, f"resources.backend={backend}", f"model.activation={activation}")
    (rows,) = support.play(trainer, 16).batches.values()
    getattr(rows, column)[0] = np.nan
    with pytest.raises(runner.Fault, match="diverged"):
        support.update(trainer, [rows], trainer.progress)


@pytest.mark.parametrize(("first", "second"), [("compiled", "torch"), ("torch", "compiled")])
@pytest.mark.slow
def test_a_run_resumes_exactly_and_moves_to_the_other_backend(tmp_path, capsys, first, second):
    constant = [Cue, f"resources.backend={first}", "policy.anneal=false", "policy.lr=0.01"]
    constant.append("policy.optimizer=adam")  # rounding would turn SOAP's idle axes
    whole = support.train(tmp_path / "whole", *constant, "train.total_steps=256")
    for name in ("same", "moved"):
        support.train(tmp_path / name, *constant)
    same = runner.resume(tmp_path / "same", ["train.total_steps=256"])
    assert weights(same.dir) == weights(whole.dir)
    assert "inexact-resume" not in capsys.readouterr().out
    moved = runner.resume(
        tmp_path / "moved", ["train.total_steps=256", f"resources.backend={second}"]
    )
    assert "resources.backend changed" in capsys.readouterr().out
    assert weights(moved.dir) != weights(whole.dir)
    assert untimed(moved.dir)[-1] == pytest.approx(untimed(whole.dir)[-1], rel=1e-3, abs=1e-5)


def test_threads_change_no_bit_beside_a_policy_that_torch_trains():
    def trained(threads):
        mixed = ["+policies.left.model.kind=gru", "+policies.right.model.hidden=[700,700]"]
        trainer = support.trainer(Cue, *mixed, f"resources.threads={threads}")
        trainer.step()
        return trainer.state().actors["right"].weights

    assert_equal(trained(1), trained(8))


def test_a_loaded_critic_whose_state_has_another_width_starts_afresh(tmp_path):
    central = ["mapping=shared", "policy.critic=central"]
    first = support.train(tmp_path, WithState, *central, "+env.agents=2", "+env.width=6")
    other = [*central, "+env.agents=3", "+env.width=5"]  # its critic has as many inputs
    loaded, fresh = (
        support.learner(support.trainer(WithState, *other, *load)).critic
        for load in ([f"policy.load={first.dir}"], [])
    )
    assert loaded.states.mean.shape[-1] == 5 + 1  # and the clock
    assert loaded.weights.flat.equal(fresh.weights.flat)
