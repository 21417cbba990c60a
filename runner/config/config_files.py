"""Where Hydra finds config files, and how it reads them."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner.core.findings import brief, fault
from runner.core.schema import defaults
from runner.store import yaml_files

PACKAGE = Path(__file__).resolve().parent.parent
# Inside the package when installed from a wheel; beside it in a checkout.
BUILT_IN = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"
PRIMARY = "config"
PRESETS = "experiment/"
GROUPS = ("env", "wrappers", "policy", "model", "mapping", "resources", "loggers", "experiment")
NO_SECTIONS = ("name", "seed", "objective")
SUFFIXES = (".yaml", ".yml")


class YamlSource(ConfigSource):
    """A folder of YAML files, read by our forgiving reader instead of Hydra's."""

    @staticmethod
    def scheme() -> str:
        return "yaml"

    def _files(self, config_path: str) -> list[Path]:
        name = config_path.removesuffix(".yaml").removesuffix(".yml")
        if name == PRIMARY and Path(self.path) != BUILT_IN:
            return []  # users' projects often have a config.yaml of their own
        wanted = Path(self.path, name)
        near = sorted(wanted.parent.glob("*.*"))
        return [file for file in near if file.stem == wanted.name and _is_yaml(file)]

    def load_config(self, config_path: str) -> ConfigResult:
        file, *twins = self._files(config_path)
        if twins:
            raise fault("bad-yaml", f"both {file} and {twins[0].name} exist", help="keep one")
        is_ours = Path(self.path) == BUILT_IN  # to tell an encoding takes a tenth of a second
        text = file.read_text(encoding="utf-8") if is_ours else yaml_files.read_text(file)
        # Hydra's own reader fails on a comment such as `# @author A. Person`.
        named = re.search(r"^#\s*@package[ \t]+(\S+)", text, re.MULTILINE)
        package = named[1] if named else "_global_" if config_path.startswith(PRESETS) else None
        data = None
        if config_path.startswith("wrappers/") and package is None:
            data = named_wrappers(yaml_files.parse_value(text, file))
        data = data if isinstance(data, dict) else yaml_files.parse(text, file)
        if package == "_global_":
            data = _top_level(data, file)
        if is_ours and file == BUILT_IN / f"{PRIMARY}.yaml":
            data = defaults() | data
        try:
            config = OmegaConf.create(data)
        except OmegaConfBaseException as error:
            raise yaml_files.bad(file, None, brief(error, 200)) from error
        return ConfigResult(self.provider, self.full_path(), config, {"package": package})

    def available(self) -> bool:
        return self.is_group("")

    def is_group(self, config_path: str) -> bool:
        return Path(self.path, config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return bool(self._files(config_path))

    def list(self, config_path: str, results_filter: ObjectType | None) -> Any:
        entries = [
            entry for entry in Path(self.path, config_path).iterdir() if entry.name[0] not in "._"
        ]
        groups = [entry.name for entry in entries if entry.is_dir()]
        configs = [entry.stem for entry in entries if _is_yaml(entry)]
        wanted = {ObjectType.GROUP: groups, ObjectType.CONFIG: configs}
        return sorted(set(wanted[results_filter] if results_filter else groups + configs))


def _is_yaml(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES and file.is_file()


def _top_level(data: dict[Any, Any], file: Path) -> dict[Any, Any]:
    """Refuses what is only written so on the command line."""
    for key, value in data.items():
        if key in GROUPS and isinstance(value, str) and "${" not in value:
            help = f"write  defaults: [{{override /{key}: {value}}}]"
            raise yaml_files.bad(file, None, f"`{key}: {value}` does not choose an option", help)
        if "." in str(key):
            help = "put each part of it on a line of its own, indented below the one before"
            raise yaml_files.bad(file, None, f"the key {key} holds a dot", help)
    # A section whose lines are all commented out reads as null, and would wipe our defaults.
    kept = {key: value for key, value in data.items() if value is not None or key in NO_SECTIONS}
    return kept | ({"wrappers": named_wrappers(kept["wrappers"])} if "wrappers" in kept else {})


def named_wrappers(wrappers: Any) -> Any:
    """A list of wrappers as a section, in which each is named by its position."""
    if not isinstance(wrappers, list):
        return wrappers
    return {str(position): each for position, each in enumerate(wrappers)}
