"""Users' own learners: a changed loss, settings of their own, and a whole algorithm."""

import numpy as np
import pytest
import support
import team_envs
import torch
from extensions import Reinforce
from numpy.testing import assert_allclose, assert_equal
from omegaconf import OmegaConf
from run_envs import Cue, untimed, weights

import runner
from runner.config.interpolation import resolved
from runner.core.plan import CheckpointFile
from runner.core.state import Checkpoint
from runner.store import checkpoints

SMALL_LOGITS, REINFORCE = (f"policy._target_=extensions.{n}" for n in ("SmallLogits", "Reinforce"))


def using(cls, env=team_envs.Echo, *overrides):
    return support.trainer(env, *overrides, learner=cls)


def moved(trainer):
    """How one update changes the first policy's actor."""
    stack = trainer.policy_set.stacks[0]
    before = stack.weights.flat[0].clone()
    trainer.step()
    return (stack.weights.flat[0] - before).numpy()


@pytest.mark.parametrize("backend", ["auto", "compiled", "torch"])
def test_the_negative_loss_takes_the_opposite_step_whatever_the_backend(backend):
    class Contrary(runner.PPO):
        def loss(self, minibatch):
            return -super().loss(minibatch)

    own = ["policy.minibatches=1", "policy.optimizer=adam", f"resources.backend={backend}"]
    usual, contrary = (moved(using(cls, team_envs.Echo, *own)) for cls in (runner.PPO, Contrary))
    assert abs(usual).max() > 5e-4
    assert_allclose(contrary, -usual, atol=2e-5)


def test_a_patch_of_the_class_is_trained_on_too(monkeypatch):
    monkeypatch.setattr(runner.PPO, "loss", lambda self, minibatch: 0 * minibatch.entropy.sum())
    assert not moved(support.trainer(team_envs.Echo)).any()


def test_a_plain_mean_is_that_of_the_minibatch_however_it_is_padded_and_split(monkeypatch):
    class Squares(runner.PPO):
        def loss(self, minibatch):
            sizes.append(len(minibatch.rows))
            return (minibatch.outputs - 1).square().mean() + 1e-3 * super().loss(minibatch)

    def means():
        own = ["mapping=shared", "model=gru", "model.chunk=5", "policy.optimizer=adam"]
        trainer = using(Squares, Cue, *own)
        trainer.step()
        return support.learner(trainer).backend.optimisers["actor"].mean

    sizes = []
    whole, calls = means(), len(sizes)
    assert sum(sizes) == 128  # each decision once, and no padding
    monkeypatch.setattr("runner.algorithms.ppo.microbatches.MOST_ACTIVATIONS", 1000)
    assert_allclose(means(), whole, atol=1e-6)
    assert len(sizes) > 3 * calls


def test_an_auxiliary_loss_has_its_own_setting_and_tag():
    support.plan(
        team_envs.Echo, SMALL_LOGITS, "objective=kl/red_0", "checkpoint.best=logit_size/red_0"
    )

    def size(penalty):
        own = [SMALL_LOGITS, f"policy.penalty={penalty}", "train.total_steps=10000"]
        trainer = support.trainer(team_envs.Echo, *own, "mapping=shared", "policy.lr=0.03")
        return [trainer.step() for _ in range(8)][-1]["logit_size/shared"]

    assert size(0) > 10 * size(10)


def test_a_whole_algorithm_finds_the_optimum_and_goes_on_exactly(tmp_path):
    own = [REINFORCE, "policy.gamma=0", "policy.lr=0.03", "model.hidden=[16]", "eval.greedy=true"]
    first = support.trainer(team_envs.Echo, *own)
    assert first.plan.policies[0].parameters == (3 + 1) * 16 + (16 + 1) * 3  # and no critic
    for _ in range(30):
        first.step()
    checkpoints.save(tmp_path / "a.pt", Checkpoint(first.state(), {}, {}))
    state = checkpoints.load(CheckpointFile(tmp_path / "a.pt")).trainer
    second = support.trainer(team_envs.Echo, *own, state=state)
    assert first.step()["loss/red_1"] == second.step()["loss/red_1"]
    assert_equal(*(each.state().actors["red_1"].weights for each in (first, second)))
    assert first.evaluate().tags()["eval/episode/return"] == 4


def test_one_algorithm_owns_unlike_policies_and_another_may_train_the_rest():
    (both,) = using(Reinforce, team_envs.Unequal).updater.algorithms
    assert len({policy.sizes for policy in both.policies.values()}) == 2
    mixed = support.trainer(team_envs.Echo, "policies.red_1._target_=extensions.Reinforce")
    assert [type(each) for each in mixed.updater.algorithms] == [runner.PPO, Reinforce]
    assert {"kl/red_0", "loss/red_1"} <= set(mixed.step())


