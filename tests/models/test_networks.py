import numpy as np
import pytest
import support
import team_envs
import torch
from torch.testing import assert_close

from runner.core.batch import OPEN
from runner.core.settings import ModelSettings
from runner.models.mlp import StackedMLP
from runner.models.networks import Convolutional
from runner.models.recurrent import StackedRecurrent


@pytest.mark.parametrize("activation", ["tanh", "relu", "elu"])
def test_the_mlp_equals_a_plain_one(activation):
    rng = np.random.default_rng(0)
    net = StackedMLP([3, 8, 5, 2], activation, 1.0, [rng, rng])
    x = y = torch.from_numpy(rng.normal(size=(2, 7, 3))).float()
    for depth, (weight, bias) in enumerate(zip(net.weight, net.bias, strict=True)):
        bias.data += 0.1
        y = y @ weight + bias
        y = getattr(torch.nn.functional, activation)(y) if depth < 2 else y
    assert_close(net(x, torch.empty(0))[0], y)


@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_each_member_of_a_recurrent_stack_equals_torchs_own_layers(kind):
    model = ModelSettings(kind, hidden=(5,), activation="tanh", memory=4)
    rng = np.random.default_rng(0)
    net = StackedRecurrent(3, 2, model, 1.0, [rng, rng])
    for parameter in net.parameters():
        parameter.data += torch.from_numpy(rng.normal(0, 0.3, parameter.shape)).float()
    x, memory = torch.randn(2, 6, 7, 3), torch.randn(2, 6, net.memory_size)  # 6 chunks of 7 steps
    y, after = net(x.flatten(1, 2), memory)
    for member in range(2):
        layer = {"gru": torch.nn.GRU, "lstm": torch.nn.LSTM}[kind](5, 4, batch_first=True)
        first, _, last = plain = torch.nn.Sequential(
            torch.nn.Linear(3, 5), layer, torch.nn.Linear(9, 2)
        )
        for theirs, ours in zip(plain.parameters(), net.parameters(), strict=True):
            theirs.data = ours[member].view(theirs.shape)
        present, before = first(x[member]).tanh(), memory[member][None]
        remembered, state = layer(present, before.chunk(2, -1) if kind == "lstm" else before)
        assert_close(y[member], last(torch.cat([present, remembered], -1)).flatten(0, 1))
        assert_close(after[member], (torch.cat(state, -1) if kind == "lstm" else state)[0])


def test_layers_start_orthogonal_and_the_last_one_small():
    net = StackedMLP([4, 8, 2], "tanh", 0.01, [np.random.default_rng(0)])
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
    trainer = support.trainer(
        team_envs.MixedParallel, f"model={model}", "policy=mappo", "mapping=shared"
    )
    state = trainer.state()
    networks = state.actors["shared"], state.critics["shared"]
    built = sum(array.size for network in networks for array in network.weights.values())
    assert trainer.plan.policies[0].parameters == built


def test_a_networks_untrained_tensors_reach_the_workers():
    trainer = support.trainer(team_envs.Echo, "model._target_=team_envs.Projecting")
    actors = trainer.state().actors
    for actor in actors.values():
        actor.weights["network.module.shift"][:] = [
            0,
            0,
            99,
        ]  # as loading another run's weights would
    actions = [
        rows.action[rows.next != OPEN]
        for rows in support.play(trainer, 8, weights=actors).batches.values()
    ]
    assert set(np.concatenate(actions).ravel()) == {2}
