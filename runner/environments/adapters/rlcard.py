"""The adapter for RLCard's convention: one player moves at a time, and all are paid at the end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from runner.environments.adapters.protocol import NOTHING, NumberedAdapter, Step, malformed
from runner.environments.spaces.declared import unbounded
from runner.environments.spaces.masks import flags_of


class RlcardAdapter(NumberedAdapter):
    """The adapter for envs whose `reset` and `step` return a state and the player to move."""

    @staticmethod
    def recognises(env: Any) -> bool:
        return hasattr(env, "is_over") and hasattr(env, "get_payoffs")

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        shape = getattr(self.env, "state_shape", None)
        if shape and isinstance(shape[0], Sequence):  # since 2021, a shape for each player
            shape = shape[min(self.positions[agent], len(shape) - 1)]
        return unbounded(shape) if shape else None, self.action_count

    def reset(self, seed: int, options: dict[str, Any] | None = None) -> Step:
        env, result = self.env, self.call_reset(seed, options)
        if not self.positions:
            self.count_agents(getattr(env, "player_num", None) or env.num_players)
            self.action_count = int(getattr(env, "action_num", None) or env.num_actions)
        return self._turn(result, "reset")

    def step(self, actions: dict[Any, Any]) -> Step:
        (action,) = actions.values()
        result = self.env.step(action)
        if not self.env.is_over():
            return self._turn(result, "step")
        rewards = self.split(self.env.get_payoffs(), "get_payoffs()")
        return Step(NOTHING, NOTHING, NOTHING, rewards, list(self.alive), NOTHING, True)

    def _turn(self, result: Any, method: str) -> Step:
        state, player = result if isinstance(result, tuple) and len(result) == 2 else (None, 0)
        if not isinstance(state, Mapping) or not {"obs", "legal_actions"} <= state.keys():
            raise malformed(method, 'a dict with "obs" and "legal_actions", and the player', result)
        mover, legal = self.ids[player], flags_of(state["legal_actions"], self.action_count)
        self.alive[mover] = None
        return Step.first({mover: state["obs"]}, {mover: {self.mask_key: legal}}, NOTHING)
