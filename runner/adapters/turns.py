"""PettingZoo's AEC API: one agent moves at a time, in whatever order the env chooses."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from runner.adapters.layers import by_user, location
from runner.adapters.protocol import NOTHING, Adapter, ByAgent, Step
from runner.data.findings import Finding, fault
from runner.data.plan import name_of
from runner.spaces.values import numbers

TALLY_ONLY = Finding(
    "tally-only",
    "rewards arrive in _cumulative_rewards only, so that tally is used",
    "repair",
    help="also set self.rewards on each step",
)


class TurnAdapter(Adapter):
    def declared(self) -> tuple[Sequence[Any], bool]:
        possible = getattr(self.env, "possible_agents", None)
        return (list(possible), True) if possible else (list(self.env.agents), False)

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        return self.env.observation_space(agent), self.env.action_space(agent)

    def final_observation(self, agent: Any) -> Any:
        # Copied, since the next call of observe may fill the same buffer.
        return copy.deepcopy(self.env.observe(agent)) if agent in self.env.agents else None

    def reset(self, seed: int, options: dict[str, Any] | None = None) -> Step:
        self.call_reset(seed, options)
        self.rewards: ByAgent = NOTHING
        self.pays = False  # whether `rewards` has held anything in this episode
        # Below a conversion from the parallel API, turns mean something else.
        self.turning = list(takewhile(lambda x: hasattr(x, "agent_selection"), self.layers))
        return self._advance(NOTHING, stale=())

    def step(self, actions: dict[Any, Any]) -> Step:
        ((mover, action),) = actions.items()
        tally = None if self.pays else getattr(self.env, "_cumulative_rewards", None)
        if tally and mover in tally:
            tally[mover] = 0  # as `last` promises; without it, a repeated reward is ambiguous
        before = dict(getattr(self.env, "_cumulative_rewards", None) or NOTHING)
        written = {
            a: (info, dict(info)) for a, info in self.env.infos.items() if info and a != mover
        }
        self.env.step(action)
        rewards, earlier = dict(self.env.rewards), self.rewards
        self.rewards = rewards
        if self.pays and not self.findings.seen("stale-reward"):
            self._check_cleared(mover, earlier, before)
        stale = [
            agent for agent, old in written.items() if _untouched(self.env.infos.get(agent), *old)
        ]
        self.pays = self.pays or any(map(_counts, rewards.values()))
        if not self.pays and before:
            after = self.env._cumulative_rewards
            rewards = {a: total - before.get(a, 0) for a, total in after.items()}
            if any(map(_counts, rewards.values())):
                self.findings.add(TALLY_ONLY)
        return self._advance(rewards, stale)

    def _check_cleared(self, mover: Any, earlier: ByAgent, before: ByAgent) -> None:
        """A reward that stays in `rewards` is an old one, unless the tally counts it anew."""
        tally = getattr(self.env, "_cumulative_rewards", None) or NOTHING
        for agent, reward in self.rewards.items():
            if agent != mover and reward is earlier.get(agent) and _counts(reward):
                total = before.get(agent)
                if tally.get(agent) is total and not hasattr(total, "shape"):
                    self.findings.add(_stale_reward(agent))

    def _advance(self, rewards: ByAgent, stale: Sequence[Any]) -> Step:
        """Note who finished, and step past them to the next agent that has a move to make."""
        env, alive = self.env, self.alive
        infos = {agent: dict(info) for agent, info in env.infos.items() if info}
        terminated: list[Any] = []
        truncated: dict[Any, Any] = {}
        for _ in range(len(env.agents) + 1):
            ends, cuts = env.terminations, env.truncations
            done = {a for flags in (ends, cuts) for a, raised in flags.items() if raised}
            for agent in [a for a in alive if a in done] if done else ():
                del alive[agent]
                if ends.get(agent):
                    terminated.append(agent)
                else:
                    truncated[agent] = self.final_observation(agent)
            if done.issuperset(env.agents):
                if truncated and not terminated:  # those who left without a flag
                    truncated |= dict.fromkeys(alive)
                else:
                    terminated += alive
                return Step(NOTHING, infos, NOTHING, rewards, terminated, truncated, True, stale)
            if (mover := env.agent_selection) not in done:
                self._check_turn(mover)
                alive[mover] = None
                observations = {mover: env.observe(mover)}
                if info := env.infos.get(mover):  # observing, or a dead step, may have filled it
                    infos[mover] = info
                return Step(
                    observations, infos, NOTHING, rewards, terminated, truncated, False, stale
                )
            env.step(None)
        raise fault(
            "turn-order",
            "step(None) does not remove an agent that has finished",
            agents=(name_of(env.agent_selection),),
            help="begin step with: if the selected agent is terminated or truncated,"
            " return self._was_dead_step(action)",
        )

    def _check_turn(self, mover: Any) -> None:
        if mover not in self.env.agents:
            message = f"agent_selection is {mover!r}, which is not in env.agents"
            raise fault("turn-order", message, help="select a living agent at the end of step")
        inner = self.turning[-1]
        if mover == inner.agent_selection or mover not in inner.agents:
            return
        outer = [x for x in self.turning if x.agent_selection == mover][-1]
        if by_user(type(outer)):  # SuperSuit's frame_skip holds moves back, and means to
            raise fault(
                "turn-order",
                "a wrapper and the env inside it disagree on whose turn it is",
                where=location(outer, "step", "wrapper"),
                expected=f"{inner.agent_selection!r}, as in {type(inner).__name__}",
                got=repr(mover),
                help="don't assign agent_selection in the wrapper; let it read the inner env's",
            )


def _stale_reward(agent: Any) -> Finding:
    return Finding(
        "stale-reward",
        "env.rewards still holds the last step's reward, which is paid again,"
        " though _cumulative_rewards does not count it",
        "warning",
        agents=(name_of(agent),),
        help="begin step with self._clear_rewards(); if the reward is meant to"
        " repeat, end step with self._accumulate_rewards()",
    )


def _untouched(info: Any, same: Any, copied: dict[Any, Any]) -> bool:
    return (
        info is same
        and len(info) == len(copied)
        and all(info.get(k) is v for k, v in copied.items())
    )


def _counts(reward: Any) -> bool:
    """Whether it is anything but zero. What is malformed counts, and is refused later."""
    if type(reward) in (int, float):
        return bool(reward)
    array = numbers(reward)
    return array is None or bool(array.any())
