import numpy as np
import pytest
import support
import team_envs
import torch
from torch.testing import assert_close

from runner.policies.mlp import StackedMLP
from runner.policies.networks import Convolutional
from runner.workers.worker import policy_set_for


@pytest.mark.parametrize("activation", ["tanh", "relu", "elu"])
def test_the_hand_written_backward_pass_equals_autograd(activation):
    net, rng = StackedMLP(2, [3, 8, 5, 2], activation), np.random.default_rng(0)
    for member in range(2):
        net.initialise(member, 1.0, rng)
    x = y = torch.from_numpy(rng.normal(size=(2, 7, 3))).float()
    for depth, (weight, bias) in enumerate(zip(net.weight, net.bias, strict=True)):
        bias.data += 0.1
        y = y @ weight + bias
        y = getattr(torch.nn.functional, activation)(y) if depth < 2 else y
    with torch.no_grad():
        ours, backward = net.trace(x, torch.empty(0))
        gradients = [g.flatten(1) for g in backward(ours.cos())]
    assert_close(ours, y)
    assert_close(gradients, [g.flatten(1) for g in torch.autograd.grad(y.sin().sum(), net.tensors)])


def test_layers_start_orthogonal_and_the_last_one_small():
    net = StackedMLP(1, [4, 8, 2], "tanh")
    net.initialise(0, 0.01, np.random.default_rng(0))
    first, last = (weight[0].detach() for weight in net.weight)
    assert_close(first @ first.T, 2 * torch.eye(4))
    assert_close(last.T @ last, 1e-4 * torch.eye(2))


def test_an_image_gives_the_same_in_either_channel_order():
    image, outputs = torch.rand(2, 3, 12, 20), []
    for pixels in (image, image.permute(0, 2, 3, 1)):
        torch.manual_seed(0)
        layout = {"observation": (slice(0, 720), tuple(pixels.shape[1:]))}
        net = Convolutional(720, 4, support.settings(None, "model=cnn").model, 1.0, layout)
        outputs.append(net(pixels.reshape(2, -1)))
    assert_close(*outputs)


@pytest.mark.parametrize("model", ["mlp", "gru", "lstm", "cnn"])
def test_the_plan_counts_the_parameters_that_are_built(model):
    plan = support.plan(team_envs.MixedParallel, f"model={model}", "policy=mappo", "mapping=shared")
    (stack,) = policy_set_for(plan).stacks
    built = stack.actor_weights.flat.numel() + stack.critic_weights.flat.numel()
    assert plan.policies[0].parameters == built


def test_a_networks_untrained_tensors_reach_the_workers():
    plan = support.plan(team_envs.Echo, "model._target_=team_envs.Projecting")
    main, worker = policy_set_for(plan), policy_set_for(plan)
    main.stacks[0].actor.net.shift.fill_(7)  # as loading another run's weights would
    worker.restore(main.acting_weights())
    assert worker.stacks[0].actor.net.shift.tolist() == [7, 7, 7]
