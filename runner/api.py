"""The Python API. It does what the commands do, and raises Fault where they exit with 2."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner.data.findings import fault
from runner.data.plan import Plan
from runner.data.schema import typed
from runner.data.settings import Config, Target, key_of
from runner.jobs.compose import Composer, default_folder, stored_config
from runner.process.console import Console
from runner.resolver.display import describe
from runner.resolver.resolve import resolve
from runner.store.folder import RunFolder, run_and_checkpoint
from runner.store.format import read_config
from runner.store.provenance import make_importable
from runner.training.resuming import Resumption
from runner.training.session import Session

if TYPE_CHECKING:
    from runner.evaluation.loaded import LoadedPolicies
    from runner.evaluation.stored_run import Evaluation

Place = str | os.PathLike[str]
Wrappers = Sequence[Callable[..., Any]]


@dataclass(frozen=True)
class Run:
    dir: Path
    metrics: dict[str, float] = field(repr=False)  # each tag's last value
    history: list[dict[str, float]] = field(repr=False)  # the tags of each iteration, with `steps`


def train(
    env: Target | None = None,
    overrides: Sequence[str] = (),
    *,
    mapping: Target | None = None,
    wrappers: Wrappers = (),
) -> Run:
    """Resolve, train and evaluate. `env` is a class, a function, an import path or an option."""
    config, composed = _compose(env, overrides, mapping, wrappers)
    typed(config)  # before a folder is made
    folder = RunFolder(
        Path(composed.hydra.run.dir or default_folder(config, composed)).expanduser().absolute()
    )
    Session(config, folder, list(overrides)).run()
    return _run(folder)


def check(
    env: Target | None = None,
    overrides: Sequence[str] = (),
    *,
    mapping: Target | None = None,
    wrappers: Wrappers = (),
) -> Plan:
    """Print and return the plan, or raise a Fault that holds every cause."""
    console = Console()
    plan = resolve(typed(_compose(env, overrides, mapping, wrappers)[0]), console.report)
    console.checked(plan.findings, describe(plan))
    return plan


def resume(
    run: Place,
    overrides: Sequence[str] = (),
    *,
    env: Target | None = None,
    mapping: Target | None = None,
    wrappers: Wrappers = (),
) -> Run:
    """Continue in the same folder. Pass again only the callables that have no import path."""
    folder = RunFolder.existing(Path(run), planned=False)
    stored, config = _reopen(folder, overrides, env, mapping, wrappers)
    Session(config, folder, list(overrides), Resumption(folder, stored)).run()
    return _run(folder)


def evaluate(
    run: Place,
    overrides: Sequence[str] = (),
    *,
    checkpoint: str | int = "latest",
    env: Target | None = None,
    mapping: Target | None = None,
    wrappers: Wrappers = (),
) -> Evaluation:
    """Play a checkpoint's policies again, and write the results below the run's folder."""
    from runner.evaluation.stored_run import evaluate_run

    console = Console()
    folder, file = run_and_checkpoint(Path(run), checkpoint, console.report)
    stored, config = _reopen(folder, overrides, env, mapping, wrappers)
    return evaluate_run(folder, file, stored, config, list(overrides), console)


def load(
    run: Place,
    *,
    checkpoint: str | int = "latest",
    mapping: Callable[..., Any] | Mapping[Any, str] | str | None = None,
    seed: int | None = None,
) -> LoadedPolicies:
    """The run's policies, on the CPU and with no env. `seed` fixes sampled actions."""
    from runner.evaluation.loaded import LoadedPolicies, stored_plan

    folder, file = run_and_checkpoint(Path(run), checkpoint, Console().report)
    settings = typed(read_config(folder.config()))
    return LoadedPolicies(stored_plan(folder, file, settings, _from_main), mapping, seed)


def _compose(
    env: Any, overrides: Sequence[str], mapping: Any, wrappers: Wrappers
) -> tuple[Config, Any]:
    make_importable(os.getcwd())
    composer = Composer()
    named, env, mapping = _options(env, mapping)
    own = named + composer.tidy(overrides)
    custom = [
        f"{group}=custom"
        for group, given in (("env", env), ("mapping", mapping))
        if given is not None and group not in map(key_of, own)
    ]
    composed = composer.compose(custom + own)
    return _with_objects(composer.resolved(composed), env, mapping, wrappers), composed


def _reopen(
    folder: RunFolder, overrides: Sequence[str], env: Any, mapping: Any, wrappers: Wrappers
) -> tuple[Config, Config]:
    """The run's config with its objects in place, before and after the overrides."""
    composer = Composer()
    named, env, mapping = _options(env, mapping)
    stored = _with_objects(stored_config(folder), env, mapping, wrappers)
    return stored, _from_main(composer.overridden(composer.overridden(stored, named), overrides))


def _options(env: Any, mapping: Any) -> tuple[list[str], Any, Any]:
    """A bare word names an option of its group. Returns those as overrides, and what is left."""
    given = {"env": env, "mapping": mapping}
    words = {k: v for k, v in given.items() if isinstance(v, str) and v.isidentifier()}
    left = given | dict.fromkeys(words)
    return [f"{group}={word}" for group, word in words.items()], left["env"], left["mapping"]


def _with_objects(config: Config, env: Any, mapping: Any, wrappers: Wrappers) -> Config:
    if env is not None:
        if not callable(env) and not isinstance(env, str):
            help = f"pass {type(env).__name__} itself, or lambda: {type(env).__name__}(...)"
            raise fault(
                "bad-target", "`env` must build an env, since each copy needs its own", help=help
            )
        config["env"]["_target_"] = env
    if mapping is not None:
        config["mapping"] |= {"kind": "custom", "function": mapping, "rules": {}, "pool": []}
    for number, wrapper in enumerate(wrappers):
        config["wrappers"].setdefault(f"python_{number}", {})["_target_"] = wrapper
    return dict(_from_main(config))


def _from_main(value: Any) -> Any:
    """`__main__.Name` as the object, if the script or notebook has it. Workers get it pickled."""
    if isinstance(value, dict):
        return {key: _from_main(item) for key, item in value.items()}
    if isinstance(value, str) and value.startswith("__main__."):
        found: Any = sys.modules["__main__"]
        for name in value.split(".")[1:]:
            found = getattr(found, name, None)
        return found if callable(found) else value
    return value


def _run(folder: RunFolder) -> Run:
    lines = (folder.path / "metrics.jsonl").read_text(encoding="utf-8").splitlines()
    return Run(folder.path, folder.summary()["metrics"], [json.loads(line) for line in lines])
