"""The hand-written gradients against autograd's of `ppo_loss` and `value_loss`."""

import functools
from dataclasses import replace

import numpy as np
import support
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from runner.algorithms.manual_backend import ManualBackend
from runner.algorithms.microbatches import Microbatch
from runner.algorithms.torch_backend import TorchBackend
from runner.policies.stack import PolicyStack, Tensors
from runner.spaces.actions import ActionLayout

MEMBERS, ROWS = 2, 9


@functools.cache
def example_stack():
    return support.trainer(None, "env.bidders=2").policy_set.stacks[0]


def stack_for(actions, **model):
    example = example_stack()
    model = replace(example.model, **model)
    members = {n: replace(policy, model=model) for n, policy in enumerate(example.members)}
    return PolicyStack(members, replace(example.sizes, actions=actions), seed=0)


@given(
    choices=st.lists(st.integers(1, 4), max_size=3),
    bounded=st.lists(st.booleans(), max_size=4),
    distribution=st.sampled_from(["beta", "gaussian"]),
    activation=st.sampled_from(["tanh", "relu", "elu"]),
    hidden=st.lists(st.integers(1, 8), max_size=3).map(tuple),
    entropy_weight=st.sampled_from([0, 0.5]),
    spread=st.sampled_from([0.1, 1]),
)
@settings(max_examples=100)
def test_they_agree(choices, bounded, distribution, activation, hidden, entropy_weight, spread):
    assume(choices or bounded)
    actions, rng = ActionLayout((), tuple(choices), tuple(bounded)), np.random.default_rng(0)
    stack = stack_for(actions, distribution=distribution, activation=activation, hidden=hidden)
    manual, reference = ManualBackend(stack), TorchBackend(stack)

    def normal(*shape):
        return torch.from_numpy(rng.normal(size=shape)).float()

    stack.weights.flat += spread * normal(*stack.weights.flat.shape)
    reference.critic.load_state(manual.critic.state())
    mask = torch.from_numpy(rng.random((MEMBERS, ROWS, actions.flags)) < 0.7)
    mask[..., actions.offsets] = True
    x = Tensors(normal(MEMBERS, ROWS, stack.sizes.observations.flat), None, mask, None, None)
    memory, weight = torch.empty(0), torch.tensor([[1 / 9] * 9, [1 / 4] * 4 + [0] * 5])
    with torch.no_grad():
        policy, _ = stack.distribution(x, memory)
        action = policy.sample(rng)
        old_log_prob = policy.log_prob(action) + 0.3 * normal(MEMBERS, ROWS)  # some get clipped
        for_actor = Microbatch(x, memory, weight, [action, old_log_prob, normal(MEMBERS, ROWS)])
        for_critic = Microbatch(x, memory, weight, [normal(MEMBERS, ROWS)])

        def results(backend):
            actor, actor_stats = backend.actor_gradients(for_actor, entropy_weight)
            critic, critic_stats = backend.critic_gradients(for_critic)
            gradients = stack.weights.gradient(actor), backend.critic.weights.gradient(critic)
            return *gradients, actor_stats(), critic_stats()

        assert_close(results(manual), results(reference), atol=2e-3, rtol=2e-3)
