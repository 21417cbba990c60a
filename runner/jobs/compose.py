"""From overrides as people type them to a plain config, with Hydra's errors in our form."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner.data.findings import Fault, brief, fault, nearest
from runner.data.settings import Config, key_of, merged
from runner.jobs.config_files import GROUPS, PRIMARY, make_loader
from runner.store.folder import RunFolder, file_name, new_folder, read_json
from runner.store.format import read_config
from runner.store.provenance import reach_code
from runner.usercode.targets import path_of

# Our own keys that hold text, whatever it looks like. An env's `load` or `dir` may be a number.
TEXT_KEYS = re.compile(
    r"name|hydra\..*\.dir|(policy|policies\..*)\.(load|script)|mapping\.function|.*\._target_"
)
PARSER = OverridesParser.create()


class Composer:
    def __init__(self, config_dir: str | None = None, config_name: str | None = None) -> None:
        self.loader, self.name = make_loader(config_dir), config_name or PRIMARY

    def tidy(self, overrides: Sequence[str], sweep: bool = False) -> list[str]:
        """Overrides that Hydra reads the way they were meant."""
        tidied = [self._tidy(override, sweep) for override in _listed(overrides)]
        keys = {key_of(override) for override in tidied}
        return ["env=custom"] * (
            "env._target_" in keys and not keys & {"env", "experiment"}
        ) + tidied

    def _tidy(self, override: str, sweep: bool) -> str:
        key, equals, value = override.partition("=")
        bare = key.lstrip("+")
        if key.startswith("~"):
            return override
        if not equals:
            commands = ("train", "check", "replay", "resume", "evaluate", "export", "report")
            help = nearest(override, commands) if "." not in key else f"write {key}=VALUE"
            raise fault("bad-override", f"{override} is neither a command nor KEY=VALUE", help=help)
        if bare in GROUPS:
            key = bare
        elif not self.loader.repository.group_exists(bare.partition("@")[0]):
            # Our schema refuses unknown keys with a better message. An env's keys have no
            # schema, so there a missing + stays an error.
            key = key if key == bare and bare.startswith(("env.", "hydra")) else f"++{bare}"
        if (
            TEXT_KEYS.fullmatch(bare)
            and value[:1] not in "'\""
            and value != "null"
            and "${" not in value
        ):
            value = ",".join(
                map(quoted, value.split(",") if sweep and bare[:5] != "hydra" else [value])
            )
        parsed = _parsed(f"{key}={value}")
        if (
            parsed is None or (parsed.is_sweep_override() and not sweep and " " in value)
        ) and value[:1] not in "[{":
            value = ",".join(map(quoted, value.split(",") if sweep else [value]))
            parsed = _parsed(f"{key}={value}")
        if parsed is None:
            help = "write KEY=VALUE, KEY=[a,b] or KEY={a:1}; keys with accents go in a YAML file"
            raise fault("bad-override", f"{override} cannot be read", help=help)
        if parsed.is_sweep_override() and not sweep:
            help = f'to sweep, add -m; for a list, write "{bare}=[{value}]"'
            raise fault("bad-override", f"{override} holds several values", help=help)
        return f"{key}={value}"

    def compose(self, overrides: list[str], mode: RunMode = RunMode.RUN) -> DictConfig:
        """`overrides` must be tidy."""
        with self.explaining(overrides):
            return self.loader.load_configuration(
                self.name, overrides, mode, validate_sweep_overrides=False
            )

    @contextmanager
    def explaining(self, overrides: list[str]) -> Iterator[None]:
        try:
            yield
        except RecursionError:
            raise fault("bad-yaml", "a config file's `defaults` lead back to itself") from None
        except (HydraException, OmegaConfBaseException, ValueError) as error:
            raise self._explain(error, overrides) from error

    def _explain(self, error: Exception, overrides: list[str]) -> Fault:
        cause: BaseException | None = error
        while cause and not isinstance(cause, Fault):
            cause = cause.__cause__ or cause.__context__
        if isinstance(cause, Fault):
            return cause
        if isinstance(error, MissingConfigException) and error.missing_cfg_file:
            group, _, option = error.missing_cfg_file.rpartition("/")
            known = self.loader.get_group_options(group)
            extra = next((name for name in ("joblib", "submitit") if option.startswith(name)), None)
            help = f"pip install hydra-{extra}-launcher" if extra else nearest(option, known)
            return fault(
                "unknown-option", f"{group or 'the config'} has no option {option}", help=help
            )
        if unknown := re.match(r"Could not override '(env\.[^']*)'", str(error)):
            others = [override for override in overrides if not override.startswith("env.")]
            known = [f"env.{key}" for key in self.compose(others, RunMode.MULTIRUN).env]
            help = f"{nearest(unknown[1], known)}; to pass a new argument, write +{unknown[1]}=..."
            return fault("unknown-key", f"there is no setting {unknown[1]}", help=help)
        details = "".join(str(e).partition("\n")[0] + " " for e in (error, error.__cause__) if e)
        return fault("bad-override", brief(details, 400))

    def resolved(self, composed: DictConfig) -> Config:
        """Without Hydra's own part, and with interpolations resolved."""
        with self._resolving(composed):
            ours = [str(key) for key in composed if key != "hydra"]
            return as_config(OmegaConf.masked_copy(composed, ours))

    def subdir(self, composed: DictConfig) -> str:
        """The name that the user chose for a job's folder, or nothing."""
        with self._resolving(composed):
            return str(composed.hydra.sweep.subdir)

    @contextmanager
    def _resolving(self, composed: DictConfig) -> Iterator[None]:
        before = HydraConfig.instance().cfg
        try:
            if "hydra" in composed:  # for ${hydra:...}
                HydraConfig.instance().set_config(composed)
            with self.explaining([]):
                yield
        finally:
            HydraConfig.instance().cfg = before

    def overridden(self, stored: Config, overrides: Sequence[str]) -> Config:
        """A stored run's config with overrides laid over it."""
        config, tidied = _copied(stored), [self._tidy(o, sweep=False) for o in _listed(overrides)]
        if groups := [override for override in tidied if key_of(override) in GROUPS]:
            fresh = self.resolved(self.compose(groups))
            if "experiment" in map(key_of, groups):
                raise fault("bad-override", "an experiment cannot be laid over a stored run")
            config |= {key_of(override): fresh[key_of(override)] for override in groups}
        for override in (o for o in tidied if o not in groups):
            parsed = PARSER.parse_override(override)
            *parents, last = parsed.key_or_group.split(".")
            section = config
            for name in parents:
                if not isinstance(section.get(name), dict):
                    section[name] = {}
                section = section[name]
            if override.startswith("env.") and last not in section:
                help = f"{nearest(last, section)}; to pass a new argument, write +{override}"
                raise fault("unknown-key", f"there is no setting {parsed.key_or_group}", help=help)
            if parsed.is_delete():
                section.pop(last, None)
            else:
                section[last] = merged(section.get(last), parsed.value())
        return _with_absolute_loads(config)


