"""Where Hydra finds config files, and how it reads them."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime, setup_globals
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner.data.findings import brief, fault
from runner.store import yaml_files
from runner.usercode.frames import short

PACKAGE = Path(__file__).resolve().parent.parent
# Inside the package when installed from a wheel; beside it in a checkout.
BUILT_IN = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"
PRIMARY = "config"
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
        return [file for suffix in SUFFIXES if (file := Path(self.path, name + suffix)).is_file()]

    def load_config(self, config_path: str) -> ConfigResult:
        file, *twins = self._files(config_path)
        if twins:
            raise fault("bad-yaml", f"both {file} and {twins[0].name} exist", help="keep one")
        text = yaml_files.read_text(file)
        # Hydra's own reader fails on a comment such as `# @author A. Person`.
        named = re.search(r"^#\s*@package[ \t]+(\S+)", text, re.MULTILINE)
        default = "_global_" if config_path.startswith("experiment/") else None
        try:
            config = OmegaConf.create(yaml_files.parse(text, file))
        except OmegaConfBaseException as error:
            message = f"{file.name} cannot be used: {brief(error, 200)}"
            raise fault("bad-yaml", message, where=short(str(file))) from error
        header = {"package": named[1] if named else default}
        return ConfigResult(self.provider, self.full_path(), config, header)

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
        configs = [entry.stem for entry in entries if entry.suffix in SUFFIXES]
        wanted = {ObjectType.GROUP: groups, ObjectType.CONFIG: configs}
        return sorted(set(wanted[results_filter] if results_filter else groups + configs))


def make_loader(config_dir: str | None = None) -> ConfigLoaderImpl:
    """--config-dir wins a clash of names, then ./conf, then ours."""
    version.setbase("1.3")
    setup_globals()
    JobRuntime().set("name", "runner")
    Plugins.instance().register(YamlSource)
    if config_dir and not os.path.isdir(config_dir):
        raise fault("bad-value", f"--config-dir: there is no folder {config_dir}")
    path = create_config_search_path(f"yaml://{BUILT_IN}")
    for provider, folder in (("command-line", config_dir), ("user", "conf")):
        if folder and os.path.isdir(folder) and Path(folder).resolve() != BUILT_IN:
            path.prepend(
                provider, f"yaml://{os.path.abspath(folder)}", SearchPathQuery(provider="main")
            )
    return ConfigLoaderImpl(path)
