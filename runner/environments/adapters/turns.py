"""The adapters for PettingZoo's AEC API, in which agents move one at a time."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np

from runner.core.facts import name_of
from runner.core.findings import Fault, Finding, fault
from runner.environments.adapters.layers import by_user, layers, location, owners
from runner.environments.adapters.protocol import (
    NOTHING,
    Adapter,
    ByAgent,
    Step,
    space_by_method,
    unflagged_exit,
)
from runner.environments.spaces.values import numbers

TALLY_ONLY = Finding(
    "tally-only",
    "rewards arrive in _cumulative_rewards only, so that tally is used",
    "repair",
    help="also set self.rewards on each step",
)


class _Paid(float):
    """A reward in `env.rewards` that has been counted already."""


class TurnAdapter(Adapter):
    """The adapter for turn-based envs. One agent is due at a time, in the env's order.

    AEC wants a `step(None)` for each agent that has finished. The adapter makes those calls itself,
    so that each of its steps is a real move.
    """

    has_dones: bool | None = None  # in place of both flags, as before 2022; set by the first reset

    def declared(self) -> tuple[Sequence[Any], bool]:
        possible = getattr(self.env, "possible_agents", None)
        return (list(possible), True) if possible else (list(self.env.agents), False)

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        observations = space_by_method(self.env, "observation", agent)
        return observations, space_by_method(self.env, "action", agent)

    def final_observation(self, agent: Any) -> Any:
        # Copied, since the next call of observe may fill the same buffer.
        return copy.deepcopy(self.env.observe(agent)) if agent in self.env.agents else None

    def reset(self, seed: int, options: dict[str, Any] | None = None) -> Step:
        self.call_reset(seed, options)
        if self.has_dones is None:
            self.has_dones = not hasattr(self.env, "terminations") and hasattr(self.env, "dones")
        self.is_first_move = True
        self.absent = set[Any]()  # agents that have no flag, but have left env.agents
        self.uses_rewards = False  # whether `env.rewards` has held anything in this episode
        # Below a conversion from the parallel API, turns mean something else.
        self.aec_layers = list(takewhile(lambda x: hasattr(x, "agent_selection"), self.layers))
        return self._advance(NOTHING, stale=())

    def step(self, actions: dict[Any, Any]) -> Step:
        ((mover, action),) = actions.items()
        env = self.env
        if not self.uses_rewards and mover in (cumulative := self._cumulative_rewards()):
            cumulative[mover] = 0  # as `last` promises; without it, a repeated reward is ambiguous
        cumulative_before = dict(self._cumulative_rewards())
        if self.is_first_move:  # a wrapper may show the last episode's tally until it is stepped
            cumulative_before = dict(
                getattr(self.aec_layers[-1], "_cumulative_rewards", None) or {}
            )
            self.is_first_move = False
        infos_before = {
            a: (info, dict(info)) for a, info in env.infos.items() if info and a != mover
        }
        if has_paid := self.uses_rewards:
            self._tag_paid_rewards()
        tally_before = dict(getattr(self.aec_layers[-1], "_cumulative_rewards", {}))
        env.step(action)
        rewards = self._rewards(cumulative_before)
        if has_paid:
            rewards = self._without_stale(rewards, tally_before, mover)
        stale = [a for a, before in infos_before.items() if _untouched(env.infos.get(a), *before)]
        return self._advance(rewards, stale)

    def _cumulative_rewards(self) -> dict[Any, Any]:
        return getattr(self.env, "_cumulative_rewards", None) or {}

    def _rewards(self, cumulative_before: ByAgent) -> dict[Any, Any]:
        """The step's rewards: `env.rewards`, or else the change in `env._cumulative_rewards`."""
        rewards = dict(self.env.rewards)
        self.uses_rewards = self.uses_rewards or any(map(_is_nonzero, rewards.values()))
        if self.uses_rewards or not cumulative_before:
            return rewards
        changes = {
            agent: total - cumulative_before.get(agent, 0)
            for agent, total in self.env._cumulative_rewards.items()
        }
        if any(map(_is_nonzero, changes.values())):
            self.findings.add(TALLY_ONLY)
        return changes

    def _tag_paid_rewards(self) -> None:
        """So that those which the env neither clears nor writes anew can be told after its step."""
        rewards = self.aec_layers[-1].rewards
        for agent, reward in rewards.items():
            if isinstance(reward, int | float | np.number) and reward:
                rewards[agent] = _Paid(reward)

    def _without_stale(
        self, rewards: dict[Any, Any], tally_before: ByAgent, mover: Any
    ) -> dict[Any, Any]:
        """A reward that stays in `env.rewards` counts again only if `last()` would count it."""
        inner = self.aec_layers[-1]
        tally = getattr(inner, "_cumulative_rewards", {})
        for agent, reward in inner.rewards.items():
            if type(reward) is not _Paid:
                continue
            # The env may have set the mover's tally to zero before it added to it.
            start = 0 if agent == mover else tally_before.get(agent, 0)
            if tally.get(agent, 0) not in (start + reward, tally_before.get(agent, 0) + reward):
                rewards[agent] = 0
                if not self.findings.seen("stale-reward"):
                    self.findings.add(_stale_reward(agent))
        return rewards

    def _advance(self, rewards: ByAgent, stale: Sequence[Any]) -> Step:
        """Note who finished, and step past them to the next agent that has a move to make."""
        env, alive = self.env, self.alive
        infos = {agent: dict(info) for agent, info in env.infos.items() if info}
        terminated: list[Any] = []
        truncated: dict[Any, Any] = {}
        for _ in range(len(env.agents) + 1):
            terminations = env.dones if self.has_dones else env.terminations
            truncations = NOTHING if self.has_dones else env.truncations
            done = {
                a for flags in (terminations, truncations) for a, raised in flags.items() if raised
            }
            if len(env.agents) < len(alive) and self.on_exit != "pause":
                self.absent.update(alive.keys() - env.agents - done)
            if self.absent and (self.on_exit == "terminate" or done.issuperset(env.agents)):
                terminated += (gone := [a for a in alive if a in self.absent and a not in done])
                self.absent.difference_update(gone)
                for agent in gone:
                    del alive[agent]
            for agent in [a for a in alive if a in done] if done else ():
                del alive[agent]
                if terminations.get(agent):
                    terminated.append(agent)
                else:
                    truncated[agent] = self.final_observation(agent)
            if done.issuperset(env.agents):
                if truncated and not terminated:  # those who wait outside env.agents
                    truncated |= dict.fromkeys(alive)
                else:
                    terminated += alive
                return Step(NOTHING, infos, NOTHING, rewards, terminated, truncated, True, stale)
            if (mover := env.agent_selection) not in done:
                self._check_turn(mover)
                alive[mover] = None
                observations = {mover: env.observe(mover)}
                if info := env.infos.get(mover):  # `observe` or `step(None)` may have filled it
                    infos[mover] = info
                return Step(
                    observations, infos, NOTHING, rewards, terminated, truncated, False, stale
                )
            env.step(None)
        raise _keeps_finished_agent(env)

    def _check_turn(self, mover: Any) -> None:
        """Refuse a selected agent that has left, or that a user's wrapper chose against its env.

        Also refuse one that is back after leaving with no flag.
        """
        agents = self.env.agents
        if mover in self.absent:
            self.findings.add(unflagged_exit(mover))
            self.on_exit, self.absent = "pause", set()
        if mover not in agents:
            message = f"agent_selection is {mover!r}, which is not in env.agents"
            raise fault("turn-order", message, help="select a living agent at the end of step")
        inner = self.aec_layers[-1]
        if mover == inner.agent_selection or mover not in inner.agents:
            return
        outer = [x for x in self.aec_layers if x.agent_selection == mover][-1]
        if by_user(type(outer)):  # SuperSuit's frame_skip holds moves back, and means to
            raise fault(
                "turn-order",
                "a wrapper and the env inside it disagree on whose turn it is",
                where=location(outer, "step", "wrapper"),
                expected=f"{inner.agent_selection!r}, as in {type(inner).__name__}",
                got=repr(mover),
                help="don't assign agent_selection in the wrapper; let it read the inner env's",
            )


