"""Trial plays: how the probe opens an env, and plays it again with one thing changed."""

from __future__ import annotations

import pickle
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from runner.adapters.detect import detect
from runner.data.findings import Fault, Finding, Findings, Report
from runner.data.plan import BRIDGED
from runner.data.seeds import derive
from runner.data.settings import Settings
from runner.process.generators import get_globals, seed_globals, set_globals
from runner.resolver.probe.blame import Spies
from runner.resolver.probe.play import play
from runner.spaces.codecs import Codecs
from runner.store.format import Stream
from runner.usercode.config_dict import WatchedContext
from runner.usercode.imports import explain_play
from runner.vector.base import VectorEnv, VectorOptions
from runner.vector.create import create_vector_env
from runner.vector.factory import EnvFactory, WrappedEnv
from runner.vector.seats import AgentSpaces

BATCHED_COPIES = 7  # an odd number, which no axis of an observation is likely to equal


def ignore(finding: Finding) -> None:
    """The report for play whose findings are known already, or beside the point."""


class WatchedFactory(EnvFactory):
    """A factory that notes which keys of its config the env asks for, and if building draws."""

    context: WatchedContext
    context_class = WatchedContext
    draws = False  # from the global generators

    def build(self, seed: int, *others: Any) -> WrappedEnv:
        wrapped, after = super().build(seed, *others), get_globals()
        if self.settings.adapter.construction_seed is None and not self.stateless:
            seed_globals(seed)
            self.draws |= pickle.dumps(get_globals()) != pickle.dumps(after)
            set_globals(after)
        return wrapped


@dataclass
class Opener:
    """What opens small vector envs of one env. They fill one table of agents between them."""

    factory: WatchedFactory
    agent_spaces: AgentSpaces
    central_state: bool = False

    @classmethod
    def of(
        cls,
        factory: WatchedFactory,
        report: Report = ignore,
        *,
        as_bytes: bool = False,
        plain_actions: bool = True,
        central_state: bool = False,
    ) -> Opener:
        """For the API that is configured, or that the env shows. `report` hears of any doubt."""
        settings, api = factory.settings, _detect_api(factory, report)
        if api in BRIDGED and not factory.batched:
            factory = WatchedFactory(settings, api=api, peeled=factory.peeled)
        codecs = Codecs([], as_bytes, settings.adapter.mask_key)
        return cls(factory, AgentSpaces(api, codecs, plain_actions=plain_actions), central_state)

    def open(self, stream: int = 0, report: Report = ignore, number: int = 0) -> VectorEnv:
        """Two with one `stream` play the same seeds. With one `number` they are built alike."""
        settings, count = self.factory.settings, BATCHED_COPIES if self.factory.batched else 1
        options = VectorOptions(count, central_state=self.central_state, first_copy=number)
        seeds = (settings.seed, Stream.PROBE, stream)
        vector = create_vector_env(self.factory, self.agent_spaces, seeds, report, options)
        vector.set_attributes(settings.attributes_at(0))
        return vector

    def varied(self, peeled: int = 0, **changes: Any) -> Opener:
        """An opener without the outermost layers, with other `plain_actions`, or with `one_hot`."""
        settings: Settings = self.factory.settings
        plain_actions = changes.pop("plain_actions", self.agent_spaces.plain_actions)
        changes |= {"api": "auto"} if peeled else {}  # a wrapper may have changed it
        settings = replace(settings, adapter=replace(settings.adapter, **changes))
        return Opener.of(WatchedFactory(settings, peeled=peeled), plain_actions=plain_actions)

    def findings(self) -> list[Finding]:
        """What the survey's moves bring up, as far as the first fault."""
        found = Findings()
        try:
            with closing(self.open(0, found.add)) as vector:
                for half in range(2):
                    for _ in islice(play(vector, half), self.factory.settings.check.steps):
                        found.raise_faults()
        except Fault as failure:
            found.extend(failure.findings)
        return found.all()

    def plays_without_fault(self) -> bool:
        return all(finding.level != "error" for finding in self.findings())


def _detect_api(factory: EnvFactory, report: Report) -> str:
    """The API that the env follows: as configured, or else as a throwaway copy behaves."""
    if factory.api != "auto":
        return factory.api
    if factory.batched:
        return "batched"
    seed = derive(factory.settings.seed, Stream.DETECTION)
    wrapped = factory.build(seed)
    spies = Spies(wrapped)

    def report_at_step(finding: Finding) -> None:
        report(replace(finding, where=wrapped.where("step")))

    try:
        return detect(wrapped.env, seed, report_at_step)
    except (Exception, SystemExit) as error:
        finding = error.findings[0] if isinstance(error, Fault) else explain_play(error)
        placed = replace(finding, where=finding.where or wrapped.where("reset"))
        raise Fault(spies.reset_without_result() or placed) from None
    finally:
        wrapped.close()
