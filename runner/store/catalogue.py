"""The runs below a folder, each from a glance at its smallest files. It imports little."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import yaml

from runner.core.findings import fault
from runner.store.yaml_files import Loader

RUN_FILES = {"config.yaml", "provenance.json", "metrics.jsonl", "summary.json"}
OUTPUTS, LAST = "outputs", "last"
NEAR = 2  # levels of the working directory that are searched, beside all of `outputs`
STATES = {"interrupted": "stopped", "finished": "finished", "failed": "failed"}
TAIL = 2**18  # bytes at the end of a log, which hold its last line


@dataclass(frozen=True)
class ListedRun:
    """One run in a list. What a damaged file would have told is missing."""

    dir: Path

    def __fspath__(self) -> str:
        return str(self.dir)

    def setting(self, key: str) -> Any:
        """The value of a dotted key in its config. It raises KeyError if there is none."""
        section = re.escape(key.partition(".")[0])
        found = re.search(rf"^{section}:.*\n(?:[ -].*\n|\n)*", self._config, re.MULTILINE)
        value = _parsed(found[0]) if found else None  # whole configs would take seconds to parse
        for name in key.split("."):
            entries = value.items() if isinstance(value, dict) else ()
            value = {str(each): entry for each, entry in entries}[name]
        return value

    @property
    def name(self) -> str:
        with suppress(KeyError):
            return "" if (name := self.setting("name")) is None else str(name)
        return ""

    @property
    def env(self) -> str:
        """Its id in a registry, or else the name of its class."""
        for key in ("env.id", "env.scenario", "env._target_"):
            with suppress(KeyError):
                text = str(self.setting(key))
                return re.split("[.:]", text)[-1] if key.endswith("_") else text
        return ""

    @cached_property
    def overrides(self) -> list[str]:
        typed = _parsed(self._text("overrides.yaml"))
        return list(map(str, typed)) if isinstance(typed, list) else []

    @cached_property
    def state(self) -> str:
        """One of running, finished, stopped and failed. A run that was killed has stopped."""
        if state := STATES.get(str(self._summary.get("status"))):
            return state
        from runner.store.lock import is_held

        return "running" if is_held(self.dir) else "stopped"

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """Each tag's latest value, and `steps`. A live run's log is ahead of its summary."""
        if self.state == "running":
            with (
                suppress(OSError, ValueError, IndexError),
                open(self.dir / "metrics.jsonl", "rb") as log,
            ):
                log.seek(max(0, log.seek(0, os.SEEK_END) - TAIL))
                return dict(json.loads(log.read().split(b"\n")[-2]))
        return {**self._summary.get("metrics", {}), "steps": self._summary.get("steps", 0)}

    @cached_property
    def began(self) -> float:
        """When it was started or last resumed, in seconds since 1970."""
        with suppress(OSError):
            return os.stat(os.path.join(self.dir, "config.yaml")).st_mtime
        return 0.0

    @cached_property
    def _config(self) -> str:
        return self._text("config.yaml")

    @cached_property
    def _summary(self) -> dict[str, Any]:
        with suppress(ValueError, TypeError):
            return dict(json.loads(self._text("summary.json")))
        return {}

    def _text(self, name: str) -> str:
        path = os.path.join(self.dir, name)
        with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read()
        return ""


@lru_cache
def _parsed(text: str) -> Any:
    with suppress(yaml.YAMLError, ValueError):
        return yaml.load(text, Loader)
    return None


def holds_run(files: list[str]) -> bool:
    """One such file proves nothing: a user's conf/ may hold a config.yaml too."""
    return len(RUN_FILES.intersection(files)) > 1


def runs_below(root: Path | None) -> list[ListedRun]:
    """Oldest first. With no root, those in `outputs` and near the working directory."""
    if root and not root.is_dir():
        raise fault("bad-run", f"{root} is not a folder")
    found = _folders(root) if root else [*_folders(Path(OUTPUTS)), *_folders(Path(), NEAR)]
    return sorted(map(ListedRun, dict.fromkeys(found)), key=lambda run: (run.began, run.dir))


def _folders(root: Path, deepest: float = float("inf")) -> Iterator[Path]:
    for name, children, files in os.walk(root):
        if is_run := holds_run(files):
            yield Path(name)
        is_end = is_run or name.count(os.sep) >= deepest
        children[:] = [] if is_end else [child for child in children if child[0] != "."]


def run_named(place: str | os.PathLike[str]) -> Path:
    """That path; or for the word `last`, the newest run, unless a folder has that name."""
    if place != LAST or os.path.exists(LAST):
        return Path(place)
    if not (runs := runs_below(None)):
        message = f"there is no run in {OUTPUTS}, or within {NEAR} levels of the working directory"
        raise fault("bad-run", message, help=f"name the run's folder in place of `{LAST}`")
    return runs[-1].dir
