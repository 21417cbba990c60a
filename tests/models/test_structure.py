"""Graphs, messages, dependent actions, moving bounds and users' encoders, from env to export."""

import functools
import runpy

import numpy as np
import pytest
import structure_envs as envs
import support
import torch
from gymnasium.spaces import Box, Dict, Discrete, Graph, GraphInstance, MultiDiscrete, Sequence
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from run_envs import weights

import runner
from runner.core.batch import Inputs
from runner.core.facts import Role
from runner.core.findings import Fault
from runner.core.lists import column_of
from runner.core.space import Pick
from runner.environments.spaces.codecs import Codecs
from runner.environments.spaces.declared import read_space
from runner.environments.spaces.masks import policy_masks, take_mask
from runner.models.action_values import best_actions, value_of, value_table
from runner.models.stack import Tensors
from runner.models.starting import start_policies
from runner.resolver.communication import teams_of
from runner.resolver.display import describe
from runner.rollout.recording import _as_json

SMALL = ["model.hidden=[16]", "resources.backend=torch", "model.rounds=1"]
STAR, MATRIX = ["adapter.pick=net"], ["+env.matrix=true", "adapter.graph=[net,weights]"]
LATHE = ["adapter.pick=jobs", "adapter.fixed_before=1"]
TALK = ["model.communication=true", "check.steps=150"]
RIVALS = ["+env.teams=ab", "+env.rivals=true"]


def trained(env, steps, *overrides):
    rate = [] if any("dqn" in each for each in overrides) else ["policy.lr=0.02", "policy.epochs=4"]
    trainer = support.trainer(env, *SMALL, *rate, *overrides, f"train.total_steps={steps}")
    while trainer.progress.steps < steps:
        trainer.step()
    return trainer


def evaluated(env, steps, *overrides):
    return trained(env, steps, "eval.greedy=true", "eval.episodes=60", *overrides).evaluate().tags()


@functools.cache
def scrambled(env, *overrides):
    """A stack with weights that are far from 0, and its codecs."""
    policy_set, _ = start_policies(support.plan(env, *SMALL, *overrides))
    stack = policy_set.stacks[0]
    stack.weights.flat.normal_(0, 0.4, generator=torch.Generator().manual_seed(0))
    return stack, policy_set.codecs


@torch.no_grad()
def distribution_of(stack, inputs):
    grid = np.tile(np.arange(len(inputs.flat)), (len(stack.members), 1))
    columns = [None if column is None else column[grid] for column in stack.columns(inputs)]
    return stack.distribution(Tensors.of(columns), torch.zeros(0))[0]


def inputs_of(codecs, observations, masks=()):
    reader, writer, fail = (
        codecs.observation[0],
        codecs.action[0],
        lambda f, *_: pytest.fail(str(f)),
    )
    encoded = reader.pack([reader.take_one(x, fail) for x in observations], len(observations), fail)
    taken = [take_mask(writer, each, fail) for each in masks]
    mask = policy_masks(writer, encoded.lists, list(range(len(taken))), taken, fail)
    return Inputs(*encoded, mask, encoded.flat[:, :0], np.zeros(len(mask), int))


def random_graph(rng):
    nodes, edges = rng.integers(1, 6), rng.integers(7)
    parts = (
        rng.integers(2, size=nodes),
        rng.random((edges, 1)),
        rng.integers(nodes, size=(edges, 2)),
    )
    return GraphInstance(*parts) if edges else GraphInstance(parts[0], None, None)


@given(st.integers(0, 10**6))
def test_a_graph_scores_alike_however_it_is_numbered_and_whatever_else_is_in_the_batch(seed):
    (stack, codecs), rng = (
        scrambled(envs.Star, *STAR, "model.rounds=2"),
        np.random.default_rng(seed),
    )
    graph, *others = (random_graph(rng) for _ in range(3))
    order = rng.permutation(len(graph.nodes))
    other = graph._replace(nodes=graph.nodes[order])
    if graph.edges is not None:
        mixed = rng.permutation(len(graph.edges))
        other = GraphInstance(
            other.nodes, graph.edges[mixed], order.argsort()[graph.edge_links[mixed]]
        )
    alone, among = (
        distribution_of(stack, inputs_of(codecs, [{"net": each} for each in graphs])).logits[0]
        for graphs in ([graph], [others[0], other, others[1]])
    )
    assert_allclose(among[1, : len(order)], alone[0, order], rtol=1e-3, atol=1e-3)


