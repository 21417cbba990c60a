"""References: the interpolations that stay in a config until users' code is called with it.

They are `${oc.env:KEY}`, whose value may be a secret, and `${hydra:runtime.output_dir}`, which is
not known when a config is composed, and changes when a run is moved. A text that holds one is a
*template*, in OmegaConf's syntax. Every other text of a config means just what it says.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any

from runner.core.findings import brief, fault
from runner.core.secrets import fingerprints, secret_names
from runner.core.settings import Settings
from runner.usercode.config_dict import EnvContext

OUTPUT_DIR = "${hydra:runtime.output_dir}"
OUTPUT_VARIABLE = "MARL_RUNNER_OUTPUT_DIR"  # which tells child processes that folder
REFERENCE = re.compile(r"\$\{oc\.env:([^${}]+)\}|" + re.escape(OUTPUT_DIR))


def is_template(text: str) -> bool:
    return bool(REFERENCE.search(text))


def map_texts(config: Any, change: Callable[[str], Any]) -> Any:
    if type(config) is dict or isinstance(config, EnvContext):
        # Not by its own `items`, which a WatchedContext would take for the env's reading.
        entries = {key: map_texts(item, change) for key, item in dict.items(config)}
        return config.holding(entries) if isinstance(config, EnvContext) else entries
    if type(config) in (list, tuple):
        return type(config)(map_texts(item, change) for item in config)
    return change(config) if isinstance(config, str) else config


def texts(config: Any) -> list[str]:
    found: list[str] = []
    map_texts(config, found.append)
    return found


def variables_in(config: Any) -> list[str]:
    """The names of the environment variables that its templates read."""
    found = (each[1] or OUTPUT_VARIABLE for t in texts(config) for each in REFERENCE.finditer(t))
    return list(dict.fromkeys(found))


def fingerprints_of(settings: Settings) -> dict[str, str]:
    """Of the variables that the active config reads, since it cannot show that they have changed.

    Those that only give the run's name, its cluster or its first weights are left out.
    """
    loads = [policy.load for policy in settings.every_policy]
    left_out = set(variables_in([settings.name, settings.resources.address, loads]))
    left_out -= set(variables_in([settings.env.args, settings.env.kwargs]))
    return fingerprints(name for name in secret_names() if name not in left_out)


def revealed(config: Any, key: str) -> Any:
    """With the value of each template in its place. Hand the result on, and never store it."""
    return map_texts(config, lambda text: _value(text, key) if is_template(text) else text)


def _value(template: str, key: str) -> Any:
    # Here, since most workers never need it.
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    for name in variables_in(template):
        if name == OUTPUT_VARIABLE and name not in os.environ:
            raise fault("bad-value", f"{key} is needed before the run has its folder, {OUTPUT_DIR}")
        if name not in os.environ:
            raise fault(
                "missing-value",
                f"{key} needs the environment variable {name}, which is not set",
                note="a run stores the reference to a variable, and never its value",
                help=f"set {name}, and repeat the command",
            )
    node = OmegaConf.create(
        {"value": template.replace(OUTPUT_DIR, f"${{oc.env:{OUTPUT_VARIABLE}}}")}
    )
    try:
        resolved: Any = OmegaConf.to_container(node, resolve=True)
    except OmegaConfBaseException as error:
        problem = brief(str(error).partition("\n")[0], 200)
        help = "register a resolver of your own in the env's file, which every worker imports"
        raise fault("bad-value", f"{key} cannot be resolved: {problem}", help=help) from error
    return resolved["value"]
