"""Play over time: one episode's course, and the response to a forced move."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from runner.core.moves import Moves
from runner.studies.explain.behaviour import Behaviour, joined
from runner.studies.explain.chart import Chart, Series
from runner.studies.report.groups import split
from runner.studies.report.statistics import column_means

MOST_AGENTS, MOST_RESPONDERS, MOST_ACTIONS, MOST_PANELS = 6, 3, 2, 5
STEPS_BEFORE, STEPS_AFTER = 3, 15  # around a forced move
STEP, REWARD = "step", "reward"


def course(behaviour: Behaviour, features: list[str], seed: str) -> Chart:
    """Of the first episode: the actions, the reward, and those features."""
    first = min(int(moves.episode.min()) for moves in behaviour.free)
    players = [moves for moves in _by_agent(behaviour.free) if first in moves.episode]
    series = []
    for moves in players[:MOST_AGENTS]:
        names, rows = behaviour.names[moves.role], moves.episode == first
        quantities = _quantities(behaviour, moves)
        for name in (name for name in features if name in names.features):
            quantities[name] = moves.observation[:, names.features.index(name)]
        steps, ones = moves.step[rows], np.ones(rows.sum(), int)
        series += [Series(n, moves.agent, steps, y[rows], ones) for n, y in quantities.items()]
    panels = list(dict.fromkeys(each.panel for each in series))[:MOST_PANELS]
    caption = f"The first episode of seed {seed}"
    if len(players) > MOST_AGENTS:
        caption += f", for {MOST_AGENTS} of its {len(players)} agents"
    return Chart("course", caption + ".", STEP, "agent", [s for s in series if s.panel in panels])


def responses(by_seed: dict[str, Behaviour]) -> Iterator[Chart]:
    """For the forced agent and a few others: both plays, then their difference."""
    first = next(iter(by_seed.values()))
    if not (move := first.move):
        return
    agents = sorted((moves.agent for moves in _by_agent(first.free)), key=lambda a: a != move.agent)
    steps = np.arange(max(0, move.step - STEPS_BEFORE), move.step + STEPS_AFTER + 1)
    for agent in agents[:MOST_RESPONDERS]:
        levels, differences = [], []
        for seed, behaviour in by_seed.items():
            for name, free, forced in _both_plays(behaviour, agent, steps):
                levels.append(_mean(name, seed, steps, forced))
                levels.append(_mean(name, seed, steps, free, is_reference=True))
                differences.append(_mean(name, seed, steps, forced - free, with_band=True))
        forcing = f"when {move.agent} is made to play {move.action} at step {move.step}"
        charts = (
            ("response", f"Means {forcing}.", "dashed is without the forced move", levels),
            (
                "response difference",
                f"The change {forcing}, with its 95% interval.",
                "change by the forced move",
                differences,
            ),
        )
        for name, caption, title, series in charts:
            if drawn := [each for each in series if len(each.x)]:
                chart = Chart(f"{agent} {name}", caption, STEP, "seed", drawn)
                yield replace(chart, vertical_line=move.step, title=f"{agent}: {title}")


def _by_agent(players: list[Moves]) -> list[Moves]:
    return [joined(parts) for parts in split(players, lambda moves: moves.agent)]


def _quantities(behaviour: Behaviour, moves: Moves) -> dict[str, np.ndarray]:
    actions = behaviour.names[moves.role].actions[:MOST_ACTIONS]
    return {**dict(zip(actions, moves.action.T, strict=False)), REWARD: moves.reward}


def _both_plays(
    behaviour: Behaviour, agent: str, steps: np.ndarray
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each quantity in free and in forced play, as [episodes, steps]. NaN stands for no move."""
    plays = [[m for m in play if m.agent == agent] for play in (behaviour.free, behaviour.forced)]
    if not all(plays):
        return
    free, forced = map(joined, plays)
    episodes = np.intersect1d(free.episode, forced.episode)

    def as_table(moves: Moves, values: np.ndarray) -> np.ndarray:
        rows = np.isin(moves.episode, episodes) & np.isin(moves.step, steps)
        table = np.full((len(episodes), len(steps)), np.nan)
        episode = np.searchsorted(episodes, moves.episode[rows])
        table[episode, moves.step[rows] - steps[0]] = values[rows]
        return table

    with_move = _quantities(behaviour, forced)
    for name, values in _quantities(behaviour, free).items():
        tables = np.array([as_table(free, values), as_table(forced, with_move[name])])
        if name == REWARD:  # or an episode that the forced move ends would not count against it
            tables = np.where(np.isnan(tables).all(0), np.nan, np.nan_to_num(tables))
        yield name, tables[0], tables[1]


def _mean(
    name: str,
    seed: str,
    steps: np.ndarray,
    table: np.ndarray,
    is_reference: bool = False,
    with_band: bool = False,
) -> Series:
    """Over episodes, at the steps that any of them has."""
    count, mean, low, high = column_means(table, 0.95)
    known = count > 0
    band = (low[known], high[known]) if with_band else None
    return Series(name, seed, steps[known], mean[known], count[known], band, is_reference)
