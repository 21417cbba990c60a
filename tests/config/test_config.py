"""The command line and config files, without training."""

import os
import sys

import pytest
import yaml

from runner.cli.main import run
from runner.config.compose import Composer
from runner.config.objects import Objects

PRESET = """# @package _global_
# @author A. N. Other
defaults:
  - override /env: plant
name: café
policy:
  lr: 1e-3
train:
  total_steps: 1e6
eval:
  # episodes: 5
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    folder = tmp_path / "mon étude [1] (a=b)"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    return folder


def save(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content if isinstance(content, bytes) else content.encode())


def composed(*overrides, config_dir=None):
    return Composer.here(config_dir, None).command(overrides, Objects()).config()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        pytest.param("mine.yaml", PRESET, id="clean"),
        pytest.param("mine.yml", PRESET.encode("utf-8-sig"), id="yml-with-mark"),
        pytest.param("mine.yaml", PRESET.replace("\n", "\r\n").encode("utf-16"), id="utf-16-crlf"),
        pytest.param("mine.YAML", PRESET.encode("cp1252"), id="code-page"),
        pytest.param("mine.yaml", "---\n" + PRESET.partition("\n")[2], id="no-header"),
    ],
)
def test_a_file_reads_alike_however_it_was_saved(project, name, content):
    save(project / "conf" / "experiment" / name, content)
    expected = composed("env=plant", "name=café", "policy.lr=0.001", "train.total_steps=1000000")
    assert composed("experiment=mine") == expected


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("policy:\n\tlr: 1\n", "mine.yaml:2"),
        ("name: ${oops\n", "mine.yaml"),
        ("defaults:\n  - mine\n", "lead back to itself"),
        ("defaults: 3\n", "must be a list"),
        ("env: plant\n", "override /env: plant"),
        ("policy.lr: 0.1\n", "holds a dot"),
    ],
)
def test_a_broken_file_is_the_users_fault(project, capsys, content, words):
    save(project / "conf" / "experiment" / "mine.yaml", content)
    assert run(["experiment=mine"]) == 2
    assert words in capsys.readouterr().err


def test_config_dir_wins_over_conf_which_wins_over_ours(project):
    save(project / "conf" / "config.yaml", "seed: 99")  # never the primary config
    save(project / "conf" / "policy" / "ppo.yaml", "epochs: 7")
    save(project / "more é" / "policy" / "ppo.yaml", "epochs: 8")
    config = composed()
    assert (config["policy"]["epochs"], config["seed"]) == (7, 0)
    assert composed(config_dir="more é")["policy"]["epochs"] == 8


@pytest.mark.parametrize("path", ["été [2] (b)/a=1,b=2", r"C:\My runs\new", "[x] it's"])
def test_paths_need_no_quotes_of_hydras(path):
    config = composed(f"policy.load={path}", f"+policies.a.load={path}")
    assert config["policy"]["load"] == config["policies"]["a"]["load"] == os.path.abspath(path)


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ("polcy=ppo", "did you mean policy?"),
        ("env=auctoin", "did you mean auction?"),
        ("env.round=3", "did you mean env.rounds?"),
        ("policy.lrr=1", "did you mean lr?"),
        ("+policy.lrr=1", "did you mean lr?"),
        ("policy.gamma=2", "between 0 and 1"),
        ("seed=0,1", "add -m"),
        ("evalute", "did you mean evaluate?"),
        ("--config-dir=nowhere", "no folder nowhere"),
    ],
)
def test_a_typo_is_refused_before_a_folder_is_made(project, capsys, argument, words):
    assert run([argument]) == 2
    assert words in capsys.readouterr().err
    assert not list(project.iterdir())


def test_help_lists_the_commands_and_the_users_own_options(project, capsys):
    save(project / "conf" / "env" / "harbour.yml", "_target_: harbour.Harbour")
    assert run(["--help"]) == 0
    text = capsys.readouterr().out
    assert all(word in text for word in ("resume RUN", "harbour", "mappo", "Examples"))


def test_cfg_prints_the_composed_config(capsys):
    assert run(["--cfg", "job", "model=gru", "seed=3"]) == 0
    assert yaml.safe_load(capsys.readouterr().out) == composed("model=gru", "seed=3")


@pytest.mark.parametrize(
    ("line", "choices"),
    [
        ("env=au", ["env=auction"]),
        ("check env=plant env.da", ["env.days="]),
        ("resume outputs/a train.tot", ["train.total_steps="]),
        ("env=nothing policy.l", []),
    ],
)
def test_the_shell_completes_options_and_keys(monkeypatch, capsys, line, choices):
    monkeypatch.setenv("COMP_LINE", f"marl-runner {line}")
    assert run(["-sc", "query=bash"]) == 0
    assert capsys.readouterr().out.split() == choices


def test_completion_is_installed_for_the_console_script(capsys):
    assert run(["-sc", "install=bash"]) == 0
    assert capsys.readouterr().out.split()[-1] == "marl-runner"


def test_only_our_own_paths_and_names_are_kept_as_text():
    config = composed("+env.load=0.8", "+env.dir=-1", "name=1.10", "policy.script=007")
    assert (config["env"]["load"], config["env"]["dir"]) == (0.8, -1)
    assert (config["name"], config["policy"]["script"]) == ("1.10", "007")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (r"\\nas\maps\a.csv", r"\\nas\maps\a.csv"),
        (r"\\nas\my maps\é.csv", r"\\nas\my maps\é.csv"),
        (r"'\\nas\maps\a.csv'", r"\\nas\maps\a.csv"),
        (r"C:\maps\new", r"C:\maps\new"),
        ("C:\\maps\\", "C:\\maps\\"),
        (r"C:\maps\(old)\a.csv", r"C:\maps\(old)\a.csv"),
        (r"[\\nas\a.csv,\\nas\b.csv]", [r"\\nas\a.csv", r"\\nas\b.csv"]),
        (r"{map:\\nas\a.csv}", {"map": r"\\nas\a.csv"}),
        # Hydra's escapes, in a value that has no other backslash.
        (r"C:\\maps\\new", r"C:\maps\new"),
        (r"a\,b", "a,b"),
    ],
)
def test_a_windows_path_keeps_its_backslashes(typed, meant):
    assert composed(f"+env.map={typed}")["env"]["map"] == meant
