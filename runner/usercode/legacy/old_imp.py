"""The one function of `imp`, gone since Python 3.12, that envs use to load their scenarios."""

from __future__ import annotations

import importlib.util
from types import ModuleType


def load_source(name: str, path: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
