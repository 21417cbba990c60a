"""Composing a config with Hydra, whose errors become our findings."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException, UnsupportedInterpolationType

from runner.config.config_files import PRIMARY
from runner.config.interpolation import resolved
from runner.config.loader import Loader
from runner.config.objects import Objects
from runner.config.overrides import as_list, tidy, with_env_option
from runner.config.scenario_files import read_scenarios
from runner.core.findings import Fault, Finding, brief, fault, nearest
from runner.core.seeds import Stream, derive
from runner.core.settings import Config, is_log
from runner.process.generators import globals_kept, seed_globals
from runner.store import yaml_files
from runner.store.files import file_name, new_folder
from runner.usercode.imports import work_at_import
from runner.usercode.project import Project
from runner.usercode.references import is_template
from runner.usercode.targets import locate, path_of, source_file

SWEEP = "hydra.mode=MULTIRUN"  # what -m stands for
NO_CHDIR = Finding(
    "no-chdir",
    "hydra.job.chdir has no effect: a run stays in the folder where you start it",
    "note",
    note="so the relative paths in its config keep their meaning",
)


class Composer:
    """Hydra's loader over our config files and the user's."""

    def __init__(self, config_dirs: Sequence[str] = (), config_name: str | None = None) -> None:
        self.loader, self.name = Loader(config_dirs), config_name or PRIMARY

    @classmethod
    def here(cls, config_dir: str | os.PathLike[str] | None, config_name: str | None) -> Composer:
        """`config_dir` wins a clash of names, then ./conf, then ours."""
        if config_dir and not os.path.isdir(config_dir):
            raise fault("bad-value", f"--config-dir: there is no folder {config_dir}")
        return cls([os.fspath(config_dir or "conf"), "conf"], config_name)

    def tidy(self, overrides: Sequence[str], sweep: bool = False) -> list[str]:
        is_group = self.loader.repository.group_exists
        return [tidy(override, sweep, is_group) for override in as_list(overrides)]

    def command(self, overrides: Sequence[str], objects: Objects) -> Composition:
        """For a new run, or a new sweep."""
        given = [*objects.options(), *as_list(overrides)]
        given = with_env_option([*objects.custom_groups(given), *given])
        tidied = self.tidy(given, sweep=SWEEP in given)
        composed = self.compose(tidied, RunMode.MULTIRUN if SWEEP in given else RunMode.RUN)
        return Composition(self, composed, given, tidied, objects)

    def compose(self, overrides: list[str], mode: RunMode = RunMode.RUN) -> DictConfig:
        """`overrides` must be tidy."""
        with self.explaining(overrides):
            return self.loader.load_configuration(
                self.name, overrides, mode, validate_sweep_overrides=False
            )

    @contextmanager
    def explaining(self, overrides: list[str]) -> Iterator[None]:
        others = [override for override in overrides if not override.startswith("env.")]
        with explaining(self.loader, lambda: self.compose(others, RunMode.MULTIRUN).env):
            yield

    @contextmanager
    def resolving(self, composed: DictConfig) -> Iterator[None]:
        """Inside, interpolations such as ${hydra:runtime.cwd} read that config."""
        before = HydraConfig.instance().cfg
        try:
            HydraConfig.instance().set_config(composed)
            with self.explaining([]):
                yield
        finally:
            HydraConfig.instance().cfg = before

    def resolved(self, composed: DictConfig) -> Config:
        with self.resolving(composed):
            return as_config(composed)


@dataclass(frozen=True)
class Composition:
    """What Hydra made of a command's overrides."""

    composer: Composer
    composed: DictConfig
    given: list[str]  # the overrides, with those that the API's arguments stand for
    tidied: list[str]
    objects: Objects

    @property
    def is_sweep(self) -> bool:
        return bool(self.composed.hydra.mode == RunMode.MULTIRUN)

    def config(self) -> Config:
        return self.objects.put_into(self.composer.resolved(self.composed))

    def with_overrides(self, *overrides: str) -> Composition:
        options = self.objects.options()  # which `command` adds itself
        given = [override for override in self.given if override not in options]
        return self.composer.command([*given, *overrides], self.objects)

    def project(self) -> Project:
        with self.composer.resolving(self.composed):
            return Project.here(variables(self.composed.hydra))

    def notes(self) -> list[Finding]:
        return [NO_CHDIR] if self.composed.hydra.job.chdir else []

    def subdir(self) -> str:
        """The name that the user chose for a job's folder, or nothing."""
        with self.composer.resolving(self.composed):
            return str(self.composed.hydra.sweep.subdir)

    def folder(self, config: Config, kind: str = "") -> Path:
        """The one that the user chose; or outputs/<env>/<time>, newly made."""
        hydra = self.composed.hydra
        with self.composer.resolving(self.composed):
            if chosen := hydra.sweep.dir if self.is_sweep else hydra.run.dir:
                return Path(chosen).expanduser().absolute()
        env = hydra.runtime.choices.get("env") or "env"
        if env in ("custom", "gymnasium", "pettingzoo"):
            env = re.split(r"[:/]", str(config["env"].get("id", "")))[-1]
            env = env or re.split(r"[.:]", path_of(config["env"]["_target_"]))[-1]
        parts = [
            time.strftime("%Y-%m-%d_%H-%M-%S"),
            config["name"],
            kind or (self.is_sweep and "sweep"),
        ]
        name = "_".join(str(part) for part in parts if part)
        return new_folder(Path("outputs", file_name(env), file_name(name)).absolute())


