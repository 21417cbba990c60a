"""A run's behaviour: the moves of its policies over many episodes, with a name for each column."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from runner.collection.episode_stats import LENGTH
from runner.data.moves import COLUMNS, Moves
from runner.data.plan import Plan
from runner.data.settings import ForcedMove, key_of
from runner.data.space import KeyPath
from runner.data.totals import EVALUATION_PREFIX
from runner.evaluation.evaluator import Evaluator
from runner.evaluation.stored_play import StoredPlay
from runner.spaces.codecs import Codecs

# Of one run. The first limit that is reached decides how many episodes it plays.
ENOUGH_STEPS, MOST_MOVES, MOST_NUMBERS = 10_000, 100_000, 10_000_000


@dataclass(frozen=True)
class Names:
    """What the columns of one role's moves are called."""

    features: list[str]
    of_the_mask: list[bool]  # for each feature
    actions: list[str]
    choices: int  # how many of the actions, which come first, are discrete
    has_images: bool


@dataclass(frozen=True)
class Behaviour:
    """What one run's policies did."""

    names: list[Names]  # by role
    free: list[Moves]  # in the order of the env's agents
    forced: list[Moves]  # the same episodes with `move`, if there is one
    move: ForcedMove | None
    greedy: bool
    warnings: list[str]

    @property
    def episodes(self) -> int:
        return len({number for moves in self.free for number in moves.episode.tolist()})

    def of_policy(self, label: str) -> Moves | None:
        """Of all its agents together."""
        own = [moves for moves in self.free if moves.policy == label]
        return joined(own) if own else None


def observe(play: StoredPlay) -> Behaviour:
    with play.evaluator() as evaluator:
        plan, settings = evaluator.pool.plan, evaluator.settings
        is_given = "eval.episodes" in map(key_of, play.overrides)
        count = settings.eval.episodes if is_given else _enough_episodes(evaluator)
        free = evaluator.without_forced_move().moves(count)
        play.console.report_all(free.findings)
        forced = []
        if settings.eval.force:
            played = evaluator.moves(count)
            play.console.report_all([*played.findings, *evaluator.unforced(played)])
            forced = played.moves
    codecs = Codecs.of(plan.env, settings.adapter.mask_key)
    return Behaviour(
        [_names(codecs, role) for role in range(len(plan.env.roles))],
        _tidy(free.moves, plan, codecs),
        _tidy(forced, plan, codecs),
        settings.eval.force,
        settings.eval.greedy,
        [f.message for f in play.console.findings.all() if f.level == "warning"],
    )


def _enough_episodes(evaluator: Evaluator) -> int:
    facts, metrics = evaluator.pool.plan.env, evaluator.progress.metrics
    length = metrics.get(EVALUATION_PREFIX + LENGTH) or facts.episode_length or evaluator.max_steps
    width = max(sum(leaf.size for _, leaf in role.observation.leaves()) for role in facts.roles)
    moves = min(MOST_MOVES, MOST_NUMBERS / width)
    return math.ceil(min(ENOUGH_STEPS, moves / max(facts.rows_per_step, 1)) / length)


def _tidy(parts: list[Moves], plan: Plan, codecs: Codecs) -> list[Moves]:
    """One for each agent and policy, with categories that count from where their space does."""
    by_player: dict[tuple[str, str], list[Moves]] = defaultdict(list)
    for moves in parts:
        by_player[moves.agent, moves.policy].append(moves)
    place = {agent: position for position, agent in enumerate(plan.env.agents)}
    if deviator := plan.settings.mapping.deviator:
        place[deviator] = -1  # it is what the run is about
    tidied = []
    for player in sorted(by_player, key=lambda each: (place.get(each[0], len(place)), each)):
        moves = joined(by_player[player])
        codec = codecs.observation[moves.role]
        starts = np.concatenate([np.zeros(codec.layout.reals), codec.category_starts()])
        action = moves.action[:, : codecs.action[moves.role].layout.width]
        tidied.append(replace(moves, observation=moves.observation + starts, action=action))
    return tidied


def joined(parts: list[Moves]) -> Moves:
    first = parts[0]
    columns = (np.concatenate([getattr(moves, name) for moves in parts]) for name in COLUMNS)
    return Moves(first.agent, first.policy, first.role, *columns)


def _names(codecs: Codecs, role: int) -> Names:
    observations, actions = codecs.observation[role].layout, codecs.action[role].layout
    entries = [
        (name, codecs.mask_key in part.path)
        for part in observations.parts
        if part.form != "byte"
        for name in _entries("observation", part.path, part.shape)
    ]
    features, of_the_mask = [name for name, _ in entries], [flag for _, flag in entries]
    moves = [name for path, shape in actions.parts for name in _entries("action", path, shape)]
    return Names(features, of_the_mask, moves, len(actions.choices), bool(observations.bytes))


def _entries(root: str, path: KeyPath, shape: tuple[int, ...]) -> list[str]:
    """Such as `stock`, `demand[2]` or `observation[0,1]`. A Dict's keys need no root."""
    name = "".join(f".{key}" if isinstance(key, str) else f"[{key}]" for key in path)
    name = name[1:] if name.startswith(".") else root + name
    if math.prod(shape) == 1:
        return [name]
    return [f"{name}[{','.join(map(str, index))}]" for index in np.ndindex(shape)]
