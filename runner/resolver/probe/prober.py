"""The probe's side of a check. It is served by a separate process, since envs hang and crash."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from runner.core.check import Check, ProbeOrder
from runner.core.facts import EnvFacts
from runner.core.findings import Fault, Finding
from runner.core.settings import AUTO
from runner.process.streams import any_character
from runner.process.watchdog import WATCHDOG
from runner.resolver.probe.misreadings import works_with
from runner.resolver.probe.probe import Probe
from runner.resolver.probe.readings import with_readings
from runner.resolver.probe.second_copy import check_second_copy
from runner.resolver.probe.shared_files import WatchedEnvs
from runner.resolver.probe.trials import WatchedFactory
from runner.usercode.file_events import hearing_of_files
from runner.usercode.inputs import InputWatch, hashes_of, users_modules
from runner.usercode.legacy import hooks
from runner.usercode.references import fingerprints_of
from runner.usercode.script_state import Values, lost_values, module_values

# Beside another copy, a call is taken to hang once it has had this many seconds, and this many
# times as long as any call before it. Or each run of such an env would wait out the whole timeout.
LEAST_PATIENCE, SLOWDOWN = 10, 50


class Prober:
    """The parts of a check, in their order. Each has a call, so that a crash ends only its own.

    `script_values` are those in the user's modules, in the process that asked for the check.
    """

    probe: Probe

    def __init__(self, order: ProbeOrder, script_values: Values) -> None:
        self.order, self.script_values = order, script_values
        self.step_timeout = order.settings.resources.step_timeout
        self.envs = WatchedEnvs()
        self.imported: Values = {}  # those in this process, before any play

    @contextmanager
    def _watching(self, seconds: float | None) -> Iterator[None]:
        with WATCHDOG.watching(seconds), any_character(), self.envs.in_use():
            yield

    def examine(self) -> Check:
        order, settings = self.order, self.order.settings
        watch = InputWatch(settings)
        with self._watching(self.step_timeout), hearing_of_files(watch.hear, self.envs.hear):
            try:
                factory = WatchedFactory(settings, self.envs)
            except Fault as failure:
                return Check(None, failure.findings)
            self.imported = module_values() if self.script_values else {}
            facts, findings = self._examine_and_repair(factory)
        contested = [each.overruled_by(settings.check.allow) for each in self.envs.findings()]
        findings += [] if order.one_at_a_time else contested
        data, sources = watch.hashes() | fingerprints_of(settings), list(self.probe.source_files())
        return Check(
            facts and replace(facts, inputs=hashes_of(users_modules()) | data),
            (*hooks.new_findings(sources), *findings),
            self.probe.episode,
            alone=order.alone,
            one_at_a_time=order.one_at_a_time,
            bytes_given=order.as_bytes is not None,
            only_for_seed=settings.seed if factory.import_draws else None,
            sources=hashes_of(sources),
        )

    def _examine_and_repair(self, factory: WatchedFactory) -> tuple[EnvFacts | None, list[Finding]]:
        """Plays again with the settings that each repair asks for, until none is left."""
        changes, made = dict[str, Any](), list[Finding]()
        while True:
            facts = self._examine_in_either_form(factory)
            repair = next(iter(self.probe.found.repairs()), None)
            if not repair and (other := self._other_reading(factory)):
                if other.level == "error":
                    return None, [*made, other]
                repair = other
            if not repair:
                episode = self.probe.episode
                self.probe.episode = episode and replace(episode, repairs=changes)
                return facts and replace(facts, repairs=changes), [*made, *self.probe.explained()]
            if any(repair.changes == earlier.changes for earlier in made):  # it did not help
                return None, [replace(repair, level="error")]
            made.append(repair)
            changes |= repair.changes
            factory = WatchedFactory(self.order.settings.with_adapter(changes), self.envs)

    def _other_reading(self, factory: WatchedFactory) -> Finding | None:
        faults, opener = self.probe.found.faults(), self.probe.opener
        is_ours = getattr(factory.call.target, "__module__", "") == "runner.environments.external"
        if not faults or factory.batched or self.order.one_copy or is_ours:
            return None
        api = opener.agent_spaces.api if opener else AUTO
        return with_readings(factory, self.order.seed, api, faults[0])

    def _examine_in_either_form(self, factory: WatchedFactory) -> EnvFacts | None:
        asked = factory.settings.adapter.plain_actions
        self.probe = Probe(factory, self.order, plain_actions=asked is not False)
        facts = self.probe.examine()
        opener = self.probe.opener if asked == AUTO else None
        # Python's ints are what most envs expect, but some call NumPy's methods on an action.
        if opener and works_with(opener, self.probe.found.faults(), plain_actions=False):
            self.probe = Probe(factory, self.order, plain_actions=False)
            facts = self.probe.examine()
        return facts

    def second_copy(self, slowest: float) -> Finding | None:
        patience = max(LEAST_PATIENCE, SLOWDOWN * slowest)
        with self._watching(self.step_timeout and min(self.step_timeout, patience)):
            probe = self.probe
            return check_second_copy(probe.thrifty_opener(), probe.repeats, fresh=probe.opener)

    def lost_values(self) -> list[Finding]:
        played = module_values() if self.imported else {}
        self.close()  # while the user's modules are as the envs know them
        settings = self.order.settings
        lost = lost_values(
            self.script_values, self.imported, played, settings.adapter.module_values
        )
        return [lost.overruled_by(settings.check.allow)] if lost else []

    def close(self) -> None:
        self.envs.close_in_time(self.step_timeout)
