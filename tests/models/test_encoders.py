"""The set encoder and the head that picks, against plain versions that take one list at a time."""

import numpy as np
import pytest
import support
import torch
from operations_envs import Crowd, Orders, Yard

import runner
from runner.algorithms.ppo.microbatches import Microbatcher
from runner.core.lists import all_items, column_of
from runner.models.items import Items
from runner.models.stack import Tensors

PICK = ["adapter.pick=orders", "+env.least=0", "+env.after=1", "adapter.fixed_after=1"]


def plain_logits(stack, member, parts, items):
    """Of one decision. `parts` are its features, and `items` those of its list."""
    (network,), tanh = stack.encoder.lists, torch.tanh

    def layer(linear, x):
        return x @ linear.weight[member].T + linear.bias[member, 0]

    x = tanh(layer(network.first, items) + layer(network.context, parts))
    if network.attention is not None and len(x) > 1:
        query, key, value = layer(network.attention, x).chunk(3, -1)
        scores = (query @ key.T / x.shape[1] ** 0.5).fill_diagonal_(-torch.inf)
        x = x + scores.softmax(1) @ value
    x, width = tanh(layer(network.second, x)), x.shape[1]
    pooled = [x.mean(0), x.amax(0)] if len(x) else [torch.zeros(width), -torch.ones(width)]
    y = torch.cat([parts, *pooled, torch.tensor([np.log1p(len(x))]).float()])
    for weight, bias in stack.network.layers[:-1]:
        y = tanh(y @ weight[member] + bias[member, 0])
    weight, bias = stack.network.layers[-1]
    y = y @ weight[member] + bias[member, 0]
    return torch.cat([y[:1], x @ y[1:] / width**0.5])


@pytest.mark.parametrize("attention", [False, True])
@torch.no_grad()
def test_packed_lists_of_stacked_policies_give_what_each_list_gives_alone(attention):
    overrides = ["adapter.pick=boxes", "adapter.fixed_after=1", f"model.attention={attention}"]
    trainer = support.trainer(Yard, *overrides, "model.hidden=[8]", "model.activation=tanh")
    (stack,), (rows,) = trainer.policy_set.stacks, support.play(trainer, 6).batches.values()
    stack.weights.flat += 0.3 * torch.randn(stack.weights.flat.shape)
    assert sum(policy.parameters for policy in trainer.plan.policies) == sum(
        weights.flat.numel() for weights in (stack.weights, support.learner(trainer).critic.weights)
    )
    grid = np.array([np.flatnonzero(rows.policy == member)[:20] for member in (0, 1)])
    x = Tensors.of([None if c is None else c[grid] for c in stack.columns(rows)])
    log_p, parts = stack.distribution(x, torch.empty(0))[0].log_p, stack.parts(x)
    lengths = set()
    for member, n in np.ndindex(grid.shape):
        moments, boxes = stack.lists.state(member)[0], rows.lists[grid[member, n], 0]
        items = torch.tensor((boxes - moments.mean) * moments.scale()).float()
        expected = plain_logits(stack, member, parts.vector[0][member, n], items).log_softmax(0)
        torch.testing.assert_close(log_p[member, 0, : len(expected), n], expected)
        assert (log_p[member, 0, len(expected) :, n].exp() == 0).all()
        lengths.add(len(boxes))
    assert {0, 1, 5} < lengths


@pytest.mark.parametrize("model", [["model.attention=true"], ["model=gru"]])
def test_order_does_not_matter_and_a_longer_list_than_any_in_training_is_played(tmp_path, model):
    run = support.train(tmp_path, Orders, "adapter.pick=orders", "policy.lr=0.05", *model)
    policies, rng = runner.load(run.dir), np.random.default_rng(0)
    orders, order = [{"weight": w, "held": 0} for w in rng.random(40)], rng.permutation(40)

    def asked(items):
        seen = {"agent": {"van": [0.5], "orders": items}}
        return policies.probabilities(seen)["agent"], policies.values(seen)["agent"]

    (chances, value), (shuffled, same_value) = asked(orders), asked([orders[i] for i in order])
    assert np.ptp(chances) > 1e-3
    assert (shuffled, same_value) == (
        pytest.approx(chances[order], abs=1e-5),
        pytest.approx(value, abs=1e-5),
    )
    assert policies.act({"agent": {"van": [0.5], "orders": orders}}, greedy=True) == {
        "agent": chances.argmax()
    }


def test_all_items_share_their_statistics():
    trainer = support.trainer(Orders, *PICK)
    (stack,) = trainer.policy_set.stacks
    before = stack.lists.state(0)[0]
    trainer.step()
    (rows,), after = trainer.last_batches.values(), stack.lists.state(0)[0]
    weights = all_items(rows.lists[rows.next != -2, 0])[:, 0]
    assert before.count > 40
    assert after.count == before.count + len(weights)
    assert after.mean * after.count == pytest.approx(before.mean * before.count + weights.sum())


def test_what_is_stored_and_computed_follows_the_items_and_not_the_actions():
    trainer = support.trainer(Orders, *PICK, "+env.actions=20000")
    (rows,), (stack,) = support.play(trainer, 8).batches.values(), trainer.policy_set.stacks
    assert rows.mask.shape[1] == 7
    rows.lists[0, 0] = np.zeros((500, 2))
    (microbatch,) = Microbatcher.for_actor(stack, rows, []).split(
        np.arange(len(rows))[None, :, None]
    )
    assert microbatch.x.lists[0].values.shape[1] == sum(map(len, rows.lists[:, 0])) < 700


def test_long_lists_are_cut_into_microbatches_that_lose_no_decision():
    trainer = support.trainer(Crowd)
    (rows,), (stack,) = support.play(trainer, 8).batches.values(), trainer.policy_set.stacks
    rows.lists[:, 0] = column_of([np.zeros((2000, 1))] * len(rows))
    view = Microbatcher.for_actor(stack, rows, [np.arange(len(rows))])
    parts = [
        each.columns[0][0].tolist() for each in view.split(np.arange(len(rows))[None, :, None])
    ]
    assert max(map(len, parts)) <= 5
    assert [row for part in parts for row in part] == list(range(len(rows)))


def test_a_batch_of_empty_lists_pools_to_constants():
    items = Items.of(column_of([np.empty((0, 3))] * 2)[None], "cpu")
    x = items.values + 5
    assert items.mean(x).tolist() == [[[0] * 3] * 2]
    assert items.largest(x, least=-1).tolist() == [[[-1] * 3] * 2]


def test_the_count_of_like_items_is_learned(tmp_path):
    longer = [
        "train.total_steps=3072",
        "train.batch_size=256",
        "policy.epochs=4",
        "model.hidden=[16]",
    ]
    greedy = ["eval.greedy=true", "eval.episodes=100", "resources.envs_per_worker=32"]
    assert support.train(tmp_path, Crowd, *longer, *greedy).metrics["eval/episode/return"] >= 0.9
