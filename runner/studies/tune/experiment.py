"""The experiment file that holds what a tuning found, and the command that uses it."""

from __future__ import annotations

from functools import reduce
from itertools import count
from pathlib import Path
from typing import Any

from runner.config.config_files import GROUPS
from runner.config.overrides import text_of
from runner.core.settings import Config, key_of, merged
from runner.store import yaml_files
from runner.store.files import write_text
from runner.store.storable import storable
from runner.studies.tune.problem import Problem
from runner.studies.tune.search import Point

NAME = "tuned"


def write_experiment(problem: Problem, point: Point, config_dir: Path) -> Path:
    """Under a name that no other experiment has. The same file from before is taken again."""
    text = "# @package _global_\n" + yaml_files.dump(_content(problem, point))
    taken = problem.base.composer.loader.get_group_options("experiment")
    for number in count(1):
        name = NAME if number == 1 else f"{NAME}_{number}"
        file = config_dir / "experiment" / f"{name}.yaml"
        if file.is_file() and yaml_files.read_text(file) == text:
            break
        if name not in taken and not file.exists():
            write_text(file, text)
            break
    return file


def overrides_for(problem: Problem, point: Point, experiment: Path) -> list[str]:
    """Those that train with the file. Of Python's objects, only an importable env is among them."""
    replaced = {"experiment", "hydra.run.dir", "hydra.sweep.dir", *map(key_of, point)}
    kept = [override for override in problem.base.given if key_of(override) not in replaced]
    target = storable(problem.base.config()["env"]["_target_"])
    is_from_python = problem.base.objects.env and not problem.base.objects.options()
    named = [f"env._target_={target}"] if is_from_python and not target.startswith("<") else []
    return [*kept, *named, f"experiment={experiment.stem}"]


def _content(problem: Problem, point: Point) -> Config:
    config, values = problem.compose(point).config(), dict[str, Any]()
    base = text_of("experiment", problem.base.given, None)
    defaults: list[Any] = [base, "_self_"] if base and base != "null" else []
    for key, text in ((key_of(key), text) for key, text in point.items()):
        if key in GROUPS:
            defaults.append({f"override /{key}": yaml_files.parse_value(text, Path(key))})
        else:
            *sections, name = key.split(".")
            section = reduce(lambda outer, inner: outer[inner], sections, config)
            nested = reduce(
                lambda inner, outer: {outer: inner}, sections[::-1], {name: section[name]}
            )
            values = merged(values, nested)
    return {"defaults": defaults, **values} if defaults else values
