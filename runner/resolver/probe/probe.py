"""The probe's examination of an env, one copy at a time."""

from __future__ import annotations

import copy
import inspect
import pickle
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from runner.core.check import ProbeOrder
from runner.core.facts import EnvFacts, name_of
from runner.core.findings import Fault, Finding, Findings, Report, fault
from runner.core.state import FailedEpisode
from runner.environments.adapters.layers import layers
from runner.environments.vector.base import VectorEnv
from runner.environments.vector.random_play import play
from runner.environments.vector.seats import AgentSpaces
from runner.environments.vector.serial import MOST_IDLE_STEPS, SerialVectorEnv
from runner.environments.vector.timestep import TimeStep
from runner.environments.vector.wrapped import WrappedEnv
from runner.process.generators import get_globals
from runner.process.news import Activity, tell
from runner.resolver.probe.blame import Spies, explain_change, explain_mismatch
from runner.resolver.probe.footprint import Stopwatch, held_outside
from runner.resolver.probe.misreadings import check_action_forms, cure, with_guess
from runner.resolver.probe.peeling import PEELED, with_culprit
from runner.resolver.probe.repeat import Repeats, check_repeats
from runner.resolver.probe.resets import check_reset_mask, restarts_in_step
from runner.resolver.probe.scenarios import check_scenarios
from runner.resolver.probe.survey import Survey
from runner.resolver.probe.trials import BATCHED_COPIES, Opener, WatchedFactory, ignore
from runner.resolver.probe.unread_keys import check_unread_keys
from runner.store.format import stored_source_hash
from runner.usercode.frames import source_of

FURTHER_COPIES = 4  # built only to compare their spaces, if copies differ in their play
MOST_SAMPLES = 256
MOST_READS = 1000  # of agents' spaces, after which only some episodes' are compared
MOST_PEELED = 3  # findings for which the layers are played one by one
SMALL_CODES = Finding(
    "small-codes",
    "an observation is declared as an image, but holds small codes; it is normalised like other"
    " numbers, and not divided by 255",
    "note",
)


