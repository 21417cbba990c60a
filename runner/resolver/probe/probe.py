"""The probe's examination of an env, one copy at a time."""

from __future__ import annotations

import inspect
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from runner.core.check import ProbeOrder
from runner.core.facts import EnvFacts, name_of
from runner.core.findings import Fault, Finding, Findings, Report, fault, ignore
from runner.core.samples import mean
from runner.core.settings import AUTO
from runner.core.state import FailedEpisode
from runner.environments.adapters.layers import find, layers
from runner.environments.vector.base import VectorEnv
from runner.environments.vector.random_play import play
from runner.environments.vector.seats import AgentSpaces
from runner.environments.vector.serial import MOST_IDLE_STEPS, SerialVectorEnv
from runner.environments.vector.wrapped import WrappedEnv
from runner.process.events import Activity, tell
from runner.process.generators import get_globals
from runner.resolver.probe.blame import Blame
from runner.resolver.probe.footprint import Stopwatch, held_outside
from runner.resolver.probe.luck import luck_follows_seed
from runner.resolver.probe.misreadings import check_action_forms, require_usual_order, with_guess
from runner.resolver.probe.repeat import Repeats, check_repeats
from runner.resolver.probe.resets import check_reset_mask, reset_without_result, restarts_in_step
from runner.resolver.probe.scenarios import check_scenarios
from runner.resolver.probe.space_help import Mismatches, explain_change
from runner.resolver.probe.survey import Survey
from runner.resolver.probe.trials import Opener, WatchedFactory
from runner.resolver.probe.unread_keys import check_unread_keys
from runner.usercode.frames import source_of