def test_a_secret_of_one_policys_learner_stays_a_reference(monkeypatch):
    monkeypatch.setenv("TOKEN", "a-long-secret")
    section = {"policies": {"agent.0": {"_target_": "a.B", "token": "${oc.env:TOKEN}"}}}
    assert resolved(OmegaConf.create(section)) == section


@pytest.mark.parametrize("env", ["env=job_list", "env=plant"])
def test_a_critic_of_ones_own_gets_features_and_advantages(env):
    trainer = support.trainer(None, env, "mapping=shared", REINFORCE)
    trainer.step()
    (policy,), (batch,) = trainer.policy_set.stacks, trainer.last_batches.values()
    assert policy.features(batch, np.arange(len(batch))).shape == (len(batch), policy.width)
    goes_on = batch.next >= 0
    errors = batch.advantages(torch.full((len(batch),), 2.0), gamma=0.5, lam=0)
    assert_allclose(errors[goes_on], batch.reward[goes_on] + 0.5 * 2 - 2)


def test_draws_from_the_global_generator_repeat_after_a_resume():
    class Noisy(runner.PPO):
        def loss(self, minibatch):
            return super().loss(minibatch) + (torch.randn(()) * minibatch.entropy).mean()

    first = using(Noisy)
    first.step()
    second = support.trainer(team_envs.Echo, learner=Noisy, state=first.state())
    assert_equal(moved(first), moved(second))


def test_a_run_keeps_its_learners_defaults_and_plays_without_its_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOKEN", "a-long-secret")
    file, target = tmp_path / "my_file.py", "policy._target_=my_file.py:Mine"
    file.write_text(
        "import os, pydantic, runner\n"
        "class Mine(runner.PPO):\n"
        "    class Settings(runner.PPO.Settings):\n"
        "        weight: float = 0.25\n"
        "        token: str = ''\n"
        "        spare: pydantic.SecretStr = pydantic.SecretStr('in-the-file')\n"
        "        other: str = os.environ['TOKEN']\n"
        "    def loss(self, minibatch):\n"
        "        assert self.settings.token == 'a-long-secret'\n"
        "        assert self.settings.spare.get_secret_value() == 'in-the-file'\n"
        "        return super().loss(minibatch) * self.settings.weight\n"
    )
    own = [Cue, target, "policy.token=${oc.env:TOKEN}", "policy.anneal=false"]
    whole = support.train(tmp_path / "whole", *own, "train.total_steps=256")
    part = support.train(tmp_path / "part", *own)
    config = (part.dir / "config.yaml").read_text()
    assert "weight: 0.25" in config and "a-long-secret" not in config
    assert runner.resume(part).metrics == part.metrics
    with pytest.raises(runner.Fault, match=r"cannot follow a change of policy\._target_"):
        runner.resume(part, ["train.total_steps=256", REINFORCE])
    runner.resume(part, ["train.total_steps=256"])
    assert weights(part.dir) == weights(whole.dir)
    assert untimed(part.dir)[-1] == untimed(whole.dir)[-1]
    file.unlink()
    assert runner.load(part).values({"left": np.zeros(1, np.float32)})["left"] != 0
    assert (
        runner.evaluate(part).metrics["eval/episode/return"] == whole.metrics["eval/episode/return"]
    )


class Idle(runner.Algorithm):
    def update(self, batches, progress):
        return {}


class Fails(runner.PPO):
    def loss(self, minibatch):
        return minibatch.rewards


class ByRow(runner.PPO):
    def loss(self, minibatch):
        return minibatch.entropy


class Hides(Reinforce):
    def setup(self):
        self.critics = {}


class Unrelated(runner.PPO):
    Settings = Reinforce.Settings


class Headed(runner.PPO):
    def loss(self, minibatch):
        return super().loss(minibatch) + torch.nn.Linear(3, 1)(minibatch.outputs).mean()


class KeepsModule(Reinforce):
    def state(self):
        return dict(self.optimisers)


@pytest.mark.parametrize(
    ("cls", "overrides", "words"),
    [
        (Cue, [], "must be a subclass of runner.Algorithm"),
        (Idle, [], "lacks the method load_state, state"),
        (Reinforce, ["policy.clip=0.1"], r"no setting policy\.clip"),
        (Reinforce, ["policy.lr=fast"], r"policy\.lr must be a number"),
        (Fails, [], r"(?s)no attribute 'rewards'.*test_extending.py:\d+  loss"),
        (Hides, [], r"hides Algorithm\.critics"),
        (Unrelated, [], r"subclass of runner\.PPO\.Settings"),
        (Headed, [], "PPO would not train them"),
        (ByRow, [], "must be one number"),
        (KeepsModule, [], "KeepsModule.state holds an object of type Adam"),
    ],
)
def test_a_mistake_is_named(cls, overrides, words):
    with pytest.raises(runner.Fault, match=words):
        trainer = using(cls, team_envs.Echo, *overrides)
        trainer.step(), trainer.state()
