"""A second algorithm, which needs nothing but the Algorithm seam."""

import numpy as np
import support
import team_envs
import torch

from runner.algorithms.adam import Adam
from runner.algorithms.base import Algorithm
from runner.algorithms.links import gae
from runner.core.batch import OPEN, rows_by_member
from runner.core.plan import CheckpointFile
from runner.core.state import AlgorithmState, Checkpoint
from runner.models.stack import Tensors
from runner.store import checkpoints


class PolicyGradient(Algorithm):
    """REINFORCE (Williams, 1992), with the batch's mean return as its baseline."""

    tags = ("mean_return",)

    def __init__(self, stack, plan, lanes):
        super().__init__(stack, plan, lanes)
        self.adam = Adam(stack.weights)

    def next_batch_size(self, progress):
        return 64 if progress.iteration else 32

    def update(self, rows, progress):
        stack, settings = self.stack, self.stack.settings
        grid = rows_by_member(stack.member_of(rows.policy), len(stack.members))
        weight = (grid >= 0) & (rows.next[grid] != OPEN)
        weight = weight / weight.sum(1, keepdims=True)
        returns = gae(rows.reward, np.zeros(len(rows)), rows.next, settings.gamma, lam=1)[grid]
        baseline = (returns * weight).sum(1, keepdims=True)

        x = Tensors(*(None if c is None else torch.tensor(c[grid]) for c in stack.columns(rows)))
        distribution, _ = stack.distribution(x, torch.empty(0))
        log_prob = distribution.log_prob(torch.tensor(rows.action[grid]))
        loss = -(log_prob * torch.tensor((returns - baseline) * weight)).sum()
        gradient = stack.weights.gradient(torch.autograd.grad(loss, stack.weights.parameters))
        self.adam.step(gradient, settings.lr, settings.max_grad_norm, np.ones(len(grid), bool))
        return {"mean_return": baseline[:, 0]}

    def state(self):
        adams = zip(self.stack.members, self.adam.state(), strict=True)
        return {policy.id: AlgorithmState(actor_adam=adam) for policy, adam in adams}

    def load_state(self, states):
        for member, policy in enumerate(self.stack.members):
            if policy.id in states and (adam := states[policy.id].actor_adam):
                self.adam.load_state(member, adam)


def learner(*overrides, state=None):
    small = ["policy.lr=0.03", "policy.gamma=0", "model.hidden=[16]", "eval.greedy=true"]
    return support.trainer(
        team_envs.Echo, *small, *overrides, algorithm=PolicyGradient, state=state
    )


def test_it_finds_the_optimum_in_batches_of_its_choosing():
    trainer = learner("eval.episodes=40", "checkpoint.best=mean_return/red_0")
    history = [trainer.step() for _ in range(30)]
    assert trainer.progress.steps == 32 + 29 * 64
    assert history[0]["mean_return/red_0"] < 0.6 < 0.8 < history[-1]["mean_return/red_0"]
    assert "value_loss/red_0" not in history[0]
    assert trainer.evaluate().tags()["eval/episode/return"] == 4


def test_the_plan_counts_no_critic_for_it():
    assert learner().plan.policies[0].parameters == (3 + 1) * 16 + (16 + 1) * 3


def test_it_goes_on_exactly_from_a_checkpoint(tmp_path):
    first = learner()
    first.step()
    checkpoints.save(tmp_path / "a.pt", Checkpoint(first.state(), {}, {}))
    second = learner(state=checkpoints.load(CheckpointFile(tmp_path / "a.pt")).trainer)
    for trainer in (first, second):
        trainer.step()
    np.testing.assert_equal(*(t.state().actors["red_1"].weights for t in (first, second)))
