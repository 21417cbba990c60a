"""A whole run with a secret, a folder of data and its own folder among its env's arguments."""

import csv

import gymnasium
from gymnasium.spaces import Discrete
from support import cli, train

import runner

KEY = "made-up-7f3a91"
GIVEN = [
    "+env.url='https://u:${oc.env:KEY}@host'",
    "+env.data=${oc.env:DATA}",
    "+env.out=${hydra:runtime.output_dir}",
    "hydra.job.env_set.TOKEN=${oc.env:KEY}",
    "train.scenarios=[{key:${oc.env:KEY}}]",
]
ENV = """
import logging, os, pathlib, gymnasium
from gymnasium.spaces import Discrete

class Env(gymnasium.Env):
    observation_space = action_space = Discrete(2)

    def __init__(self, url, data, out):
        self.url, self.pay = url, float(pathlib.Path(data, "pay.txt").read_text())
        self.out = pathlib.Path(out)
        logging.getLogger("mine").info("process %d opens %s", os.getpid(), url)

    def reset(self, seed=None, options=None):
        assert options["key"] == os.environ["TOKEN"] and options["key"] in self.url
        return 0, {}

    def step(self, action):
        if (self.out / "checkpoints").exists():
            raise RuntimeError(f"denied: {self.url}")
        return 0, self.pay, True, False, {}
"""


def test_no_file_and_no_message_holds_the_value(tmp_path, monkeypatch):
    (data := tmp_path / f"data-{KEY}").mkdir()
    (data / "pay.txt").write_text("2")
    (tmp_path / "mine.py").write_text(ENV)
    monkeypatch.setenv("KEY", KEY)
    monkeypatch.setenv("DATA", str(data))
    small = ["resources.workers=1", "resources.envs_per_worker=1", "resources.backend=torch"]
    small += ["train.batch_size=16", "checkpoint.every=16", "check.steps=8", "hydra.run.dir=run"]
    said = cli("env._target_=mine.Env", *GIVEN, *small, "train.total_steps=64", cwd=tmp_path).stdout
    assert "denied: https://u:${oc.env:KEY}@host" in said and KEY not in said
    files = {f.name: f.read_bytes() for f in (tmp_path / "run").rglob("*") if f.is_file()}
    assert {"failed_episode.json", "best.pt", "plan.json"} <= files.keys()
    assert not [name for name, content in files.items() if KEY.encode() in content]
    assert b'"${oc.env:DATA}' in files["provenance.json"]
    lines = files["run.log"].decode().splitlines()
    logged = {line.partition("[mine][INFO] - ")[2] for line in lines if "[mine]" in line}
    assert len(logged) == 2  # the check's process, and the worker


def pays(observation, amount):
    return int(amount)


class Dial(gymnasium.Env):
    observation_space = action_space = Discrete(9)

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(action), True, False, {}


def test_runs_with_other_values_of_a_variable_are_not_pooled(tmp_path, monkeypatch):
    given = [f"policy.script={__name__}.pays", "+policy.script_args.amount=${oc.env:AMOUNT}"]
    for seed, amount in enumerate("37"):
        monkeypatch.setenv("AMOUNT", amount)
        run = train(tmp_path / amount, Dial, *given, "train.total_steps=0", f"seed={seed}")
        assert run.metrics["eval/episode/return"] == int(amount)
    with (runner.report(tmp_path).parent / "report.csv").open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["metric"] == "episode/return"]
    assert sorted(float(row["mean"]) for row in rows) == [3, 7]