class Probe:
    """One examination of an env, by random play through the code that training uses.

    It surveys the env's agents, spaces and metrics, then checks that copies of it agree, and repeat
    from a seed. After an error it plays on where it can, so that one report names every cause.
    """

    agent_spaces: AgentSpaces  # filled as `run` meets agents
    surveyed: VectorEnv  # the one that `_survey` plays
    survey: Survey | None  # of that play, once it has begun
    repeats: Repeats  # once `run` has given facts
    draws_globally: bool  # in the survey's play

    def __init__(self, factory: WatchedFactory, order: ProbeOrder, plain_actions: bool) -> None:
        self.factory, self.settings, self.order = factory, factory.settings, order
        self.plain_actions, self.found = plain_actions, Findings(allowed=self.settings.check.allow)
        self.opener: Opener | None = None  # once the API is known
        self.as_bytes = order.as_bytes is not False  # whether images can be stored as uint8
        self.bytes_given = order.as_bytes is not None
        self.samples: defaultdict[int, list[Any]] = defaultdict(list)  # raw observations, by role
        self.mismatched = False  # whether a space-mismatch still needs explaining
        self.fitting: dict[str, None] = {}  # agents that were seen to fit while others did not
        self.finished_apart = False  # whether some copies of a batched env finished before others
        self.episode: FailedEpisode | None = None  # the first in which an error was found

    def examine(self) -> EnvFacts | None:
        """The env's facts, unless a fault stops play. All findings go to `found`."""
        try:
            return self.run()
        except Fault as failure:
            self.found.extend(failure.findings)
            self.episode = failure.episode or self.episode
            return None

    def explained(self) -> list[Finding]:
        """The findings, each with the layer that causes it and any guess of ours behind it."""
        opener, findings = self.opener, self.found.all()
        api = opener.agent_spaces.api if opener else None
        help = cure(opener, self.found.faults()) if opener else ""
        peeled = [finding for finding in findings if finding.code in PEELED][:MOST_PEELED]
        for position, finding in enumerate(findings):
            if help and finding.level == "error":
                finding = replace(finding, help=help)
            elif opener and finding in peeled:
                with suppress(Fault):
                    finding = with_culprit(finding, opener)
            if finding.level == "error" and not help:
                finding = with_guess(finding, self.factory, api)
            findings[position] = finding
        return findings

    def source_files(self) -> Iterator[str]:
        """The files that define the env's classes."""
        env = self.surveyed.env_copy(0).wrapped.env if hasattr(self, "surveyed") else None
        for cls in (base for layer in layers(env) for base in type(layer).__mro__):
            with suppress(OSError, TypeError):
                yield inspect.getfile(cls)

    def run(self) -> EnvFacts | None:
        """The env's facts, unless a repair must come first. A finding that stops play is raised."""
        held_before, stopwatch = held_outside(), Stopwatch()
        self.opener = opener = Opener.of(
            self.factory,
            self.order.seed,
            self.order.one_copy,
            self.found.add,
            as_bytes=self.as_bytes,
            plain_actions=self.plain_actions,
            central_state=self.order.central_state,
        )
        self.factory, self.agent_spaces = opener.factory, opener.agent_spaces
        codecs = self.agent_spaces.codecs
        self.survey = None
        try:
            survey, open_ended = self._survey(stopwatch)
        except Fault as failure:
            if not self.as_bytes and codecs.as_bytes:
                return self.run()  # an image held fractions: again, keeping the real values
            with suppress(Fault):  # an ignored mask shows only later, as some other fault
                self.found.extend(self._check_reset_mask())
            if self.survey and self.survey.lacks_masks and failure.findings[0].code == "exception":
                self.found.extend(self.survey.masks.findings(opener, raises=True))
            explained = self.survey.lists.explain(failure) if self.survey else failure
            raise self._suggest_largest_space(self._blame_reset(explained)) from None
        finally:
            self._explain_mismatches()
        if self.as_bytes and not self.bytes_given and survey.has_small_codes():
            self.found.add(SMALL_CODES)
            self.as_bytes = False
            return self.run()
        self.found.extend(survey.findings())
        vector = survey.vector
        wrapped, agents = vector.env_copy(0).wrapped, dict(self.agent_spaces.agents)
        external = bool(held_outside() - held_before)
        costs = stopwatch.costs(self.factory.seconds, survey.steps / vector.count)
        if survey.lacks_masks:
            self.found.extend(survey.masks.findings(opener, raises=False))
        if self.found.repairs():
            return None
        self._compare_copies(opener)
        if self.found.repairs():
            return None
        self.found.extend(check_unread_keys(self.factory, wrapped.env))
        if self.settings.train.scenarios and not self.found.faults():
            played = self.thrifty_opener().open(0, self.found.add)
            self.found.extend(check_scenarios(played))
            agents = dict(self.agent_spaces.agents)
        may_restart = self.agent_spaces.api == "batched" and 0 < survey.episodes < survey.steps
        if may_restart and restarts_in_step(self._open(), 2 * self.settings.check.steps):
            vector.note_reset_in_step()
        if self.factory.replaced and not opener.reuses:
            self._compare_with_unbatched_form()
        return EnvFacts(
            api=self.agent_spaces.api,
            call=self.factory.describe(),
            roles=tuple(self.agent_spaces.codecs.roles),
            agents=agents,
            open_ended=open_ended,
            masked=frozenset(survey.with_mask - survey.without_mask),
            state=vector.central_state.codec.space if vector.central_state.codec else None,
            as_bytes=self.as_bytes,
            source_hash=stored_source_hash(
                wrapped.source_hash(self.settings.adapter.module_values)
            ),
            plain_actions=self.plain_actions,
            episode_length=survey.steps / survey.episodes if survey.episodes else None,
            lengths_vary=len(survey.lengths) > 1,
            rows_per_step=survey.decisions / max(survey.steps, 1),
            metrics=tuple(vector.metrics.names),
            ids=tuple(self.agent_spaces.ids.values()) if self.settings.mapping.function else (),
            warm_up=survey.warm_up(),
            item_warm_up=survey.lists.warm_up(),
            pick=codecs.pick,
            state_warm_up=survey.states,
            lookalikes=survey.lookalike_pairs(),
            imports_torch="torch" in sys.modules,
            probe_seed=self.order.seed,
            carries_state=self.repeats.carries_state,
            data_items=self.repeats.data_items,
            draws_globally=self.draws_globally,
            resets_in_step=vector.resets_in_step,
            own_rewards=survey.own_rewards,
            unpaid=tuple(a for a in agents if survey.earned and a not in survey.earned),
            cancelling_rewards=survey.cancelling_rewards,
            per_step_metrics=survey.metrics.names(survey.metrics.per_step),
            outcome_metrics=survey.metrics.outcomes(),
            agents_metrics=survey.metrics.names(survey.metrics.of_agents),
            foreseen_metrics=survey.metrics.foreseen(),
            mask_form=codecs.mask_form,
            fingerprint=None if self.factory.batched else self.repeats.fingerprint,
            built_once=self.order.one_copy,
            external=external,
            costs=costs,
        )

    def _open(self, stream: int = 0, report: Report = ignore) -> VectorEnv:
        assert self.opener
        return self.opener.open(stream, report)

    def _report(self, finding: Finding) -> None:
        """Take a finding from the survey's play."""
        if self.agent_spaces.codecs.as_bytes and finding.code == "not-bytes":
            self.as_bytes = False
            raise Fault(finding)
        self.mismatched |= finding.code == "space-mismatch"
        self.found.add(finding)
        if self.found.faults() and not self.episode:
            self.episode = self.surveyed.explain(Fault(finding)).episode

    def _survey(self, stopwatch: Stopwatch) -> tuple[Survey, bool]:
        """Play for `check.steps`. Also say whether new ids were still turning up at the end."""
        vector, budget = self._open(0, self._report), self.settings.check.steps
        self.surveyed, generators = vector, pickle.dumps(get_globals())
        survey = self.survey = Survey(vector)
        agents_at_halfway = reads = 0
        ids_collide = False
        # Two halves, so that a second reset is seen even if episodes are long.
        for half in range(2):
            agents_at_halfway, moves = len(self.agent_spaces.agents), 0
            timesteps = stopwatch.timing(play(vector, half, chosen=survey.actions))
            for count, timestep in enumerate(timesteps):
                after_reset = vector.method == "reset"
                survey.watch(timestep, after_reset)
                self._sample_mismatches(vector, timestep)
                self.finished_apart |= 0 < len(timestep.finished) < vector.count
                if count < 4 or (after_reset and reads < MOST_READS) or count % 50 == 0:
                    vector.check_spaces(0)
                    reads += len(vector.due())
                    # Different ids get one name if they are objects without a repr.
                    ids = getattr(vector.env_copy(0), "seats", ())
                    ids_collide |= len(set(map(name_of, ids))) < len(ids)
                if not after_reset and (timestep.due or len(timestep.finished)):
                    moves += 1
                    if moves % 10 == 0:
                        done = half * (budget // 2) + moves
                        tell(Activity("playing", f"at random, step {done:,} of {budget:,}"))
                if moves >= budget // 2 or count > budget + MOST_IDLE_STEPS:
                    break
        self.draws_globally = pickle.dumps(get_globals()) != generators
        adapter = getattr(vector.env_copy(0), "adapter", None)
        grown = set(self.agent_spaces.agents) != survey.initial_agents
        closed = adapter is None or (adapter.declared()[1] and not grown)
        grew_late = len(self.agent_spaces.agents) > agents_at_halfway
        growing = grew_late or (grown and not survey.episodes)
        return survey, ids_collide or (growing and not closed)

    def _sample_mismatches(self, vector: VectorEnv, timestep: TimeStep) -> None:
        """Keep observations that miss their space, to infer the space that they call for."""
        blamed = {a for f in self.found.faults() if f.code == "space-mismatch" for a in f.agents}
        if not blamed:
            return
        for group in timestep.due:
            for seat in group.seats.tolist():
                samples = self.samples[vector.seats.role[seat]]
                if (name := name_of(vector.seats.ids[seat])) not in blamed:
                    self.fitting[name] = None
                elif len(samples) < MOST_SAMPLES:
                    samples.append(copy.deepcopy(vector.view(seat)[0]))

    def _play_with_spies(self, on_finding: Callable[[Finding, VectorEnv, Spies], None]) -> Spies:
        """Play the survey's first moves again, with a spy on each layer, until a fault."""
        vector: VectorEnv
        spies: Spies
        vector = self._open(0, lambda finding: on_finding(finding, vector, spies))
        spies = Spies(vector.env_copy(0).wrapped)
        with suppress(Fault):
            for _ in islice(play(vector, 0), self.settings.check.steps if self.mismatched else 1):
                pass
        return spies

    def _blame_reset(self, failure: Fault) -> Fault:
        """The fault of a layer whose `reset` returns nothing, if that is behind this one."""
        if failure.findings[0].code in ("exception", "reset-returns-nothing"):
            with suppress(Fault):
                if finding := self._play_with_spies(lambda *_: None).reset_without_result():
                    return Fault(finding)
        return failure

    def _suggest_largest_space(self, failure: Fault) -> Fault:
        """For an action space that changes, add the largest one to the help."""
        if (finding := failure.findings[0]).code == "space-changed" and not self.factory.batched:
            # A failure here only costs the help a line.
            with suppress(Exception):
                vector = self._open(0, self._report)
                assert isinstance(vector, SerialVectorEnv)
                failure.amend(explain_change(finding, vector.env_copy(0).adapter))
        return failure

    def _explain_mismatches(self) -> None:
        """Give each space-mismatch the layer that causes it, and the space that would fit."""
        if not self.mismatched:
            return
        culprits: dict[Any, tuple[WrappedEnv, Any, str]] = {}

        def find_culprit(finding: Finding, vector: VectorEnv, spies: Spies) -> None:
            if finding.code == "space-mismatch" and finding.identity not in culprits:
                agent = next(a for a in vector.seats.ids if name_of(a) == finding.agents[0])
                blamed = spies.culprit(
                    finding, agent, self.agent_spaces.api, self.agent_spaces.codecs.mask_key
                )
                culprits[finding.identity] = spies.wrapped, *blamed

        wrapped = self._play_with_spies(find_culprit).wrapped
        roles = list(self.agent_spaces.codecs.roles)
        for finding in self.found.all():
            if finding.code == "space-mismatch" and self.agent_spaces.api == "batched":
                help = f"put the copies, of which the check makes {BATCHED_COPIES}, on each array's"
                help += " first axis, also when reset restarts only some; the space is one copy's"
                self.found.amend(finding, replace(finding, help=help))
            elif finding.code == "space-mismatch" and self.factory.batched:
                help = "if the observations are right, add adapter.infer_observations=true"
                self.found.amend(finding, replace(finding, help=help))
            elif finding.code == "space-mismatch" and finding.agents:
                role = self.agent_spaces.agents[finding.agents[0]]
                blamed = culprits.get(finding.identity, (wrapped, wrapped.env, ""))
                others = (agent for agent in self.fitting if agent not in finding.agents)
                fitting = [agent for agent in others if self.agent_spaces.agents[agent] == role]
                explained = explain_mismatch(
                    finding, *blamed, self.samples[role], roles[role].observation, fitting
                )
                self.found.amend(finding, explained)
        self.mismatched = False

    def _compare_copies(self, opener: Opener) -> None:
        """Check that further copies have the same spaces, and repeat from a seed."""

        def report_new(finding: Finding) -> None:
            if finding.code != "space-mismatch" or not self.found.faults():  # or it is a repeat
                self.found.add(finding)

        alone = self.order.alone or self.factory.batched
        self.repeats = repeats = check_repeats(opener, report_new, alone)
        if repeats.finding:
            self.found.add(repeats.finding)
        may_differ = not repeats.reproducible or (repeats.finding and self.factory.draws)
        further_copies = 1 if self.factory.batched else FURTHER_COPIES if may_differ else 0
        for stream in range(1, 1 + further_copies):
            next(play(self._open(stream, report_new), 0))
        self.found.extend(self._check_reset_mask())
        if repeats.reproducible and not self.found.faults():
            where = repeats.wrapped.where("step")
            self.found.extend(check_action_forms(self.thrifty_opener(), where, repeats.play))

    def thrifty_opener(self) -> Opener:
        """One that plays the last copy again, if that is as good as a new one."""
        assert self.opener
        return replace(self.opener, reuses=self.opener.reuses or not self.repeats.finding)

    def _check_reset_mask(self) -> Iterator[Finding]:
        if self.finished_apart:
            vector = self._open()  # the survey has made the same moves
            yield from check_reset_mask(vector, self.settings.check.steps)

    def _compare_with_unbatched_form(self) -> None:
        """Refuse a batched form whose agents or spaces differ from the env that it replaces."""
        factory = WatchedFactory(self.settings, self.factory.envs, unbatched=True)
        opener = Opener.of(factory, self.order.seed, reuses=False)
        next(play(opener.open(1), 0))
        unbatched = opener.agent_spaces.roles_by_agent()
        batched = self.agent_spaces.roles_by_agent()
        if names := [
            name for name in unbatched | batched if unbatched.get(name) != batched.get(name)
        ]:
            expected, got = (
                f"{role.observation} -> {role.action}" if role else "no such agent"
                for role in (unbatched.get(names[0]), batched.get(names[0]))
            )
            raise fault(
                "copies-disagree",
                f"{self.factory.replaced} and its batched_form differ in their agents or spaces",
                where=source_of(self.factory.call.target),
                agents=tuple(names),
                expected=expected,
                got=got,
                help="both get the same arguments, so give them the same defaults too",
            )
