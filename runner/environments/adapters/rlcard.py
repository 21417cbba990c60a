"""The adapter for RLCard's convention: one player moves at a time, and all are paid at the end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from runner.environments.adapters.protocol import NOTHING, Adapter, Step, malformed, numbered
from runner.environments.spaces.masks import flags_of
from runner.environments.spaces.undeclared import unbounded


class RlcardAdapter(Adapter):
    """The adapter for envs whose `reset` and `step` return a state and the player to move."""

    @staticmethod
    def recognises(env: Any) -> bool:
        return hasattr(env, "is_over") and hasattr(env, "get_payoffs")

    @cached_property
    def players(self) -> list[str]:
        return list(numbered(getattr(self.env, "player_num", None) or self.env.num_players))

    @cached_property
    def action_count(self) -> int:
        return int(getattr(self.env, "action_num", None) or self.env.num_actions)

    def declared(self) -> tuple[Sequence[Any], bool]:
        return self.players, True

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        shape = getattr(self.env, "state_shape", None)
        if shape and isinstance(shape[0], Sequence):  # since 2021, a shape for each player
            shape = shape[min(self.players.index(agent), len(shape) - 1)]
        return unbounded(shape) if shape else None, self.action_count

    def reset(self, seed: int, options: dict[str, Any] | None = None) -> Step:
        return self._turn(self.call_reset(seed, options), "reset")

    def step(self, actions: dict[Any, Any]) -> Step:
        (action,) = actions.values()
        result = self.env.step(action)
        if not self.env.is_over():
            return self._turn(result, "step")
        payoffs = self.env.get_payoffs()
        if len(payoffs) != len(self.players):
            raise malformed("get_payoffs()", "a number for each player", payoffs)
        rewards = dict(zip(self.players, payoffs, strict=True))
        return Step(NOTHING, NOTHING, NOTHING, rewards, list(self.alive), NOTHING, True)

    def _turn(self, result: Any, method: str) -> Step:
        state, player = result if isinstance(result, tuple) and len(result) == 2 else (None, 0)
        if not isinstance(state, Mapping) or not {"obs", "legal_actions"} <= state.keys():
            raise malformed(method, 'a dict with "obs" and "legal_actions", and the player', result)
        mover, legal = self.players[player], flags_of(state["legal_actions"], self.action_count)
        self.alive[mover] = None
        return Step.first({mover: state["obs"]}, {mover: {self.mask_key: legal}}, NOTHING)
