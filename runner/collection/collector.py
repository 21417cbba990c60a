"""Plays some env copies with a team of policies: for a batch, or for an evaluation."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from runner.collection.decisions import NO_ROW, DecisionTable
from runner.collection.episode_stats import EpisodeStats
from runner.data.batch import Batch
from runner.data.findings import Fault, Finding, as_fault, fault, nearest
from runner.data.plan import Plan, name_of
from runner.data.seeds import derive, generator
from runner.matchmaking.mappings import Episode, Mapper
from runner.policies.policy_set import PolicySet
from runner.process.generators import get_globals, set_globals
from runner.process.watchdog import WATCHDOG
from runner.store.format import Stream, read_episode_log, write_episode_log
from runner.vector.base import Tick, VectorOptions
from runner.vector.create import create_vector_env
from runner.vector.factory import EnvFactory
from runner.vector.seats import AgentSpaces


class Collector:
    """`stream` names its random streams; `max_steps` cuts episodes."""

    def __init__(
        self,
        plan: Plan,
        team: PolicySet,
        stream: tuple[int | str, ...],
        count: int,
        max_steps: int | None = None,
        render: bool = False,
        views: bool = True,
    ) -> None:
        self.plan, self.team, self.stream, settings = plan, team, stream, plan.settings
        self.findings: dict[Any, Finding] = {}
        factory = EnvFactory(settings, render)
        agent_spaces = AgentSpaces.of(plan.env, settings.adapter.mask_key)
        if plan.env.api == "batched" and not factory.batched:  # its plain form, which can draw
            agent_spaces.api = "parallel"
        options = VectorOptions(count, max_steps, plan.central, views)
        self.vector = create_vector_env(factory, agent_spaces, stream, self._report, options)
        self.mapper = Mapper(settings.mapping, list(plan.env.agents))
        self.rng = generator(*stream, Stream.ACTIONS)
        self.greedy = False
        self.watch: Callable[[Tick, np.ndarray | None], None] | None = None  # gets the actions
        self.begun = 0
        self.numbers = np.zeros(count, int)  # of each copy's episode, in the order of beginning
        self.seconds = {"env": 0.0, "acting": 0.0}
        self._open_books()

    def _open_books(self) -> None:
        plan, team = self.plan, self.team
        state_width = self.vector.codecs.state_width(plan.env) if plan.central else 0
        team_reward = np.array(
            [p.settings.team_reward and p.settings.learns for p in plan.policies]
        )
        self.decisions = DecisionTable(
            self.vector, self._assign, state_width, team.memory_size, team_reward
        )
        self.stats = EpisodeStats(
            self.vector, self.decisions, plan.policies, plan.settings.mapping.kind == "self_play"
        )

    def _report(self, finding: Finding) -> None:
        if finding.level == "error" or self.plan.settings.check.strict:
            raise Fault(as_fault(finding))
        self.findings.setdefault(finding.identity, finding)

    def begin(self, copies: np.ndarray) -> None:
        self.numbers[copies] = self.begun + np.arange(len(copies))
        self.begun += len(copies)
        self._book(self._timed(self.vector.reset, copies), None)

    def _timed(self, call: Callable[[np.ndarray], Tick], argument: np.ndarray) -> Tick:
        start = time.perf_counter()
        tick = call(argument)
        self.seconds["env"] += time.perf_counter() - start
        return tick

    def _book(self, tick: Tick, actions: np.ndarray | None) -> None:
        with self.vector.blame(self.vector.method, ours=True):
            self.decisions.book(tick)
        if self.watch:
            self.watch(tick, actions)

    def _assign(self, seats: np.ndarray) -> list[int]:
        table, chosen, episodes = self.vector.seats, [], dict[int, Episode]()
        for seat, copy in zip(seats.tolist(), table.copy[seats].tolist(), strict=True):
            if copy not in episodes:
                number = int(self.numbers[copy])
                episodes[copy] = Episode(number, derive(*self.stream, Stream.EPISODE, number))
            self.vector.current = self.vector.env_copy(copy)
            policy_id = self.mapper.policy_id(table.ids[seat], episodes[copy])
            index = self.team.index.get(policy_id)
            fits = (
                index is not None
                and self.team.kind[index] == self.vector.codecs.layout_of[table.role[seat]]
            )
            if index is None or not fits or (table.agent[seat] < 0 and self._needs_slot(index)):
                raise self._misfit(policy_id, seat)
            chosen.append(index)
        return chosen

    def _needs_slot(self, index: int) -> bool:
        stack = (
            self.team.stacks[self.team.stack_of[index]] if self.team.stack_of[index] >= 0 else None
        )
        return bool(stack and (stack.sizes.agent_ids or stack.sizes.critic_ids))

    def _misfit(self, policy_id: str, seat: int) -> Fault:
        table, roles = self.vector.seats, self.plan.env.roles
        agents = (name_of(table.ids[seat]),)
        if table.agent[seat] < 0 and not self.plan.env.open_ended:
            message = (
                "an agent has turned up that the env neither declared nor showed before training"
            )
            help = (
                "list it in the env's possible_agents, or use mapping=shared or mapping=by_prefix"
            )
            return fault("unknown-agent", message, agents=agents, help=help)
        if policy_id not in self.team.index:
            message = (
                f"the mapping names the policy {policy_id}, which did not turn up before training"
            )
            help = f"declare it with +policies.{policy_id}.train=true; "
            help += nearest(policy_id, self.team.index)
            return fault("unknown-policy", message, agents=agents, help=help)
        own, theirs = (
            roles[self.plan.policies[self.team.index[policy_id]].role],
            roles[table.role[seat]],
        )
        return fault(
            "agents-do-not-fit",
            f"the mapping gives policy {policy_id} an agent whose spaces do not fit it",
            agents=agents,
            expected=f"{own.observation} -> {own.action}",
            got=f"{theirs.observation} -> {theirs.action}",
            help="map agents with these spaces to a policy of their own",
        )

    def advance(self, counted: Callable[[np.ndarray], np.ndarray] | None = None) -> np.ndarray:
        """One step of every copy. Returns those that finished; `counted` picks whom to tally."""
        actions = self._act(self.vector.due())
        tick = self._timed(self.vector.step, actions)
        self._book(tick, actions)
        self.stats.count(tick)
        if len(finished := tick.finished):
            self.stats.finish(counted(finished) if counted else finished, tick.cut)
            self.stats.clear(finished)
            self.decisions.end_episodes(
                self.vector.seats.of(finished), not self.plan.settings.mapping.varies
            )
        return finished

    def _act(self, seats: np.ndarray) -> np.ndarray:
        WATCHDOG.beats += 1
        decisions, scripted = self.decisions, list[Any]()
        chosen = np.zeros((len(seats), self.vector.codecs.action_width), np.float32)
        for kind, which in decisions.by_kind(seats):
            table, own = decisions.tables[kind], seats[which]
            rows, policy, memory = decisions.row[own], decisions.policy[own], decisions.memory[own]
            inputs = table.inputs(rows)
            action, log_prob = self.team.act(kind, policy, inputs, memory, self.rng, self.greedy)
            table.rows.action[rows], table.rows.log_prob[rows], decisions.memory[own] = (
                action,
                log_prob,
                memory,
            )
            chosen[which, : action.shape[1]] = action
            if self.team.scripts:
                mine = np.isin(policy, list(self.team.scripts))
                scripted += zip(np.arange(len(seats))[which][mine], inputs.mask[mine], strict=True)
        values = self.vector.scale(seats, chosen)
        for position, mask in scripted:
            row = self._script(seats[position], mask)
            values[position, : len(row)] = row
        return values

    def _script(self, seat: int, mask: np.ndarray) -> np.ndarray:
        WATCHDOG.beats += 1
        vector, table = self.vector, self.vector.seats
        env_copy = vector.current = vector.env_copy(table.copy[seat])
        with vector.blame("step"):
            observation, info, space = vector.view(seat)
            return self.team.scripts[int(self.decisions.policy[seat])].act(
                vector.codecs.action[table.role[seat]],
                observation,
                agent=table.ids[seat],
                info=info,
                mask=mask,
                action_space=space,
                rng=self.rng,
                env=env_copy.wrapped.env,
            )

    def collect(self, ticks: int) -> Batch:
        start, self.seconds = time.perf_counter(), {"env": 0.0}
        if not self.begun:
            self.begin(np.arange(self.vector.count))
        for _ in range(ticks):
            if len(finished := self.advance()):
                self.begin(finished)
        self.vector.check_spaces(self.begun % self.vector.count)  # one copy a batch is cheap
        wanted = [
            (
                int(self.team.kind[self.team.index[stack.members[0].id]]),
                self.team.stack_of == number,
            )
            for number, stack in enumerate(self.team.stacks)
            if stack.settings.learns
        ]
        rows, state = self.decisions.take(wanted), self.state()
        self.seconds["acting"] = time.perf_counter() - start - self.seconds["env"]
        findings, self.findings = list(self.findings.values()), {}
        return Batch(
            rows, ticks * self.vector.count, self.stats.take(), self.seconds, findings, state
        )

    def state(self) -> dict[str, Any]:
        return {
            "envs": [
                write_episode_log(self.vector.episode(env_copy))
                for env_copy in self.vector.env_copies
            ],
            "ledger": self.decisions.state(),
            "tally": self.stats.state(),
            "attributes": self.vector.attributes,
            "begun": self.begun,
            "numbers": self.numbers.copy(),
            "rng": self.rng.bit_generator.state,
            "globals": get_globals(),
        }

    def restore(self, state: dict[str, Any]) -> bool:
        """Go on from a `state` by replaying its open episodes. If False, this object is spoilt."""
        if any(episode["actions"] is None for episode in state["envs"]):
            return False
        shown: dict[int, bytes] = {}
        earned: dict[int, float] = {}
        try:
            for tick in self.vector.replay(list(map(read_episode_log, state["envs"]))):
                for seat, reward in zip(tick.paid.tolist(), tick.rewards.tolist(), strict=True):
                    earned[seat] = earned.get(seat, 0.0) + reward
                for seat in self.vector.seats.of(tick.finished).tolist():
                    earned.pop(seat, None)
                for seen in tick.due:
                    shown.update(zip(seen.seats.tolist(), _fingerprints(seen.inputs), strict=True))
        except Fault:  # the env went another way, where the logged actions are illegal
            return False
        decisions = self.decisions
        if (
            not decisions.restore(state["ledger"])
            or (decisions.row[self.vector.due()] == NO_ROW).any()
        ):
            return False
        seats = np.flatnonzero(decisions.row != NO_ROW)
        for kind, which in decisions.by_kind(seats):
            prints = _fingerprints(decisions.tables[kind].inputs(decisions.row[seats[which]]))
            if prints != [shown.get(seat) for seat in seats[which].tolist()]:
                return False
        steps = [env_copy.steps for env_copy in self.vector.env_copies]
        if steps != [e["steps"] for e in state["envs"]] or any(
            decisions.earned[s] != r for s, r in earned.items()
        ):
            return False
        self.stats.restore(state["tally"])
        self.vector.attributes = state["attributes"]
        self.begun, self.numbers = state["begun"], state["numbers"].copy()
        self.rng.bit_generator.state = state["rng"]
        set_globals(state["globals"])
        return True


def _fingerprints(inputs: Any) -> list[bytes]:
    columns = zip(inputs.flat, inputs.image, inputs.mask, strict=True)
    return [b"".join(part.tobytes() for part in row) for row in columns]
