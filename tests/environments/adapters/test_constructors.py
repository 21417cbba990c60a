"""From config to an env object: binding keys, and files that do not import."""

import sys

import pettingzoo
import pytest

from runner import registries
from runner.core.findings import Fault
from runner.core.settings import Call
from runner.usercode.calls import invoke
from runner.usercode.imports import work_at_import
from runner.usercode.targets import locate


def call(function, **kwargs):
    return invoke(Call("env", function, (), kwargs))


@pytest.mark.parametrize(
    ("function", "kwargs", "result"),
    [
        (lambda size=1, cost=2: (size, cost), {"cost": 5}, (1, 5)),
        (lambda size=1: repr(size), {"size": 1e3}, "1000"),
        (lambda settings: settings, {"size": 3}, {"size": 3}),
        (lambda env_config: env_config.worker_index, {}, 0),
        (lambda config, fast=False: (config, fast), {"n": 3, "fast": True}, ({"n": 3}, True)),
        (lambda config=None: config is None, {}, True),
        (lambda config=None: config.get("size", 4), {}, 4),
    ],
)
def test_binding(function, kwargs, result):
    assert call(function, **kwargs) == result


@pytest.mark.parametrize(
    ("function", "kwargs", "words"),
    [
        (lambda size=1, cost=2: 0, {"sise": 5}, "did you mean size"),
        (lambda scale: 0, {"scal": 5}, "did you mean scale"),
        (lambda size, cost: 0, {"size": 5}, r"add \+env.cost="),
        (lambda config=None: None + 1, {}, "TypeError"),
    ],
)
def test_keys_that_do_not_bind(function, kwargs, words):
    with pytest.raises(Fault, match=words):
        call(function, **kwargs)


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path / "brought_along.py"
    sys.modules.pop("brought_along", None)


def test_a_target_is_found_whatever_has_been_imported_before(tmp_path, monkeypatch):
    inner = tmp_path / "nest" / "inner"
    inner.mkdir(parents=True)
    (inner / "__init__.py").write_text("from .make import make", encoding="utf-8")
    for name in ("make", "other"):
        (inner / f"{name}.py").write_text(f"def make(): return {name!r}", encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    paths = ["nest.inner.make", "nest.inner.other.make", "nest.inner.make.make"]
    assert [locate(path, "env")() for path in paths] == ["make", "other", "make"]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import cv2", "pip install opencv-python"),
        ("class Env(:", r"brought_along.py:1"),
        ("import sys; sys.exit()", "main guard"),
        ("class Envy: pass", "did you mean Envy"),
    ],
)
def test_files_that_do_not_import(file, source, words, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    file.write_text(source, encoding="utf-8")
    with pytest.raises(Fault, match=words):
        locate(f"{file}:Env", "env")


@pytest.mark.parametrize(
    ("source", "level"),
    [
        ("model.learn(10000)", "error"),
        ("while True:\n    env.step(0)", "error"),
        ("for _ in range(9):\n    env.step(0)", "warning"),
        ('if __name__ == "__main__":\n    model.learn(1)', None),
        ('register(id="Mine-v0")', None),
    ],
)
def test_work_at_import(file, source, level):
    file.write_text(source, encoding="utf-8")
    assert getattr(work_at_import(file), "level", None) == level


def test_registries():
    assert registries.gymnasium("FrozenLake-v1", map_name="8x8").observation_space.n == 64
    with pytest.raises(Fault, match="did you mean CartPole-v1"):
        registries.gymnasium("Cartpole-v1")
    words = "did you mean classic/tictactoe" if hasattr(pettingzoo, "make") else "env=custom"
    with pytest.raises(Fault, match=words):
        registries.pettingzoo("tictactoe_v3")