@given(st.integers(0, 10**6))
def test_messages_count_alike_in_any_order_and_only_for_their_listener(seed):
    stack, codecs = scrambled(envs.Guess, *TALK, "mapping=shared")
    rng = np.random.default_rng(seed)
    heard, other = rng.random((rng.integers(1, 5), 4)), rng.random((rng.integers(3), 4))

    def logits(*lists):
        inputs = inputs_of(codecs, [1] * len(lists))
        inputs.lists = column_of(lists)[:, None]
        return distribution_of(stack, inputs).logits[0, -1]

    assert_allclose(logits(other, rng.permutation(heard)), logits(heard), rtol=1e-4, atol=1e-4)
    assert not torch.equal(logits(heard), logits(heard + 1))


@pytest.mark.parametrize("form", [[], pytest.param(MATRIX, marks=pytest.mark.slow)])
def test_a_node_is_picked_by_its_edges(form):
    assert evaluated(envs.Star, 512, *STAR, *form)["eval/episode/return"] == 1


@pytest.mark.parametrize(
    ("overrides", "code", "words"),
    [
        (["+env.fault=link"], "bad-graph", "leads to no node"),
        (["+env.fault=edges"], "bad-graph", "differ in number"),
        ([MATRIX[0], "adapter.graph=[weights,net]"], "bad-value", "square matrix"),
        ([MATRIX[0], "adapter.graph=[net,wieghts]"], "bad-value", "did you mean"),
        (["adapter.graph=[a,b]"], "bad-value", "no entry a"),
    ],
)
def test_a_bad_graph_is_refused(overrides, code, words):
    errors = [f for f in support.findings(envs.Star, *STAR, *overrides) if f.level == "error"]
    assert errors[0].code == code and words in str(errors[0])


def test_a_graph_with_too_many_edges_is_refused():
    space, found = read_space(Graph(Discrete(2), None), "observation_space"), []
    reader = Codecs([Role(space, read_space(Discrete(2), "action_space"))], False, "m").observation[
        0
    ]
    reader.take_one(GraphInstance([0], None, np.zeros((100_001, 2), int)), found.append)
    assert [f.expected for f in found] == [
        "at most 100,000, which is the limit for any list of edges"
    ]


@pytest.mark.parametrize("env", [envs.HiddenStar, envs.Shift])
def test_a_central_critic_reads_the_links_of_a_state_and_pools_the_agents_alive(env):
    trainer = trained(env, 640, "policy=mappo", "mapping=shared")
    assert trainer.progress.metrics["explained_variance/shared"] > 0.8


@pytest.mark.parametrize(
    ("overrides", "teams"),
    [
        (["mapping=shared"], [["a_0", "a_1"]]),
        ([], [["a_0", "a_1"]]),
        (["+env.teams=ab", "mapping=by_prefix"], [["a_0", "a_1"], ["b_0", "b_1"]]),
        ([*RIVALS, "mapping=shared"], [["a_0", "a_1"], ["b_0", "b_1"]]),
        ([*RIVALS, "+env.size=1", "mapping=shared"], []),
    ],
)
def test_only_teammates_hear_each_other(overrides, teams):
    trainer = support.trainer(envs.Guess, *SMALL, *TALK, *overrides)
    plan, agents = trainer.plan, list(trainer.plan.env.agents)
    assert teams_of(plan) == teams
    assert ("cannot be deployed apart" in describe(plan)) == bool(teams)
    assert ("nobody-to-hear" in [f.code for f in plan.findings]) != bool(teams)
    for batch in support.play(trainer, 2).batches.values():
        for agent, (heard,) in zip(batch.agent, batch.lists, strict=True):
            team = next((each for each in teams if agents[agent] in each), [])
            assert {agents[int(n)] for n in heard[:, -1]} == set(team) - {agents[agent]}


