"""The built-in config, which also supplies the settings that an older run lacks."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from runner.data.settings import Config
from runner.store import yaml_files

PACKAGE = Path(__file__).resolve().parent.parent
# Inside the package when installed from a wheel; beside it in a checkout.
BUILT_IN = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"
PRIMARY = "config"


def completed(stored: Config) -> Config:
    """With today's defaults for the settings that its release did not have yet."""
    file = BUILT_IN / f"{PRIMARY}.yaml"
    defaults = yaml_files.parse(yaml_files.read_text(file), file)
    del defaults["defaults"], defaults["hydra"]
    return dict(merged(defaults, stored))


def merged(base: Any, over: Any) -> Any:
    if not isinstance(base, dict) or not isinstance(over, dict):
        return over
    return {**base, **{key: merged(base.get(key), value) for key, value in over.items()}}