def as_config(composed: DictConfig) -> Config:
    config: Any = OmegaConf.to_container(composed, resolve=True)
    return _with_absolute_loads(config)


def _with_absolute_loads(config: Config) -> Config:
    own = config.get("policies")
    for section in (config.get("policy"), *(own.values() if isinstance(own, dict) else ())):
        if isinstance(section, dict) and section.get("load") not in (None, "None"):
            section["load"] = os.path.abspath(os.path.expanduser(str(section["load"])))
    return config


def _listed(overrides: Sequence[str]) -> Sequence[str]:
    if isinstance(overrides, str | dict) or not all(isinstance(o, str) for o in overrides):
        help = 'for example overrides=["seed=1", "policy.lr=0.001"]'
        raise fault("bad-override", "overrides must be a list of texts", help=help)
    return overrides


def _copied(value: Any) -> Any:
    """Not deepcopy, which would also copy the callables from the Python API."""
    return {k: _copied(v) for k, v in value.items()} if isinstance(value, dict) else value


def _parsed(override: str) -> Any:
    try:
        return PARSER.parse_override(override)
    except (OverrideParseException, HydraException):
        return None


def quoted(text: str) -> str:
    return QuotedString(text, Quote.double).with_quotes()


def default_folder(config: Config, composed: DictConfig, suffix: str = "") -> Path:
    """outputs/<env>/<time>, newly made."""
    env = composed.hydra.runtime.choices.get("env") or "env"
    if env in ("custom", "gymnasium", "pettingzoo"):
        env = re.split(r"[:/]", str(config["env"]["id"]))[-1] if "id" in config["env"] else None
        env = env or re.split(r"[.:]", path_of(config["env"]["_target_"]))[-1]
    name = "_".join(
        filter(
            None,
            [time.strftime("%Y-%m-%d_%H-%M-%S"), config["name"] and str(config["name"]), suffix],
        )
    )
    return new_folder(Path("outputs", file_name(env), file_name(name)).absolute())


def stored_config(folder: RunFolder) -> Config:
    """A run's config, with its code made importable from here."""
    return read_config(reach_code(folder.config(), read_json(folder.path / "provenance.json")))
