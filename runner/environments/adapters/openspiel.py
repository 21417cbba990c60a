"""The adapter for OpenSpiel's `rl_environment`, whose players move in turn or all at once."""

from __future__ import annotations

import importlib
from functools import cache, cached_property
from typing import Any

from runner.environments.adapters.layers import owners
from runner.environments.adapters.protocol import NOTHING, NumberedAdapter, Step
from runner.environments.spaces.declared import unbounded
from runner.environments.spaces.masks import flags_of

SIMULTANEOUS = -2  # as the current player
SEED = "rng_seed"  # the parameter of games that draw their own chance, and have no chance nodes


class OpenSpielAdapter(NumberedAdapter):
    """The adapter for envs that return a `TimeStep`, with every player's state and legal moves."""

    @staticmethod
    def recognises(env: Any) -> bool:
        return all(hasattr(env, n) for n in ("observation_spec", "action_spec", "num_players"))

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        return unbounded(self.env.observation_spec()["info_state"]), self.action_count

    def final_observation(self, agent: Any) -> Any:
        return self.shown["info_state"][self.positions[agent]]

    def reset(self, seed: int, options: dict[str, Any] | None = None) -> Step:
        for layer in self._own_chance:  # only loading such a game seeds it
            parameters = _seeded(_parameters(layer._game), seed % 2**30)
            layer._game = importlib.import_module("pyspiel").load_game(
                parameters.pop("name"), parameters
            )
        time_step = self.call_reset(seed, options)
        if not self.positions:
            self.count_agents(self.env.num_players)
            self.action_count = int(self.env.action_spec()["num_actions"])
        return self._read(time_step)

    @cached_property
    def _own_chance(self) -> list[Any]:
        """The `rl_environment`, if its `seed` does not reach the chance in its game."""
        layers = (x for x in owners(self.env, "_game") if hasattr(x._game, "get_parameters"))
        return [x for x in layers if _seeded(given := _parameters(x._game), -2) != given]

    def step(self, actions: dict[Any, Any]) -> Step:
        if self.shown["current_player"] == SIMULTANEOUS:  # 0 for a player who has no move
            return self._read(self.env.step([actions.get(player, 0) for player in self.ids]))
        return self._read(self.env.step(list(actions.values())))

    def _read(self, time_step: Any) -> Step:
        shown = self.shown = time_step.observations
        paid = time_step.rewards
        rewards = NOTHING if paid is None else dict(zip(self.ids, paid, strict=True))
        if time_step.last():
            return Step(NOTHING, NOTHING, NOTHING, rewards, list(self.alive), NOTHING, True)
        mover = shown["current_player"]
        observations, infos = {}, {}
        for index in range(len(self.ids)) if mover == SIMULTANEOUS else [mover]:
            if len(legal := shown["legal_actions"][index]):
                player = self.ids[index]
                observations[player] = shown["info_state"][index]
                infos[player] = {self.mask_key: flags_of(legal, self.action_count)}
                self.alive[player] = None
        return Step(observations, infos, NOTHING, rewards, (), NOTHING, False)


def _parameters(game: Any) -> dict[str, Any]:
    """With its name, as a game that transforms another holds that one among its own."""
    return {**game.get_parameters(), "name": game.get_type().short_name}


def _seeded(parameters: dict[str, Any], seed: int) -> dict[str, Any]:
    """With that seed for each game in them that takes one."""
    seeded = {k: _seeded(v, seed) if isinstance(v, dict) else v for k, v in parameters.items()}
    return seeded | {SEED: seed} if parameters.get("name") in _games_with_a_seed() else seeded


@cache
def _games_with_a_seed() -> set[str]:
    games = importlib.import_module("pyspiel").registered_games()
    return {game.short_name for game in games if SEED in game.parameter_specification}
