import math

import numpy as np
import pytest
import support
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch.distributions import Beta, Categorical, Normal
from torch.testing import assert_close

from runner.environments.spaces.actions import ActionLayout
from runner.models.beta import remainders
from runner.models.distributions import Head
from runner.models.numerics import TRIGAMMA

# Choices of 2 and 3, then a real without bounds, then one with.
LAYOUT = ActionLayout((), (2, 3), (False, True))


def shape(x):
    return 1 + 2 * torch.exp(2 * torch.asinh(x / 2))


@pytest.fixture
def head():
    return Head(1, LAYOUT, support.settings().model)


def reference(head, layout, outputs, mask, bounded_beta):
    """torch's own distribution for each column of the action, in float64."""
    logits, rest = outputs.double().tensor_split([layout.flags], -1)
    parts = [
        Categorical(logits=part)
        for part in logits.masked_fill(~mask, -1e9).split(layout.choices or [0], -1)
        if part.numel()
    ]
    betas = sum(layout.bounded) * bounded_beta
    alphas, others, means = (list(x.unbind(-1)) for x in rest.tensor_split([betas, 2 * betas], -1))
    stds = list(head.log_std.exp().unbind(-1)) if means else []
    for bounded in layout.bounded:
        if bounded and bounded_beta:
            parts.append(Beta(shape(alphas.pop(0)), shape(others.pop(0))))
        else:
            mean = means.pop(0)
            parts.append(Normal(0.5 + mean / 2 if bounded else mean, stds.pop(0)))
    return parts


@given(
    choices=st.lists(st.integers(1, 4), max_size=3),
    bounded=st.lists(st.booleans(), max_size=4),
    name=st.sampled_from(["beta", "gaussian"]),
    sharpness=st.sampled_from([1, 30]),
    with_entropy=st.booleans(),
)
@settings(max_examples=150)
def test_log_probabilities_entropies_and_gradients_agree_with_torchs(
    choices, bounded, name, sharpness, with_entropy
):
    assume(choices or bounded)
    layout, rng = ActionLayout((), tuple(choices), tuple(bounded)), np.random.default_rng(0)
    head = Head(2, layout, support.settings(None, f"model.distribution={name}").model)
    outputs, gains, bonus = (
        torch.from_numpy(rng.normal(size=(2, 6, *more))).float() for more in ([head.inputs], [], [])
    )
    outputs = (outputs * sharpness).requires_grad_()
    mask = torch.from_numpy(rng.random((2, 6, layout.flags)) < 0.7)
    mask[..., layout.offsets] = True
    with torch.no_grad():
        action, mode = head(outputs, mask).sample(rng), head(outputs, mask).mode()

    def with_gradients(log_prob, entropy):
        loss = (log_prob * gains + entropy * bonus * with_entropy).sum()
        return [log_prob, entropy, *torch.autograd.grad(loss, [outputs, *head.parameters()])]

    distribution = head(outputs, mask)
    ours = [mode, *with_gradients(distribution.log_prob(action), distribution.entropy())]

    parts = reference(head, layout, outputs, mask, name == "beta")
    log_prob = sum(part.log_prob(action[..., i].double()) for i, part in enumerate(parts))
    entropy = sum(part.entropy() for part in parts)
    modes = torch.stack([part.mode.double() for part in parts], -1)
    wanted = [modes, *with_gradients(log_prob, entropy)]
    assert_close(ours, wanted, atol=2e-4, rtol=1e-4, check_dtype=False)


def test_the_gamma_functions_agree_with_torchs():
    x = torch.logspace(0, 6, 500, dtype=torch.float64)
    stirling = (x - 0.5) * x.log() - x + math.log(math.tau) / 2
    exact = torch.stack([x.lgamma() - stirling, x.digamma() - x.log(), x.polygamma(1)])
    assert_close(remainders(1 / x.float()), exact[:2].float(), atol=1e-5, rtol=0)
    trigamma = sum(coefficient / x**n for n, coefficient in enumerate(TRIGAMMA, 1))
    assert_close(trigamma, exact[2], atol=1e-5, rtol=0)


def test_a_very_sharp_beta_keeps_its_density():
    outputs = torch.tensor([[700.0, 300.0], [1000.0, -1000.0], [-20.0, 500.0]]).repeat(1, 99, 1)
    head = Head(1, ActionLayout((), (), (True,)), support.settings().model)
    action = head(outputs, None).sample(np.random.default_rng(0))
    wanted = Beta(*shape(outputs.double()).unbind(-1)).log_prob(action[..., 0].double())
    assert_close(head(outputs, None).log_prob(action), wanted.float(), atol=1e-3, rtol=0)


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
    results = action, distribution.log_prob(action), distribution.entropy()
    assert [x.item() for x in results] == [3, 0, 0]
