"""Hydra's own flags: -m, the config's folder, and those that only print, such as --help."""

from __future__ import annotations

import argparse
import os
import re
import sys
from contextlib import suppress
from importlib import metadata
from typing import Any

from hydra.errors import HydraException

from runner.config.compose import SWEEP, Composer
from runner.config.loader import flag_parser
from runner.config.overrides import with_env_option
from runner.core.findings import Fault


def parse_hydra_command(argv: list[str], program: str) -> dict[str, Any] | None:
    """The arguments for `train`, `sweep` or `check`. None if a flag has been answered instead."""
    if "--version" in argv:  # Hydra would give its own
        print(program, metadata.version(program))
        return None
    parser = flag_parser()
    parser.prog = program
    flags = parser.parse_intermixed_args(argv)
    config_dir = flags.config_dir or flags.config_path
    if flags.shell_completion:
        sys.argv[0] = program  # Hydra installs it for that name, and cannot for `python -m`
        _complete(Composer.here(config_dir, flags.config_name), flags.overrides)
    elif flags.help or flags.hydra_help or flags.cfg or flags.info:
        _inform(Composer.here(config_dir, flags.config_name), parser, flags)
    else:
        overrides = [*flags.overrides, SWEEP] if flags.multirun else flags.overrides
        return {"overrides": overrides, "config_dir": config_dir, "config_name": flags.config_name}
    return None


def _complete(composer: Composer, request: list[str]) -> None:
    if line := os.environ.get("COMP_LINE"):  # to Hydra, our commands are broken overrides
        os.environ["COMP_LINE"] = re.sub(r"(?<=\s)[^\s=]+\s+", "", line)
    with suppress(HydraException, Fault):  # a half-typed line is no occasion for an error
        composer.loader.application().shell_completion(composer.name, request)


def _inform(composer: Composer, parser: Any, flags: argparse.Namespace) -> None:
    hydra = composer.loader.application()
    overrides = flags.overrides = composer.tidy(with_env_option(flags.overrides), flags.multirun)
    with composer.explaining(overrides):
        if flags.help:
            hydra.app_help(composer.name, parser, flags)
        elif flags.hydra_help:
            hydra.hydra_help(composer.name, parser, flags)
        elif flags.cfg:
            hydra.show_cfg(composer.name, overrides, flags.cfg, flags.package, flags.resolve)
        else:
            hydra.show_info(flags.info, composer.name, overrides)
