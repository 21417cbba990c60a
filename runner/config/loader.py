"""Hydra's loader over our files. Only this file uses what Hydra does not promise to keep."""

from __future__ import annotations

import os
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime, setup_globals
from omegaconf import DictConfig, open_dict

from runner.config.config_files import BUILT_IN, YamlSource
from runner.config.learners import learner_defaults
from runner.core.secrets import reference_to


class Loader(ConfigLoaderImpl):
    """Of the folders that exist, an earlier one wins a clash of names, and all win over ours."""

    def __init__(self, config_dirs: Sequence[str]) -> None:
        version.setbase("1.3")
        setup_globals()
        JobRuntime().set("name", "runner")
        Plugins.instance().register(YamlSource)
        path = create_config_search_path(f"yaml://{BUILT_IN}")
        for folder in dict.fromkeys(map(os.path.abspath, config_dirs)):
            if os.path.isdir(folder) and Path(folder).resolve() != BUILT_IN:
                path.prepend("user", f"yaml://{folder}", SearchPathQuery(provider="main"))
        super().__init__(path)

    def load_configuration(self, *args: Any, **kwargs: Any) -> DictConfig:
        """With the learner's defaults for the keys of `policy` that nothing has set."""
        composed = super().load_configuration(*args, **kwargs)
        if isinstance(policy := composed.get("policy"), DictConfig):
            with open_dict(policy):
                for key, value in learner_defaults(policy.get("_target_")).items():
                    if key not in policy.keys():  # noqa: SIM118  (`in` alone would resolve it)
                        policy[key] = value
        # What `hydra.job.env_copy` copies stays a reference, and so out of multirun.yaml.
        for name in composed.hydra.job.env_copy:
            composed.hydra.job.env_set[name] = reference_to(name)
        return composed

    def application(self) -> Hydra:
        """What launches sweeps, and answers flags such as --help."""
        return Hydra("runner", self)

    def apply(self, overrides: list[Override], config: DictConfig) -> None:
        self._apply_overrides_to_config(overrides, config)


def combinations_of(overrides: list[Override]) -> list[list[str]]:
    """In the order and the spelling in which Hydra's basic sweeper launches them."""
    return BasicSweeper.split_arguments(overrides, None)[0]


def flag_parser() -> ArgumentParser:
    return get_args_parser()
