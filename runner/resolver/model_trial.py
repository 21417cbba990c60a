"""Trying a user's network, encoder or distribution forward and backward, before any training."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from runner.core.batch import Inputs
from runner.core.findings import Fault, fault
from runner.core.lists import column_of
from runner.core.plan import PolicyPlan
from runner.core.settings import Call
from runner.environments.spaces.layout import ObservationLayout
from runner.environments.spaces.values import sketch
from runner.models.critic import Critic
from runner.models.features import joined
from runner.models.networks import Unstacked
from runner.models.sizes import Sizes
from runner.models.stack import PolicyStack, Tensors
from runner.models.torch_state import torch_defaults
from runner.models.users_encoder import UsersEncoder
from runner.process.generators import globals_kept, seed_globals
from runner.usercode.frames import source_of

RUNS, LENGTH = 5, 3


def try_model(policy: PolicyPlan, sizes: Sizes) -> int:
    """Returns its number of parameters."""
    with globals_kept(), torch.enable_grad():
        seed_globals(0)  # so that one model always gets one verdict
        stack = PolicyStack({0: policy}, sizes, seed=0)
        critic = Critic(stack) if policy.traits.critic else None
        with stack.blame():
            _try_network(stack.network, sizes.actor_inputs, stack.head.inputs)
            if critic:
                _try_network(critic.network, sizes.critic_inputs, 1)
            _try_encoder(stack)
            _try_distribution(stack)
    return stack.weights.flat.numel() + (critic.weights.flat.numel() if critic else 0)


def _bad(module: Any, problem: str, **details: Any) -> Fault:
    where = f"{source_of(type(module).forward)}  {type(module).__name__}.forward"
    return fault("bad-model", f"{type(module).__name__} {problem}", where=where, **details)


def _try_network(wrapped: Any, inputs: int, outputs: int) -> None:
    if not isinstance(wrapped, Unstacked):
        return
    net, size = wrapped.module, wrapped.memory_size
    with torch_defaults():
        x = torch.randn((RUNS, LENGTH, inputs) if size else (RUNS, inputs))
        args = [x, torch.zeros(RUNS, size)] if size else [x]
    result, wanted = net(*args), [(*x.shape[:-1], outputs), (RUNS, size)][: len(args)]
    results = list(result) if size and isinstance(result, tuple | list) else [result]
    if [getattr(r, "shape", None) for r in results] != wanted or not all(
        map(torch.is_tensor, results)
    ):
        expected = " and ".join(f"shape {shape}" for shape in wanted)
        got = " and ".join(map(sketch, results))
        help = "it is built twice, as actor and as critic: size its last layer by `outputs`"
        raise _bad(
            net,
            "returns the wrong shape",
            expected=f"{expected}, for an input of shape {tuple(x.shape)}",
            got=got,
            help=help,
        )
    y = results[0]
    if not y.requires_grad:
        raise _bad(
            net,
            "returns outputs that no gradient flows through",
            help="don't detach, or go through NumPy",
        )
    gradients = _gradients(y.sum(), net.parameters())
    if not all(tensor.isfinite().all() for tensor in (y, *gradients)):
        raise _bad(net, "gives a NaN or an infinity, forward or backward, on normalised inputs")
    with torch.no_grad():
        alone = net(*(arg[:1] for arg in args))
        alone = alone[0] if size else alone
        same = alone.shape == y[:1].shape and torch.allclose(alone, y[:1], atol=1e-4, rtol=1e-3)
        if same and size:
            later = net(x[:, 1:], net(x[:, :1], args[1])[1])[0]
            same = torch.allclose(later, y[:, 1:], atol=1e-4, rtol=1e-3)
    if not same:
        help = "look for noise, a bare squeeze(), or an operation across rows or later steps"
        raise _bad(net, "gives a row other outputs alone than in a batch", help=help)


def _try_distribution(stack: PolicyStack) -> None:
    if not isinstance(stack.model.distribution, Call):
        return
    sizes, rng, count = stack.sizes, np.random.default_rng(0), 64
    mask = rng.random((count, sizes.actions.flags)) < 0.5
    mask[:, sizes.actions.offsets] = True
    x = _tensors(stack, replace(_made_up(sizes, count, rng), mask=mask))
    with torch_defaults():
        memory = torch.zeros(1, count, stack.network.memory_size)
    distribution, _ = stack.distribution(x, memory)
    module = stack.head.module
    for action in (distribution.mode(), sample := distribution.sample(rng)):
        if action.shape[-1] != sizes.actions.width:
            expected = f"shape ({count}, {sizes.actions.width})"
            raise _bad(
                module, "gives actions of the wrong shape", expected=expected, got=sketch(action[0])
            )
        if not sizes.actions.legal(action[0].detach().numpy(), mask).all():
            help = "give masked choices no probability: logits.masked_fill(~mask, -1e9)"
            raise _bad(
                module, "gives an action that is masked, out of range or not finite", help=help
            )
    log_prob, entropy = distribution.log_prob(sample.detach()), distribution.entropy()
    total = (log_prob + entropy).sum()
    gradients = _gradients(total, stack.weights.parameters) if total.requires_grad else []
    finite = all(tensor.isfinite().all() for tensor in (log_prob, entropy, *gradients))
    if not finite or not any(gradient.any() for gradient in gradients):
        raise _bad(module, "has a log_prob or an entropy without a finite gradient")


def _try_encoder(stack: PolicyStack) -> None:
    if not isinstance(stack.encoder, UsersEncoder):
        return
    inputs = _made_up(stack.sizes, RUNS, np.random.default_rng(0))
    last = Inputs(*(column[-1:] for column in vars(inputs).values()))
    together, alone = (
        joined(stack.encoder.forward(stack.parts(_tensors(stack, each))).features)[0, -1]
        for each in (inputs, last)
    )
    if not torch.allclose(together, alone, atol=1e-4, rtol=1e-3):
        help = "look for noise, a NaN, or an operation across rows: pool by each list's `batch`"
        problem = "gives a row other outputs alone than in a batch"
        raise _bad(stack.encoder.module, problem, help=help)


def _made_up(sizes: Sizes, count: int, rng: np.random.Generator) -> Inputs:
    """With random reals, lists of a few items, and links among those."""
    layout = sizes.observations

    def flat(of: ObservationLayout, *shape: int) -> np.ndarray:
        return (rng.normal(size=(*shape, of.flat)) * (np.arange(of.flat) < of.reals)).astype("f")

    lists = np.empty((count, len(layout.lists)), object)
    for n, item in enumerate(layout.items):
        is_links = n not in layout.with_features
        items = (
            rng.integers(LENGTH, size=(count, LENGTH, 2)) if is_links else flat(item, count, LENGTH)
        )
        lists[:, n] = column_of(list(items))
    return Inputs(
        flat=flat(layout, count),
        image=np.zeros((count, layout.bytes), np.uint8),
        lists=lists,
        mask=np.ones((count, sizes.actions.flags), bool),
        state=np.zeros((count, sizes.state), np.float32),
        agent=np.zeros(count, np.int64),
    )


def _tensors(stack: PolicyStack, inputs: Inputs) -> Tensors:
    return Tensors.of(
        [None if column is None else column[None] for column in stack.columns(inputs)]
    )


def _gradients(total: torch.Tensor, parameters: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    return list(torch.autograd.grad(total, trained, materialize_grads=True))
