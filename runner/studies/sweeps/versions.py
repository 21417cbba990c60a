"""Versions of a sweep's job: one config, trained with other variables, code or data."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator

from runner.store.folder import RunFolder
from runner.usercode.inputs import hashes_of


def names_of_versions(name: str) -> Iterator[str]:
    """Such as seed-0, seed-0_v2, seed-0_v3."""
    return itertools.chain([name], (f"{name}_v{number}" for number in itertools.count(2)))


class PresentFiles:
    """The user's code and data as they are now. Each file is read once, however many jobs ask."""

    def __init__(self) -> None:
        self.hashes: dict[str, str | None] = {}

    def outdate(self, job: RunFolder, env_source: str = "") -> bool:
        """Whether the job has finished on others. An unfinished one goes on, as after a fix.

        `env_source` is the hash of the env's class, which also covers one that is installed.
        """
        if job.summary()["status"] != "finished":
            return False
        if env_source and job.env_sources()[-1:] not in ([], [env_source]):
            return True
        project = job.project()
        return any(
            (self._hash(name) or self._hash(os.path.join(project.working_folder, name))) != last
            for name, (*_, last) in job.inputs().items()
            if name not in (f"${variable}" for variable in project.variables)  # the job sets those
        )

    def _hash(self, name: str) -> str | None:
        if name not in self.hashes:
            self.hashes[name] = hashes_of([name]).get(name)
        return self.hashes[name]