def test_bidders_with_one_policy_do_not_hear_each_other():
    assert teams_of(support.plan(None, "env.bidders=8", "mapping=shared", *TALK)) == []


def test_messages_are_refused_while_teams_are_unknown():
    assert "unknown-teams" in [
        f.code for f in support.findings(envs.Guess, *TALK, "+env.pays=false")
    ]
    assert teams_of(support.plan(envs.Guess, *TALK, "+env.pays=false", "policy.team_reward=true"))


@pytest.mark.parametrize(
    "learner", ["policy=ppo", pytest.param("policy=dqn", marks=pytest.mark.slow)]
)
def test_an_agent_learns_from_those_that_the_env_lets_it_hear(learner):
    tags = evaluated(envs.Guess, 512, learner, *TALK, "+env.deaf=true", "adapter.hears=near")
    assert tags["eval/return/a_1"] == 1 and tags["eval/return/a_0"] < 0.7


@pytest.mark.parametrize(
    ("mask", "rows"),
    [
        ([1, 0, 1, 0, 1], ["101", "001", "101"]),
        (np.array([[1, 0], [0, 0], [1, 1]]), ["110", "000", "111"]),
        (([0, 1, 1], [[1, 1], [0, 1], [0, 0]]), ["011", "101", "000"]),
        ((None, [0, 1]), ["101"] * 3),
    ],
)
def test_each_form_of_mask_gives_each_item_its_other_choices(mask, rows):
    spaces = Dict(jobs=Sequence(Box(0, 1, (1,)))), MultiDiscrete([3, 2])
    codecs = Codecs(
        [Role(*(read_space(x, "space") for x in spaces))], False, "m", Pick("jobs", 0, 0)
    )
    flags = inputs_of(codecs, [{"jobs": np.zeros((3, 1))}], [mask]).mask
    assert "".join(map(str, flags[0].astype(int))) == "".join(rows)


def test_a_dependent_action_is_one_distribution_whose_best_value_is_its_mode():
    (stack, codecs), env = scrambled(envs.Lathe, *LATHE, "+env.speed=false"), envs.Lathe()
    observation, info = env.reset(seed=1)
    legal = torch.from_numpy(np.argwhere(env.tools))
    inputs = inputs_of(codecs, [observation] * len(legal), [info["action_mask"]] * len(legal))
    distribution = distribution_of(stack, inputs)
    log_p = distribution.log_prob(legal[None].float())[0]
    assert_allclose(log_p.exp().sum(), 1, rtol=1e-5)
    assert_allclose(distribution.entropy()[0, 0], -(log_p.exp() * log_p).sum(), atol=1e-5)
    table = value_table(distribution)
    assert_array_equal(best_actions(table)[0], legal[value_of(table, legal).argmax()])
    assert_array_equal(best_actions(table), distribution.mode()[0])


@pytest.mark.slow
@pytest.mark.parametrize("own", [["policy=ppo"], ["policy=dqn", "+env.speed=false"]])
def test_a_tool_and_a_speed_are_chosen_for_the_job_that_was_picked(own):
    assert evaluated(envs.Lathe, 1536, *LATHE, *own)["eval/episode/return"] > 0.85


@pytest.mark.parametrize("whole", [False, True])
def test_random_play_and_a_script_keep_to_bounds_that_move(whole):
    own = [f"+env.whole={whole}", "eval.episodes=100"]
    for script, least, most in ("random", 1.8, 2.2), ("structure_envs.full", 4, 4):
        trainer = support.trainer(envs.Tank, *own, f"policy.script={script}")
        assert least <= trainer.evaluate().tags()["eval/episode/return"] <= most
    assert trainer.plan.env.repairs == {"moving_bounds": True}


