"""A run's behaviour: the moves of its policies over many episodes, with a name for each column."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from runner.core.moves import COLUMNS, Moves
from runner.core.plan import Plan
from runner.core.settings import ForcedMove, key_of
from runner.core.totals import EVALUATION_PREFIX, LENGTH
from runner.environments.spaces.codecs import Codecs
from runner.studies.explain.lists import summaries
from runner.studies.explain.names import Names, names_of
from runner.training.evaluation.evaluator import Evaluator
from runner.training.evaluation.stored_play import StoredPlay

# Of one run. The first limit that is reached decides how many episodes it plays.
ENOUGH_STEPS, MOST_MOVES, MOST_NUMBERS = 10_000, 100_000, 10_000_000


@dataclass(frozen=True)
class Behaviour:
    """What one run's policies did."""

    codecs: Codecs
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
        own = [self._as_chosen(moves) for moves in self.free if moves.policy == label]
        return joined(own) if own else None

    def _as_chosen(self, moves: Moves) -> Moves:
        """Agents that pick may have their fixed actions at different numbers."""
        codec = self.codecs.action[moves.role]
        picks = codec.layout.picks_from is not None
        return replace(moves, action=codec.unscale(moves.action)) if picks else moves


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
        codecs,
        [names_of(codecs, role) for role in range(len(plan.env.roles))],
        _tidy(free.moves, plan, codecs),
        _tidy(forced, plan, codecs),
        settings.eval.force,
        settings.eval.greedy or plan.only_plays_greedily,
        [f.message for f in play.console.findings.all() if f.level == "warning"],
    )


def _enough_episodes(evaluator: Evaluator) -> int:
    facts, metrics = evaluator.pool.plan.env, evaluator.progress.metrics
    length = metrics.get(EVALUATION_PREFIX + LENGTH) or facts.episode_length or evaluator.max_steps
    width = max(sum(leaf.size for _, leaf in role.observation.leaves()) for role in facts.roles)
    for agent, lists in facts.item_warm_up.items():
        items = sum(each.count * max(len(each.mean), 1) for each in lists)
        width = max(width, int(items / facts.warm_up[agent].count))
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
        observation = np.hstack([moves.observation + starts, *summaries(moves, codec.layout)])
        tidied.append(replace(moves, observation=observation, action=action))
    return tidied


def joined(parts: list[Moves]) -> Moves:
    first = parts[0]
    columns = (np.concatenate([getattr(moves, name) for moves in parts]) for name in COLUMNS)
    return Moves(first.agent, first.policy, first.role, *columns)
