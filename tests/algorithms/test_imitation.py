"""The warm start: what is taught, what moves in each phase, and what comes of it."""

import numpy as np
import pytest
import support
from gymnasium.spaces import Box
from hypothesis import given
from operations_envs import Ledge, Orders, lean_back, nearest_order
from space_strategies import nested_spaces

import runner
from runner.algorithms.imitation.phases import Phases
from runner.algorithms.imitation.teacher import Teacher
from runner.core.batch import OPEN
from runner.environments.spaces.actions import ActionCodec
from runner.environments.spaces.declared import read_space

LEAN = "policy.imitate=operations_envs.lean_back"


@given(nested_spaces)
def test_unscale_gives_the_row_that_makes_an_action(space):
    codec = ActionCodec(read_space(space, "action_space"))
    rows = codec.layout.random(np.ones((6, codec.layout.flags), bool), np.random.default_rng(0))
    values = codec.scale(rows)
    assert codec.scale(codec.unscale(values)) == pytest.approx(values, rel=1e-5, abs=1e-3)


def test_an_action_on_a_lone_bound_can_be_taught():
    codec = ActionCodec(read_space(Box(2, np.inf, (1,)), "action_space"))
    assert codec.scale(codec.unscale(np.array([[2.0]]))) == pytest.approx(2.01)


@pytest.mark.parametrize("chance", [0.0, 1.0])
def test_the_script_is_asked_in_every_state_and_plays_by_its_chance(chance):
    trainer = support.trainer(Ledge, LEAN, "+policy.script_args.gain=1")
    (rows,) = support.play(trainer, 15, actors=(Teacher((0,), chance),)).batches.values()
    decided = rows.next != OPEN
    taught = trainer.policy_set.codecs.action[0].scale(rows.columns["taught"][decided], True)
    assert taught == pytest.approx(lean_back(rows.flat[decided], 1), abs=1e-5)
    # With that gain only the gusts are left; the new policy drifts about at random.
    assert (-rows.reward[decided].mean() < 0.4) == (chance == 1)


def test_the_actor_copies_then_waits_for_the_critic_then_learns():
    trainer = support.trainer(Ledge, LEAN, "policy.imitate_steps=256", "train.total_steps=2000")
    (stack,), algorithm = trainer.policy_set.stacks, support.learner(trainer)
    seen = []
    for _ in range(9):
        actor, critic = stack.weights.flat.clone(), algorithm.critic.weights.flat.clone()
        teachers, tags = trainer.updater.actors(trainer.progress), trainer.step()
        chance = teachers[0].chance if teachers else None
        assert not critic.equal(algorithm.critic.weights.flat)
        moved, rate = not actor.equal(stack.weights.flat), tags["lr/agent"]
        seen.append((chance, "imitation_loss/agent" in tags, moved, rate > 0))
    assert seen == [
        *[(chance, True, True, False) for chance in (1, 0.5, 0, 0)],
        *[(None, False, False, False)] * 3,
        *[(None, False, True, True)] * 2,
    ]


def test_what_the_script_earns_does_not_pass_for_the_policy():
    """Episodes take 20 steps, and a batch 16 of each copy. The script plays in the first two."""
    phases = "policy.imitate_steps=256", "resources.envs_per_worker=4", "train.total_steps=2000"
    trainer = support.trainer(Ledge, LEAN, *phases)
    assert ["episode/return" in trainer.step() for _ in range(4)] == [False, False, False, True]
    assert trainer.progress.episodes == 12


def test_the_pull_is_towards_the_copy_and_fades():
    trainer = support.trainer(Ledge, LEAN, "policy.imitate_steps=128", "train.total_steps=2000")
    (stack,), algorithm = trainer.policy_set.stacks, support.learner(trainer)
    trainer.step(), trainer.step()
    copy = stack.weights.flat.clone()
    for _ in range(4):
        trainer.step()
    assert algorithm.pulls["copy"].reference.weights.flat.equal(copy)
    assert not stack.weights.flat.equal(copy)
    assert [Phases(100).pull(steps) for steps in (99, 150, 325, 500)] == [0, 1, 0.5, 0]


def test_a_larger_budget_does_not_begin_the_copying_again(tmp_path):
    run = support.train(tmp_path, Ledge, LEAN, "train.total_steps=320")
    longer = runner.resume(run.dir, ["train.total_steps=64000", "train.stop.iterations=7"])
    assert ["imitation_loss/agent" in line for line in longer.history] == [True] * 4 + [False] * 3


@pytest.mark.slow
def test_the_copy_keeps_some_randomness_among_the_legal_choices(tmp_path):
    script = ["policy.imitate=operations_envs.nearest_order", "+env.masked=true", "+env.most=3"]
    copying = ["policy.imitate_steps=2048", "train.total_steps=2048", "train.batch_size=256"]
    sizes = ["policy.epochs=4", "model.hidden=[16]", "eval.episodes=100", "eval.greedy=true"]
    run = support.train(tmp_path, Orders, "adapter.pick=orders", *script, *copying, *sizes)
    assert run.metrics["eval/env/right"] > 0.9
    assert run.metrics["baseline/script/agent"] == 3
    loaded, env, wrong = runner.load(run.dir), Orders(most=2, least=2, actions=3), []
    for seed in range(50):
        seen, _ = env.reset(seed=seed)
        chances = loaded.probabilities({"agent": seen}, {"agent": {"action_mask": [1, 1, 0]}})
        wrong.append(chances["agent"][1 - nearest_order(seen, env.action_space)])
        assert chances["agent"][2] == 0
    assert 0.005 < np.median(wrong) < 0.1  # half of the 5% that are random


@pytest.mark.parametrize("backend", ["compiled", "torch"])
@pytest.mark.slow
def test_it_starts_level_with_the_script_and_ends_above_it(tmp_path, capsys, backend):
    """In theory the script earns about -7.4, and the best policy -4.8."""
    budget = ["train.total_steps=10240", "train.batch_size=256", "resources.envs_per_worker=16"]
    evaluation = ["eval.every=1024", "eval.episodes=48", "eval.greedy=true"]
    choices = [f"resources.backend={backend}", "policy.epochs=4", "model.hidden=[16]"]
    run = support.train(tmp_path, Ledge, LEAN, *budget, *evaluation, *choices)
    returns = [line["eval/episode/return"] for line in run.history if "eval/episode/return" in line]
    script = run.metrics["baseline/script/agent"]
    assert script - 1.5 < min(returns) < script + 1
    assert returns[-1] > max(script + 1, -5.6)
    assert "beats the script" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["policy.imitate=operations_envs.lean_bac"], "lean_back"),
        ([LEAN, "+policy.script_args.gian=1"], "gain"),
        ([LEAN, "policy.load=outputs/earlier"], "would lose the weights"),
        (["policy.imitate=random"], "at random already"),
    ],
)
def test_a_wrong_script_is_refused_before_training(overrides, words):
    with pytest.raises(runner.Fault, match=words):
        support.plan(Ledge, *overrides)


def test_a_learner_that_cannot_take_over_is_refused():
    with pytest.raises(runner.Fault, match="not to Reinforce"):
        support.plan(Ledge, LEAN, "policy._target_=extensions.Reinforce")
