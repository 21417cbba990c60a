import numpy as np
import pytest
import support
import torch
from torch.distributions import Beta, Categorical, Normal
from torch.testing import assert_close

from runner.policies.distributions import Head
from runner.spaces.actions import ActionLayout

# Choices of 2 and 3, then a real without bounds, then one with.
LAYOUT = ActionLayout((), (2, 3), (False, True))


def shape(x):
    return 1 + 2 * torch.exp(2 * torch.asinh(x / 2))


@pytest.fixture
def head():
    return Head(1, LAYOUT, support.settings().model)


def test_a_mixed_action_agrees_with_torchs_distributions(head):
    outputs = torch.linspace(-3, 4, 80).sin().reshape(1, 10, 8).mul(3).requires_grad_()
    mask = torch.tensor([True, True, True, False, True]).expand(1, 10, 5)
    ours = head(outputs, mask)
    logits = outputs[..., :5].masked_fill(~mask, -torch.inf)
    parts = [
        Categorical(logits=logits[..., :2]),
        Categorical(logits=logits[..., 2:]),
        Normal(outputs[..., 7], 1.0),
        Beta(shape(outputs[..., 5]), shape(outputs[..., 6])),
    ]
    with torch.no_grad():
        action = head(outputs, mask).sample(np.random.default_rng(0))
    loosely = {"atol": 1e-4, "rtol": 0}  # torch's Beta rounds in float32, and ours in float64
    wanted = sum(part.log_prob(action[..., i]) for i, part in enumerate(parts))
    assert_close(ours.log_prob(action), wanted, **loosely)
    scores = wanted, sum(part.entropy() for part in parts)
    for own, theirs in zip(ours.score(action), scores, strict=True):
        assert_close(own, theirs, **loosely)
        slopes = (
            torch.autograd.grad(x.sin().sum(), outputs, retain_graph=True) for x in (own, theirs)
        )
        assert_close(*slopes, atol=1e-3, rtol=1e-3)
    assert_close(ours.mode(), torch.stack([part.mode.float() for part in parts], -1))


@torch.no_grad()
def test_samples_have_the_stated_frequencies_and_are_never_masked(head):
    outputs = (
        torch.tensor([0.0, np.log(3), 0.0, 50.0, 0.0, 1.0, 5.0, 2.0]).float().expand(1, 20_000, 8)
    )
    mask = torch.tensor([True, True, True, False, True]).expand(1, 20_000, 5)
    action = head(outputs, mask).sample(np.random.default_rng(0))[0]
    alpha, beta = shape(torch.tensor([1.0, 5.0])).tolist()
    assert set(action[:, 1].tolist()) == {0, 2}
    assert action.mean(0).tolist() == pytest.approx([0.75, 1, 2, alpha / (alpha + beta)], abs=0.02)


@torch.no_grad()
def test_one_legal_action_among_thousands_is_certain():
    head = Head(1, ActionLayout((), (5000,), ()), support.settings().model)
    distribution = head(
        torch.linspace(-80, 80, 5000)[None, None], (torch.arange(5000) == 3)[None, None]
    )
    action = distribution.sample(np.random.default_rng(0))
    assert [x.item() for x in (action, *distribution.score(action))] == [3, 0, 0]
