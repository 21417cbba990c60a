"""A run that names code is loaded only if that code is the caller's own, or is trusted."""

import json
import os
import shutil
import sys

import pytest
from support import plan, train

import runner
from runner import Fault

NET = """
import os, torch
open("imported", "w").close()
class Net(torch.nn.Linear):
    def __init__(self, inputs, outputs, extra=None):
        super().__init__(inputs, outputs)
"""
ENV = "run_envs.Paid"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("author")
    (folder / "sent_net.py").write_text(NET)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        train(folder / "run", ENV, "model._target_=sent_net.py:Net", "train.total_steps=64")
    (folder / "imported").unlink()
    return folder


@pytest.fixture
def sent(trained, tmp_path, monkeypatch):
    """The author's project in `sent`, and the caller in `mine`. Gives an editor of the run."""
    shutil.copytree(trained, tmp_path / "sent")
    (tmp_path / "mine").mkdir()
    monkeypatch.chdir(tmp_path / "mine")
    monkeypatch.setattr(sys, "path", list(sys.path))
    run = tmp_path / "sent" / "run"

    def edit(model=None, script=None, **provenance):
        made, planned = (
            json.loads((run / n).read_text()) for n in ("provenance.json", "plan.json")
        )
        made |= {"import_folder": str(run.parent), **provenance}
        for policy in planned["policies"].values():
            policy.update(model=policy["model"] | (model or {}), script=script)
        (run / "provenance.json").write_text(json.dumps(made))
        (run / "plan.json").write_text(json.dumps(planned))
        return run

    yield edit
    for name in ("sent_net", "_sent_net_file"):
        sys.modules.pop(name, None)


def test_a_received_network_needs_trust(sent, tmp_path):
    run = sent()
    for use in (runner.load, runner.export, lambda run: plan(ENV, f"policy.load={run}")):
        with pytest.raises(Fault, match=r"untrusted(.|\n)*trust=[Tt]rue"):
            use(run)
    assert not list(tmp_path.rglob("imported"))
    assert runner.load(run, trust=True).policies
    assert plan(ENV, f"policy.load={run}", "policy.trust=true").policies[0].model.network


def test_the_project_that_the_caller_stands_in_needs_none(sent, monkeypatch):
    monkeypatch.chdir(sent().parent)
    assert runner.load(sent({"extra": {"function": "relu"}}, env_set={"MADE_UP": "1"})).policies
    assert runner.load(sent(import_folder="/where/it/was", env_set={})).policies


def test_the_callers_copy_of_the_same_file_needs_none(sent, tmp_path):
    run = sent()
    (tmp_path / "mine" / "sent_net.py").write_text(f"{NET}# another\n")
    with pytest.raises(Fault, match="untrusted"):
        runner.load(run)
    (tmp_path / "mine" / "sent_net.py").write_text(NET)
    assert runner.load(run).policies
    with pytest.raises(Fault, match="reads your environment variable PATH"):
        runner.load(sent({"extra": "${oc.env:PATH}"}))
    with pytest.raises(Fault, match="sets the environment variable MADE_UP"):
        runner.load(sent({"extra": None}, env_set={"MADE_UP": "1"}))


@pytest.mark.parametrize("target", ["sent/sent_net.py:Net", "sent.sent_net.Net"])
def test_code_that_came_with_the_run_is_not_the_callers(sent, tmp_path, monkeypatch, target):
    monkeypatch.chdir(tmp_path)
    for claimed in (".", str(tmp_path)):
        with pytest.raises(Fault, match="untrusted"):
            runner.load(sent({"_target_": target}, import_folder=claimed))
    assert not list(tmp_path.rglob("imported"))


@pytest.mark.parametrize(
    "named",
    [
        {"script": "os.mkdir"},
        {"model": {"_target_": "sent_net.py:os.mkdir"}},
        {"model": {"extra": [{"_target_": "os.mkdir", "_args_": ["made"]}]}},
    ],
)
def test_an_installed_function_is_not_the_callers_even_at_home(sent, monkeypatch, named):
    monkeypatch.chdir(sent().parent)
    with pytest.raises(Fault, match=r"names .*os\.mkdir"):
        runner.load(sent(**named))
    assert not os.path.exists("made")


def test_a_built_in_network_reads_and_sets_nothing(tmp_path, monkeypatch):
    run = shutil.copytree(
        f"{os.path.dirname(__file__)}/../fixtures/format_2/soap", tmp_path / "run"
    )
    config, made = run / "config.yaml", json.loads((run / "provenance.json").read_text())
    config.write_text(config.read_text().replace("env:\n", "env:\n  key: ${oc.env:UNSET}\n", 1))
    made["env_set"] = {"MADE_UP": "${oc.env:UNSET}"}
    (run / "provenance.json").write_text(json.dumps(made))
    monkeypatch.delenv("UNSET", raising=False)
    assert runner.load(run).policies == ["shared"]
