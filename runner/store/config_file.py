"""A run's config.yaml. YAML that is cut short is still YAML, so the file shows where it ends."""

from __future__ import annotations

from pathlib import Path

from runner.core.findings import fault
from runner.core.settings import Config
from runner.store import yaml_files
from runner.usercode.frames import short

FIRST_LINE, LAST_LINE = "# The run's settings, down to the line `# end`.\n", "# end\n"
# Files without those lines are older, and hold these keys in this order; some, `constraints` too.
OLDER_KEYS = [
    *("name", "seed", "objective", "env", "wrappers", "policy", "model", "policies", "mapping"),
    *("resources", "train", "eval", "checkpoint", "check", "adapter", "metrics", "schedules"),
]


def dump(config: Config) -> str:
    return FIRST_LINE + yaml_files.dump(config) + LAST_LINE


def parse(text: str, file: Path) -> Config:
    """Refuses a part of a file, since defaults would take the place of what it has lost."""
    if text.startswith(FIRST_LINE):
        if f"\n{LAST_LINE}" in f"{text}\n":
            return yaml_files.parse(text, file)
    elif not _is_part_of_an_older(config := yaml_files.parse(text, file), text):
        return config
    help = "copy the file again; TensorBoard's Text tab holds the run's config too"
    raise fault("bad-run", f"{short(str(file))} has been cut short", help=help)


def _is_part_of_an_older(config: Config, text: str) -> bool:
    keys = [key for key in config if key != "constraints"]
    is_whole = config.get("schedules") is not None and text.endswith(("\n", "}"))
    return keys == OLDER_KEYS[: len(keys)] and not is_whole
