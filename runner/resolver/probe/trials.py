"""Trial plays: how the probe opens an env, and plays it again with one thing changed."""

from __future__ import annotations

import pickle
import time
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from runner.core.facts import BRIDGED
from runner.core.findings import Fault, Finding, Findings, Report, ignore
from runner.core.seeds import Stream, derive
from runner.core.settings import Settings
from runner.environments.adapters.detect import detect
from runner.environments.spaces.codecs import Codecs
from runner.environments.vector.base import VectorEnv, VectorOptions
from runner.environments.vector.create import create_vector_env
from runner.environments.vector.factory import EnvFactory
from runner.environments.vector.random_play import play
from runner.environments.vector.seats import AgentSpaces
from runner.environments.vector.wrapped import WrappedEnv
from runner.process.generators import get_globals, seed_globals, set_globals
from runner.resolver.probe.resets import reset_without_result
from runner.usercode.config_dict import WatchedContext
from runner.usercode.imports import explain_play

BATCHED_COPIES = 7  # an odd number, which no axis of an observation is likely to equal


class WatchedFactory(EnvFactory):
    """A factory that notes which keys of its config the env asks for, and how building goes."""

    context: WatchedContext
    context_class = WatchedContext
    import_draws = draws = False  # from the global generators
    seconds = 0.0  # of the latest construction

    def _import(self) -> list[Any]:
        targets = super()._import()
        self.import_draws = _has_drawn(derive(self.settings.seed, Stream.IMPORT))
        return targets

    def _construct(self, seed: int, *others: Any) -> WrappedEnv:
        start = time.perf_counter()
        wrapped = super()._construct(seed, *others)
        self.seconds = time.perf_counter() - start
        if self.settings.adapter.construction_seed is None:
            self.draws |= _has_drawn(seed)
        return wrapped


def _has_drawn(seed: int) -> bool:
    """Whether the global generators have moved since they got that seed."""
    now = get_globals()
    seed_globals(seed)
    seeded = get_globals()
    set_globals(now)
    return pickle.dumps(seeded) != pickle.dumps(now)


@dataclass
class Opener:
    """What opens small vector envs of one env. They fill one table of agents between them.

    Opening one ends the one before. Its copy is closed, or if the opener `reuses`, played again.
    """

    factory: WatchedFactory
    agent_spaces: AgentSpaces
    seed: int
    reuses: bool = False
    central_state: bool = False

    @classmethod
    def of(
        cls,
        factory: WatchedFactory,
        seed: int,
        reuses: bool,
        report: Report = ignore,
        *,
        as_bytes: bool = False,
        plain_actions: bool = True,
        central_state: bool = False,
    ) -> Opener:
        """For the API that is configured, or that the env shows. `report` hears of any doubt."""
        settings, api = factory.settings, _detect_api(factory, seed, reuses, report)
        if api in BRIDGED and not factory.batched:
            factory = WatchedFactory(settings, factory.envs, api=api, peeled=factory.peeled)
        codecs = Codecs.empty(settings.adapter, as_bytes)
        agent_spaces = AgentSpaces(api, codecs, plain_actions=plain_actions)
        return cls(factory, agent_spaces, seed, reuses, central_state)

    def open(self, stream: int = 0, report: Report = ignore, number: int = 0) -> VectorEnv:
        """Two with one `stream` play the same seeds. With one `number` they are built alike."""
        _make_room(self.factory, self.reuses)
        return self.open_beside(stream, report, number)

    def open_beside(self, stream: int, report: Report = ignore, number: int = 0) -> VectorEnv:
        """With a new copy, while those before it stay in use."""
        settings, count = self.factory.settings, BATCHED_COPIES if self.factory.batched else 1
        options = VectorOptions(
            count,
            central_state=self.central_state,
            may_skip=settings.resources.skip_episodes,
            first_copy=number,
        )
        seeds = (self.seed, Stream.PROBE, stream)
        vector = create_vector_env(self.factory, self.agent_spaces, seeds, report, options)
        vector.set_attributes(settings.attributes_at(0))
        return vector

    def build(self) -> WrappedEnv:
        """A copy with no vector env around it."""
        _make_room(self.factory, self.reuses)
        return self.factory.build(self.seed)

    def varied(self, peeled: int = 0, **changes: Any) -> Opener:
        """An opener without the outermost layers, or with other adapter settings."""
        settings: Settings = self.factory.settings
        plain_actions = changes.pop("plain_actions", self.agent_spaces.plain_actions)
        changes["api"] = "auto" if peeled else self.agent_spaces.api  # a wrapper may change it
        settings = replace(settings, adapter=replace(settings.adapter, **changes))
        factory = WatchedFactory(settings, self.factory.envs, peeled=peeled)
        return Opener.of(factory, self.seed, self.reuses, plain_actions=plain_actions)

    def findings(self) -> list[Finding]:
        """What the survey's moves bring up, as far as play can go on."""
        found = Findings()
        try:
            vector = self.open(0, found.add)
            for half in range(2):
                for _ in islice(play(vector, half), self.factory.settings.check.steps):
                    pass
        except Fault as failure:
            found.extend(failure.findings)
        return found.all()

    def plays_without_fault(self) -> bool:
        return all(finding.level != "error" for finding in self.findings())


def _make_room(factory: EnvFactory, reuses: bool) -> None:
    if reuses:
        factory.envs.release()
    else:
        factory.envs.close()


def _detect_api(factory: EnvFactory, seed: int, reuses: bool, report: Report) -> str:
    """The API that the env follows: as configured, or else as a throwaway copy behaves."""
    if factory.api != "auto":
        return factory.api
    if factory.batched:
        return "batched"
    seed = derive(seed, Stream.DETECTION)
    _make_room(factory, reuses)
    wrapped = factory.build(seed)

    def report_at_step(finding: Finding) -> None:
        report(replace(finding, where=wrapped.where("step")))

    try:
        return detect(wrapped.env, seed, report_at_step, factory.settings.first_scenario)
    except (Exception, SystemExit) as error:
        finding = error.findings[0] if isinstance(error, Fault) else explain_play(error)
        placed = replace(finding, where=finding.where or wrapped.where("reset"))
        raise reset_without_result(wrapped) or Fault(placed) from None