class LastAdapter(TurnAdapter):
    """The adapter that reads only `last()`, as PettingZoo's own loop does.

    An agent then learns of its rewards on its next turn. The others read `env.rewards` at once,
    which such a wrapper leaves as it was.
    """

    @staticmethod
    def recognises(env: Any) -> bool:
        wrappers = [layer for layer in layers(env)[:-1] if hasattr(layer, "agent_iter")]
        last = getattr(type(env), "last", None) if wrappers else None
        if last and not last.__module__.startswith("pettingzoo."):
            return True
        with_rewards = set(map(id, owners(env, "rewards")))
        tally_alone = {id(x) for x in owners(env, "_cumulative_rewards")} - with_rewards
        return any(by_user(type(wrapper)) and id(wrapper) in tally_alone for wrapper in wrappers)

    def step(self, actions: dict[Any, Any]) -> Step:
        ((mover, action),) = actions.items()
        tally = getattr(self.aec_layers[-1], "_cumulative_rewards", {})
        if mover in tally:
            tally[mover] = 0  # which some envs forget, and `last` would then pay it again
        self.env.step(action)
        return self._advance({}, stale=())

    def step_and_cut(self, actions: dict[Any, Any]) -> tuple[Step, bool]:
        """The agents that wait will have no further turn, so each is asked for its rewards now."""
        step, was_cut = super().step_and_cut(actions)
        paid = dict(step.rewards)
        for agent in [a for a in self.env.agents if a not in paid] if was_cut else ():
            self.aec_layers[-1].agent_selection = agent
            paid[agent] = self.env.last()[1]
        return replace(step, rewards=paid), was_cut

    def _advance(self, rewards: ByAgent, stale: Sequence[Any]) -> Step:
        env, paid, infos = self.env, dict[Any, Any](), dict[Any, Any]()
        terminated: list[Any] = []
        truncated: dict[Any, Any] = {}
        for _ in range(len(env.agents) + 1):
            if not env.agents:
                return Step(
                    NOTHING, infos, NOTHING, paid, [*terminated, *self.alive], truncated, True
                )
            mover = env.agent_selection
            observation, paid[mover], terminates, truncates, info = env.last()
            if info:
                infos[mover] = dict(info)
            if not (terminates or truncates):
                self._check_turn(mover)
                self.alive[mover] = None
                return Step(
                    {mover: observation}, infos, NOTHING, paid, terminated, truncated, False
                )
            if mover in self.alive:
                del self.alive[mover]
                if terminates:
                    terminated.append(mover)
                else:
                    truncated[mover] = self.final_observation(mover)
            env.step(None)
        raise _keeps_finished_agent(env)


def _keeps_finished_agent(env: Any) -> Fault:
    return fault(
        "turn-order",
        "step(None) does not remove an agent that has finished",
        agents=(name_of(env.agent_selection),),
        help="begin step with: if the selected agent is terminated or truncated,"
        " return self._was_dead_step(action)",
    )


def _stale_reward(agent: Any) -> Finding:
    return Finding(
        "stale-reward",
        "env.rewards still holds the last step's reward, which _cumulative_rewards does not"
        " count again; it is paid once",
        "repair",
        agents=(name_of(agent),),
        help="begin step with self._clear_rewards(); if the reward is meant to"
        " repeat, end step with self._accumulate_rewards()",
    )


def _untouched(info: Any, original: Any, copied: dict[Any, Any]) -> bool:
    """Whether `info` is still the `original` dict, with the entries that it had when `copied`."""
    return (
        info is original
        and len(info) == len(copied)
        and all(info.get(k) is v for k, v in copied.items())
    )


def _is_nonzero(reward: Any) -> bool:
    """Whether a reward is anything but zero. A malformed one counts, and is refused later."""
    if type(reward) in (int, float):
        return bool(reward)
    array = numbers(reward)
    return array is None or bool(array.any())