def variables(hydra: Any) -> dict[str, str]:
    """What `hydra.job.env_set` sets, without what it only copies from our own environment."""
    wanted = resolved(hydra.job.env_set, "hydra.job.env_set")
    return {name: str(value) for name, value in wanted.items() if name not in hydra.job.env_copy}


def as_config(composed: DictConfig, project: Project | None = None) -> Config:
    """Without Hydra's own part, and with interpolations, paths and files of scenarios resolved.

    The env's file, which may register resolvers, is looked for in `project`.
    """
    ours = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    try:
        config = resolved(ours)
    except UnsupportedInterpolationType:
        _import_env(ours, project or Project.here(variables(composed.hydra)))
        config = resolved(ours)
    by_id = config.get("policies")
    for section in (config.get("policy"), *(by_id.values() if isinstance(by_id, dict) else ())):
        for key, path in section.items() if isinstance(section, dict) else ():
            is_path = (key == "load" and path not in (None, "None")) or (
                key == "imitate" and is_log(path)
            )
            if is_path and not is_template(str(path)):
                section[key] = os.path.abspath(os.path.expanduser(str(path)))
    for section in (config.get("train"), config.get("eval")):
        name = section.get("scenarios") if isinstance(section, dict) else None
        if isinstance(name, str) and name != "None":
            section["scenarios"] = read_scenarios(file := Path(name).expanduser())
            yaml_files.require_storable(config, file)
    return dict(config)


def _import_env(config: DictConfig, project: Project) -> None:
    """As the first env copy would, since that may then be built in this process."""
    target, seed = (OmegaConf.select(config, key) for key in ("env._target_", "seed"))
    if not isinstance(target, str):
        return
    with project.active({"target": target}) as found, globals_kept(), chdir(os.getcwd()):
        file = source_file(path_of(found["target"]))
        if file and (finding := work_at_import(file)) and finding.level == "error":
            raise Fault(finding)
        seed_globals(derive(seed if isinstance(seed, int) and seed > 0 else 0, Stream.IMPORT))
        locate(found["target"], "env._target_")


@contextmanager
def explaining(loader: Any, env_keys: Callable[[], Iterable[Any]]) -> Iterator[None]:
    """Inside, Hydra's errors become faults. `env_keys` gives the env's, to suggest the nearest."""
    try:
        yield
    except RecursionError:
        raise fault("bad-yaml", "a config file's `defaults` lead back to itself") from None
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        raise _explain(error, loader, env_keys) from error


def _explain(error: Exception, loader: Any, env_keys: Callable[[], Iterable[Any]]) -> Fault:
    cause: BaseException | None = error
    while cause and not isinstance(cause, Fault):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, Fault):
        return cause
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        group, _, option = error.missing_cfg_file.rpartition("/")
        plugin = next((name for name in ("joblib", "submitit") if option.startswith(name)), None)
        known = loader.get_group_options(group)
        help = f"pip install hydra-{plugin}-launcher" if plugin else nearest(option, known)
        if group in ("env", "policy", "model") and re.search(r"[.:][A-Z]", option):
            help = f"name a class of yours with {group}._target_={option}"
        return fault("unknown-option", f"{group or 'the config'} has no option {option}", help=help)
    if unknown := re.match(r"Could not override '(env\.[^']*)'", str(error)):
        key, known = unknown[1], [f"env.{name}" for name in env_keys()]
        help = f"{nearest(key, known)}; to pass a new argument, write +{key}=..."
        return fault("unknown-key", f"there is no setting {key}", help=help)
    if isinstance(error, UnsupportedInterpolationType):
        help = "call OmegaConf.register_new_resolver in the env's file, at its top level"
        return fault("bad-override", str(error).partition("\n")[0], help=help)
    details = "".join(str(e).partition("\n")[0] + " " for e in (error, error.__cause__) if e)
    return fault("bad-override", brief(details, 400))
