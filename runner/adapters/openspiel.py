"""The adapter for OpenSpiel's `rl_environment`, whose players move in turn or all at once."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from runner.adapters.protocol import NOTHING, Adapter, Step, numbered
from runner.spaces.masks import flags_of
from runner.spaces.undeclared import unbounded

SIMULTANEOUS = -2  # as the current player


class OpenSpielAdapter(Adapter):
    """The adapter for envs that return a `TimeStep`, with every player's state and legal moves."""

    @staticmethod
    def recognises(env: Any) -> bool:
        return all(hasattr(env, n) for n in ("observation_spec", "action_spec", "num_players"))

    @cached_property
    def players(self) -> list[str]:
        return list(numbered(self.env.num_players))

    @cached_property
    def action_count(self) -> int:
        return int(self.env.action_spec()["num_actions"])

    def declared(self) -> tuple[Sequence[Any], bool]:
        return self.players, True

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        return unbounded(self.env.observation_spec()["info_state"]), self.action_count

    def final_observation(self, agent: Any) -> Any:
        return self.shown["info_state"][self.players.index(agent)]

    def reset(self, seed: int, options: dict[str, Any] | None = None) -> Step:
        return self._read(self.call_reset(seed, options))

    def step(self, actions: dict[Any, Any]) -> Step:
        if self.shown["current_player"] == SIMULTANEOUS:  # 0 for a player who has no move
            return self._read(self.env.step([actions.get(player, 0) for player in self.players]))
        return self._read(self.env.step(list(actions.values())))

    def _read(self, time_step: Any) -> Step:
        shown = self.shown = time_step.observations
        paid = time_step.rewards
        rewards = NOTHING if paid is None else dict(zip(self.players, paid, strict=True))
        if time_step.last():
            return Step(NOTHING, NOTHING, NOTHING, rewards, list(self.alive), NOTHING, True)
        mover = shown["current_player"]
        observations, infos = {}, {}
        for index in range(len(self.players)) if mover == SIMULTANEOUS else [mover]:
            if len(legal := shown["legal_actions"][index]):
                player = self.players[index]
                observations[player] = shown["info_state"][index]
                infos[player] = {self.mask_key: flags_of(legal, self.action_count)}
                self.alive[player] = None
        return Step(observations, infos, NOTHING, rewards, (), NOTHING, False)
