"""Acting in NumPy against acting in torch, and workers that do without torch."""

from dataclasses import replace

import numpy as np
import pytest
import support
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from run_envs import ImportsTorchLate, SeesTorch, untimed, weights
from stack_strategies import disturb, problems, random_rows

import runner
from runner.core.batch import rows_by_member
from runner.models.critic import StackWithCritic
from runner.models.numpy_stack import NumpyStack
from runner.models.recurrent import GRU, LSTM
from runner.models.stack import PolicyStack


@given(problems(), st.booleans(), st.booleans())
@settings(max_examples=150)
def test_it_draws_the_same_actions_with_the_same_probabilities(problem, greedy, masked):
    (sizes, policy, counts), rng = problem, np.random.default_rng(0)
    members = {n: replace(policy, id=str(n)) for n in range(len(counts))}
    reference, ours = PolicyStack(members, sizes, seed=0), NumpyStack(members, sizes)
    disturb(reference.weights, reference.observations, rng)
    ours.load_state(reference.state())
    rows = random_rows(reference, counts, rng)
    rows.mask |= not masked
    grid = rows_by_member(rows.policy, len(counts))
    columns = [None if column is None else column[grid] for column in ours.columns(rows)]
    (action, log_prob, _), (wanted_action, wanted_log_prob, _) = (
        stack.act(columns, rows.memory[grid], np.random.default_rng(1), greedy)
        for stack in (ours, reference)
    )
    assert_allclose(action, wanted_action, rtol=1e-4, atol=1e-4)
    assert_allclose(log_prob, wanted_log_prob, rtol=1e-3, atol=1e-3)


@given(problems(), st.sampled_from(["gru", "lstm"]))
@settings(max_examples=40)
def test_a_memory_moves_on_as_in_torch_and_the_critics_too(problem, kind):
    (sizes, policy, counts), rng = problem, np.random.default_rng(0)
    rows = random_rows(
        PolicyStack(dict.fromkeys(range(len(counts)), policy), sizes, 0), counts, rng
    )
    model = replace(policy.model, kind=kind, memory=5)
    members = {n: replace(policy, id=str(n), model=model) for n in range(len(counts))}
    reference, ours = StackWithCritic(members, sizes, 0, "cpu"), NumpyStack(members, sizes, True)
    disturb(reference.weights, reference.observations, rng)
    disturb(reference.critic.weights, reference.critic.states, rng)
    ours.load_state(reference.state())
    ours.load_critics(reference.critic.state())
    grid = rows_by_member(rows.policy, len(counts))
    columns = [None if column is None else column[grid] for column in ours.columns(rows)]
    memory = rng.normal(size=(*grid.shape, reference.memory_size)).astype(np.float32)
    got, wanted = (stack.act(columns, memory, rng, greedy=True) for stack in (ours, reference))
    for one, other in zip(got, wanted, strict=True):
        assert_allclose(one, other, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("cls", [GRU, LSTM])
def test_a_cells_gradients_through_time_are_those_of_autograd(cls):
    torch.manual_seed(0)
    cell = cls(3, 4, [np.random.default_rng(n) for n in range(2)]).double()
    x, aims = torch.randn(2, 5 * 7, 3).double().requires_grad_(), torch.randn(2, 5 * 7, 4)
    memory, results = torch.randn(2, 5, 4 * (cls.gates - 2)).double(), []
    for in_torch in (False, True):
        states, after = cell(x, memory.clone().requires_grad_(in_torch))
        assert after.requires_grad == in_torch
        gradients = torch.autograd.grad((states * aims).sum(), [x, *cell.parameters()])
        results.append([states, after, *gradients])
    torch.testing.assert_close(*results)


IN_WORKERS = ["resources.workers=2", "resources.step_timeout=60"]


@pytest.mark.parametrize(("model", "share"), [("=gru", 0), ("._target_=team_envs.Remembering", 1)])
@pytest.mark.slow
def test_workers_import_torch_only_if_a_network_needs_it(tmp_path, model, share):
    run = support.train(tmp_path, SeesTorch, *IN_WORKERS, f"model{model}")
    assert untimed(run.dir)[-1]["env/torch"] == share


@pytest.mark.slow
@pytest.mark.parametrize("stop", [64, 128], ids=["before the import", "after it"])
def test_an_env_that_imports_torch_late_finds_it_seeded_and_restored(tmp_path, stop):
    late = [*IN_WORKERS, "+schedules.level=[[0,0.0],[64,1.0]]", "+env.length=4", "check.steps=10"]
    late += ["policy.anneal=false"]
    whole = support.train(tmp_path / "whole", ImportsTorchLate, *late, "train.total_steps=192")
    parts = support.train(tmp_path / "parts", ImportsTorchLate, *late, f"train.total_steps={stop}")
    runner.resume(parts.dir, ["train.total_steps=192"])
    assert weights(whole.dir) == weights(parts.dir)