def test_bounds_that_move_only_after_the_check_stop_the_run():
    trainer = support.trainer(envs.Tank, *SMALL, "+env.after=50")
    with pytest.raises(Fault, match=r"adapter\.moving_bounds=true"):
        support.play(trainer, 60)


@pytest.mark.parametrize("encoder", ["Heaviest", "Geometric"])
def test_a_users_encoder_gets_the_graph(encoder):
    if encoder == "Geometric":
        pytest.importorskip("torch_geometric")
    own = f"+model.encoder._target_=structure_envs.{encoder}"
    assert evaluated(envs.Star, 640, *STAR, own)["eval/episode/return"] == 1


def test_an_encoder_that_mixes_rows_is_refused():
    own = "+model.encoder._target_=structure_envs.Heaviest", "+model.encoder.leaks=true"
    assert "other outputs alone" in support.findings(envs.Star, *STAR, *own)[-1].message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "own"),
    [
        (envs.Star, [*STAR, *MATRIX]),
        (envs.Lathe, LATHE),
        (envs.Tank, []),
        (envs.Guess, [*TALK, "+env.size=3", "mapping=shared", "model.agent_id=true"]),
    ],
)
def test_a_loaded_policy_and_its_export_act_alike(tmp_path, env, own):
    run = support.train(tmp_path, env, *SMALL, *own, "eval.greedy=true", "policy.lr=0.03")
    (folder,) = runner.export(run.dir).values()
    policies, exported = runner.load(run.dir), runpy.run_path(str(folder / "example.py"))["Policy"]
    game = env(**support.settings(env, *own).env.kwargs)
    agents = getattr(game, "possible_agents", ["agent"])
    players = {agent: exported(agent, onnx=n == 0) for n, agent in enumerate(agents)}
    for seed in range(8):
        seen, infos = game.reset(seed=seed)
        if len(agents) == 1:
            seen, infos = {"agent": seen}, {"agent": infos}
        space, more = game.action_space, {}
        for agent, action in policies.act(seen, infos, action_spaces={"agent": space}).items():
            if env is envs.Tank:
                more = {"bounds": (space.low, space.high)}
            if env is envs.Guess:
                more = {"heard": [players[a].message(seen[a]) for a in agents if a != agent]}
            theirs = players[agent].act(seen[agent], infos[agent].get("action_mask"), **more)
            assert_allclose(np.hstack([*theirs.values()]), np.hstack([action]).ravel(), atol=1e-3)


def test_a_resume_with_messages_and_a_pooled_critic_is_exact(tmp_path):
    own = [*SMALL, *TALK, "policy=mappo", "mapping=shared", "policy.anneal=false"]
    whole = support.train(tmp_path / "whole", envs.Shift, *own)
    half = support.train(tmp_path / "half", envs.Shift, *own, "train.total_steps=64")
    resumed = runner.resume(half.dir, ["train.total_steps=128"])
    assert weights(resumed.dir) == weights(whole.dir)
    seen = {"w1": [0.1], "w2": [0.9]}
    assert runner.load(whole.dir).values(seen).keys() == seen.keys()


@pytest.mark.slow
def test_explain_names_the_feature_that_drives_the_pick(tmp_path):
    own = [*SMALL, *STAR, "train.total_steps=512", "policy.lr=0.02", "policy.epochs=4"]
    run = support.train(tmp_path, envs.Star, *own)
    page = runner.explain(run.dir, ["eval.episodes=100"]).read_text(encoding="utf-8")
    assert "<li>net.nodes[i]: 0%." in page
    assert page.index("<li>net.edges[i]") < page.index("<li>net.nodes[i]")


def test_evaluation_keeps_the_rivals_of_training():
    plan = support.plan(envs.Guess, *TALK, *RIVALS, "mapping=shared", "+eval.env.rivals=false")
    assert teams_of(plan.evaluated) == teams_of(plan) == [["a_0", "a_1"], ["b_0", "b_1"]]


def test_a_graph_with_no_edges_is_traced():
    assert _as_json(GraphInstance(np.zeros(1), None, None)) == [[0], None, None]