FURTHER_COPIES = 4  # built only to compare their spaces, if copies differ in their play
MOST_READS = 1000  # of agents' spaces, after which only some episodes' are compared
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
    survey: Survey | None = None  # once its play has begun
    mismatches: Mismatches  # in that play
    repeats: Repeats  # once `run` has given facts
    draws_globally: bool  # in the survey's play

    def __init__(self, factory: WatchedFactory, order: ProbeOrder, plain_actions: bool) -> None:
        self.factory, self.settings, self.order = factory, factory.settings, order
        self.plain_actions, self.found = plain_actions, Findings(allowed=self.settings.check.allow)
        self.opener: Opener | None = None  # once the API is known
        self.as_bytes = order.as_bytes is not False  # whether images can be stored as uint8
        self.bytes_given = order.as_bytes is not None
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
        blame = opener and self.survey and Blame(opener, self.survey.wrapped)
        for position, finding in enumerate(findings):
            is_error = finding.level == "error"
            if blame and finding.code == "space-mismatch":
                finding = self.mismatches.explain(finding, blame)
            elif blame:
                finding = blame.with_culprit(finding)
            if is_error:
                finding = with_guess(finding, self.factory, api)
            findings[position] = finding
        return findings

    def source_files(self) -> Iterator[str]:
        """The files that define the env's classes."""
        env = self.survey.wrapped.env if self.survey else None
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
            raise self._explained_failure(failure, opener) from None
        if self.as_bytes and not self.bytes_given and survey.has_small_codes():
            self.found.add(SMALL_CODES)
            self.as_bytes = False
            return self.run()
        self.found.extend(survey.findings())
        vector = survey.vector
        wrapped, agents = survey.wrapped, dict(self.agent_spaces.agents)
        external = bool(held_outside() - held_before)
        costs = stopwatch.costs(self.factory.seconds, survey.steps / vector.count)
        if survey.lacks_masks:
            self.found.extend(survey.masks.findings(opener, raises=False))
        if self.found.repairs():
            return None
        self._compare_copies(opener, wrapped)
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
        # Only copies that are played side by side, each from its own seed, can share one.
        can_share = not (self.factory.batched or external or self.draws_globally or open_ended)
        can_share &= self.settings.may_share_seeds and not self.order.alone
        has_luck = (
            can_share
            and not (self.repeats.finding or self.found.faults())
            and luck_follows_seed(self.thrifty_opener().open(0), self.settings.check.steps)
        )
        rivalry, sides = survey.rivalry.verdict(survey.paid_alike)
        return EnvFacts(
            api=self.agent_spaces.api,
            call=self.factory.describe(),
            roles=tuple(self.agent_spaces.codecs.roles),
            agents=agents,
            open_ended=open_ended,
            masked=frozenset(survey.with_mask - survey.without_mask),
            state=vector.central_state.codec.space if vector.central_state.codec else None,
            as_bytes=self.as_bytes,
            source_hash=wrapped.source_hash(self.settings.adapter.module_values),
            plain_actions=self.plain_actions,
            episode_length=mean(survey.lengths),
            random_return=mean(survey.returns),
            lengths_vary=len(set(survey.lengths)) > 1,
            rows_per_step=survey.decisions / max(survey.steps, 1),
            metrics=tuple(vector.metrics.names),
            ids=tuple(self.agent_spaces.ids.values()) if self.settings.mapping.function else (),
            warm_up=survey.warm_up(),
            item_warm_up=survey.lists.warm_up(),
            pick=codecs.pick,
            pad_to=codecs.pad_to,
            copies=find(wrapped.env, "num_envs")
            if self.agent_spaces.api == "isaac" and not self.factory.takes_count
            else None,
            graph=list(codecs.graph),
            moving_bounds=codecs.moving_bounds,
            rivalry=rivalry,
            sides=sides,
            state_warm_up=survey.states,
            lookalikes=survey.lookalike_pairs(),
            imports_torch="torch" in sys.modules,
            probe_seed=self.order.seed,
            carries_state=self.repeats.carries_state,
            data_items=self.repeats.data_items,
            draws_globally=self.draws_globally,
            resets_in_step=vector.resets_in_step,
            own_rewards=survey.own_rewards,
            same_rewards=len(survey.some_rewards) < 2,
            one_purse=survey.paid_alike and survey.episodes > 0 and any(survey.earned.values()),
            wait_for_pay=0
            if survey.paid_early
            else max(survey.lengths, default=0) * any(survey.earned.values()),
            luck_of_seed=has_luck,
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
        self.found.add(finding)
        if self.found.faults() and self.survey and not self.episode:
            self.episode = self.survey.vector.explain(Fault(finding)).episode

    def _survey(self, stopwatch: Stopwatch) -> tuple[Survey, bool]:
        """Play for `check.steps`. Also say whether new ids were still turning up at the end."""
        vector, budget = self._open(0, self._report), self.settings.check.steps
        assert self.opener
        require_usual_order(self.opener, vector.env_copy(0).wrapped)
        self.mismatches, generators = Mismatches(vector), pickle.dumps(get_globals())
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
                self.mismatches.watch(timestep, self.found.faults())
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
        settings, asked = self.settings, self.settings.adapter.new_ids
        # A critic with a slot for each agent would fail on the first id that the check has missed.
        has_slots = self.order.central_state and not vector.central_state.codec
        can_share = settings.mapping.kind in ("shared", "by_prefix") and not settings.model.agent_id
        growing = growing or (grown and has_slots and can_share and asked == AUTO)
        return survey, ids_collide or asked is True or (growing and not closed)

    def _explained_failure(self, failure: Fault, opener: Opener) -> Fault:
        """The fault that has ended the survey, or the one that is behind it."""
        first = failure.findings[0]
        if not (survey := self.survey):
            return failure
        if first.code == "exception" and survey.lacks_masks:
            self.found.extend(survey.masks.findings(opener, raises=True))
        if first.code in ("exception", "reset-returns-nothing") and survey.vector.method == "reset":
            return reset_without_result(survey.vector.env_copy(0).wrapped) or failure
        if first.code == "space-changed" and not self.factory.batched:
            with suppress(Exception):  # which only costs the help a line
                vector = self._open(0, self._report)
                assert isinstance(vector, SerialVectorEnv)
                failure.amend(explain_change(first, vector.env_copy(0).adapter))
        return survey.lists.explain(failure)

    def _compare_copies(self, opener: Opener, wrapped: WrappedEnv) -> None:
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
            where = wrapped.where("step")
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
