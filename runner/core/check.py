"""The check of an env: what the probe is asked, and what it answers."""

from __future__ import annotations

from dataclasses import dataclass, field

from runner.core.facts import EnvFacts
from runner.core.findings import Finding
from runner.core.settings import Settings
from runner.core.state import FailedEpisode


@dataclass(frozen=True)
class ProbeOrder:
    """What the probe is to examine, and how."""

    settings: Settings
    central_state: bool
    as_bytes: bool | None = None  # how weights that will be loaded saw images
    seed: int = 0  # of its play. It is not the run's, so that all seeds can share one check
    variables: tuple[tuple[str, str], ...] = ()  # of the environment, as the config sets them
    one_copy: bool = False  # it builds a single copy, and plays that again and again

    @property
    def alone(self) -> bool:
        """Whether training will hold only one copy in each process."""
        return self.settings.resources.envs_per_worker == 1

    @property
    def one_at_a_time(self) -> bool:
        """Whether training will have only one copy in all."""
        return self.alone and self.settings.resources.workers in (0, 1)


@dataclass(frozen=True)
class Check:
    """What the probe has found."""

    facts: EnvFacts | None  # None if play could not go on
    findings: tuple[Finding, ...]
    episode: FailedEpisode | None = None  # the first with an error
    alone: bool = False  # no two copies were tried side by side
    one_at_a_time: bool = False  # nor was it asked whether they write over one file
    bytes_given: bool = False  # the order's `as_bytes` settled what the probe would have chosen
    only_for_seed: int | None = None  # the run's, if importing the env draws random numbers
    sources: dict[str, str] = field(default_factory=dict)  # hashes of the env's classes' files

    @property
    def passed(self) -> bool:
        return self.facts is not None and all(f.level != "error" for f in self.findings)
