"""The adapter for an AEC env inside a wrapper that changes what `last()` returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from runner.environments.adapters.layers import by_user, layers, owners
from runner.environments.adapters.protocol import NOTHING, ByAgent, Step
from runner.environments.adapters.turns import TurnAdapter, keeps_finished_agent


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
        raise keeps_finished_agent(env)
