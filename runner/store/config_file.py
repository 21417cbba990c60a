"""A run's config.yaml. YAML that is cut short is still YAML, so the file shows where it ends."""

from __future__ import annotations

from pathlib import Path

from runner.core.findings import fault
from runner.core.settings import Config
from runner.store import migrate, yaml_files
from runner.usercode.frames import short

FIRST_LINE, LAST_LINE = "# The run's settings, down to the line `# end`.\n", "# end\n"


def dump(config: Config) -> str:
    return FIRST_LINE + yaml_files.dump(config) + LAST_LINE


def parse(text: str, file: Path) -> Config:
    """Refuses a part of a file, since defaults would take the place of what it has lost."""
    if text.startswith(FIRST_LINE):
        if f"\n{LAST_LINE}" in f"{text}\n":
            return yaml_files.parse(text, file)
    elif not migrate.is_cut_short(config := yaml_files.parse(text, file), text):
        return config
    help = "copy the file again; TensorBoard's Text tab holds the run's config too"
    raise fault("bad-run", f"{short(str(file))} has been cut short", help=help)
