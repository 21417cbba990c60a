"""Lists, a warm start and constraints together, through the rest of the product."""

import csv
import runpy
import shutil

import gymnasium
import numpy as np
import pytest
import support
from gymnasium.spaces import Box, Dict, Discrete
from operations_envs import YARD, Crowd, Orders, Yard
from run_envs import untimed, weights

import runner
from runner.envs.job_queue import JobQueue
from runner.store.folder import RunFolder
from runner.wrappers import pad_and_mask


@pytest.mark.parametrize(
    "overrides",
    [
        pytest.param(["policy=mappo", "model=gru", "mapping=shared"], marks=pytest.mark.slow),
        ["policy=mappo", "+env.with_state=true", "model.attention=true"],
        pytest.param(["resources.workers=2"], marks=pytest.mark.slow),
    ],
)
def test_a_resume_in_each_phase_is_exact(tmp_path, capsys, overrides):
    steps = ["train.total_steps=384", "checkpoint.every=64", "checkpoint.keep=9"]
    whole = support.train(tmp_path / "whole", Yard, *YARD, *overrides, *steps).dir
    parts = shutil.copytree(whole, tmp_path / "parts")
    for kept in (4, 1):  # while the pull fades, and while it copies
        for file in RunFolder(parts).checkpoints():
            if file.name > RunFolder(parts).checkpoint_at(64 * kept).name:
                file.unlink()
        runner.resume(parts)
        assert weights(parts) == weights(whole)
    said = capsys.readouterr().out
    assert "at step 256" in said
    assert "at step 64" in said
    assert "inexact" not in said
    assert untimed(parts) == untimed(whole)
    assert untimed(whole)[-1]["constraint/wear/weight"] > 0


def test_evaluation_may_have_longer_lists_and_more_actions(tmp_path, capsys):
    waiting = ["adapter.pick=orders", "+env.after=1", "adapter.fixed_after=1", "+env.least=0"]
    run = support.train(tmp_path, Orders, *waiting, "+eval.env.most=30")
    result = runner.evaluate(run.dir, ["eval.env.most=50", "eval.episodes=20"])
    assert result.metrics["eval/episode/length"] == 3  # the env asserts that each action is legal
    assert "warning" not in capsys.readouterr().out


def test_load_needs_a_mask_to_place_the_last_action_after_a_longer_list(tmp_path):
    run = support.train(
        tmp_path, Orders, "adapter.pick=orders", "+env.after=1", "adapter.fixed_after=1"
    )
    seen = {"agent": {"van": [0.5], "orders": [{"weight": 0.1, "held": 0}] * 9}}
    with pytest.raises(runner.Fault, match="long-list"):
        runner.load(run.dir).act(seen)
    only_last = {"agent": {"action_mask": [0] * 20 + [1]}}
    assert runner.load(run.dir).act(seen, only_last) == {"agent": 20}
    seen["agent"]["orders"], fewer = [], {"agent": {"action_mask": [0, 0, 1]}}
    assert runner.load(run.dir).act(seen, fewer) == {"agent": 2}


def test_a_script_that_counts_the_items_otherwise_is_told_the_legal_actions(tmp_path):
    script = "policy.script=operations_envs.nearest_order", "+policy.script_args.before=1"
    with pytest.raises(runner.Fault, match=r"(?s)one of 0\b.*fixed_before"):
        support.train(
            tmp_path, Orders, "adapter.pick=orders", "+env.most=1", "+env.actions=3", *script
        )


def padded_queue():
    return pad_and_mask(JobQueue(), "jobs", 15)


def test_padded_rows_learn_just_what_the_list_does(tmp_path):
    padded, as_list = (
        support.train(tmp_path / env.__name__, env, "adapter.pick=jobs").dir
        for env in (padded_queue, JobQueue)
    )
    assert weights(padded) == weights(as_list)


class Slots(gymnasium.Env):
    """Of 4 slots, 3 hold a job, and the last of those is all zeros. It is cut after one step."""

    action_space = Discrete(4)

    def __init__(self, mask_in):
        self.seen, self.info = {"jobs": np.float32([[1], [1], [0], [0]])}, {}
        holder = {"observation": self.seen, "info": self.info, "nothing": {}}[mask_in]
        holder["action_mask"] = [1, 1, 1, 0]
        self.observation_space = Dict(jobs=Box(0, 1, (4, 1)))

    def reset(self, seed=None, options=None):
        return self.seen, self.info

    def step(self, action):
        return self.seen, 0.0, False, True, self.info


@pytest.mark.parametrize(
    ("mask_in", "lengths"), [("observation", [3, 3]), ("nothing", [4, 4]), ("info", [3, 3])]
)
def test_a_row_of_zeros_is_an_item_where_the_mask_allows_it(mask_in, lengths):
    overrides = "adapter.pick=jobs", f"+env.mask_in={mask_in}", "resources.envs_per_worker=1"
    (rows,) = support.play(support.trainer(Slots, *overrides), 1).batches.values()
    assert [len(items) for items in rows.lists[:2, 0]] == lengths  # the first, and the final one


@pytest.mark.parametrize(("env", "name"), [(padded_queue, "jobs"), (JobQueue, "jobs"), (Crowd, "")])
def test_the_plan_suggests_picking_where_the_actions_suffice(env, name):
    notes = [f.help for f in support.findings(env) if f.code == "could-pick"]
    assert [f"adapter.pick={name}:" in help for help in notes] == [True] * bool(name)


class NoChoice(Crowd):
    action_space = gymnasium.spaces.Box(0, 1)

    def step(self, action):
        return super().step(action[0] > 0.5)


def crowds():
    return gymnasium.vector.SyncVectorEnv([Crowd] * 2)


@pytest.mark.parametrize(
    ("env", "overrides", "words"),
    [
        (Orders, ["adapter.pick=ordres"], "did you mean orders"),
        (NoChoice, ["adapter.pick=observation"], "[Dd]iscrete"),
        (Orders, [], "add adapter.pick=orders, which masks"),
        (Orders, ["adapter.pick=orders", "+env.least=0"], "fixed_after=1"),
        (Orders, ["adapter.fixed_after=1"], "no effect without adapter.pick"),
        (
            Orders,
            ["adapter.pick=orders", "model.distribution={_target_:export_envs.Softmax}"],
            "vary",
        ),
        (Crowd, ["+constraints.late=0.8"], "constraints.late.at_most"),
        (Crowd, ["+constraints.env/late.at_most=1"], "a slash"),
        (crowds, [], "a batched env cannot have lists"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(env, overrides, words):
    with pytest.raises(runner.Fault, match=words):
        support.plan(env, *overrides)


class Pictured(Crowd):
    observation_space = Dict(people=Crowd.observation_space, map=Box(0, 255, (8, 8), np.uint8))

    def reset(self, seed=None, options=None):
        people, info = super().reset(seed=seed)
        self.seen = {"people": people, "map": self.np_random.integers(256, size=(8, 8), dtype="u1")}
        return self.seen, info

    def step(self, action):
        return self.seen, *super().step(action)[1:]


@pytest.mark.slow
def test_explain_shows_which_items_are_picked(tmp_path):
    scripted = [
        "policy.script=operations_envs.lightest_box",
        "mapping=shared",
        "train.total_steps=0",
    ]
    run = support.train(tmp_path, Yard, *YARD[:2], *scripted)
    page = runner.explain(run.dir, ["eval.episodes=60"])
    text = page.read_text(encoding="utf-8")
    assert "explains: boxes[i][0]" in text
    assert "explains: length of boxes 100%" in text  # of the fixed action
    (table,) = page.parent.glob("*picked*0*.csv")
    with table.open(encoding="utf-8-sig") as file:
        shares = [float(row["value"]) for row in csv.DictReader(file)]
    assert shares[0] > 0.8 > 0.2 > shares[-1]


ORDERS = ["adapter.pick=orders", "adapter.fixed_before=1", "adapter.fixed_after=1"]
BOTH_ENDS = {"before": 1, "after": 1, "least": 0, "masked": True}
EXPORTED = {
    "orders": (Orders, BOTH_ENDS, [*ORDERS, "model=gru", "model.attention=true"]),
    "padded": (padded_queue, {}, ["adapter.pick=jobs"]),
    "pictured": (Pictured, {}, ["model=cnn", "model.channels=[2]"]),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", EXPORTED)
def test_both_exports_act_as_load_does_on_lists_of_any_length(tmp_path, case):
    pytest.importorskip("onnxruntime")
    make, arguments, overrides = EXPORTED[case]
    given = [f"+env.{name}={value}" for name, value in arguments.items()]
    own = ["model.hidden=[8]", "policy.lr=0.02", "eval.greedy=true"]
    run = support.train(tmp_path, make, *given, *overrides, *own)
    example = runpy.run_path(runner.export(run.dir)["agent"] / "example.py", run_name="example")
    exports, loaded = [example["Policy"](onnx=onnx) for onnx in (False, True)], runner.load(run.dir)
    env, actions = make(**arguments, **{"most": 20} if arguments else {}), set()
    for seed in range(30):
        seen, info = env.reset(seed=seed)
        (action,) = loaded.act({"agent": seen}, {"agent": info}).values()
        assert [each.act(seen, info.get("action_mask"))["action"] for each in exports] == [
            action
        ] * 2
        actions.add(action)
    assert len(actions) > 1 or case == "pictured"
    space = exports[0].about["agents"][0]["observation_space"]
    assert "action" in exports[0].act(example["made_up"](space), mask=True)
