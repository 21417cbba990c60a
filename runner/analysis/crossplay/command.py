"""The `crossplay` command: what it plays, what it prints, and the files that it writes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from runner.analysis.agents import Agents, chosen_agents
from runner.analysis.crossplay.contest import Contest, is_contest
from runner.analysis.crossplay.entrants import ask, enter
from runner.analysis.crossplay.matrix import Matrix, play
from runner.analysis.crossplay.picture import write_picture
from runner.analysis.crossplay.strangers import Strangers
from runner.collection.episode_stats import RETURN
from runner.data.findings import Finding, fault, printable, some
from runner.data.plan import EnvFacts
from runner.data.schema import typed_section
from runner.data.settings import AUTO, Auto
from runner.jobs.objects import Objects
from runner.jobs.overrides import for_shell, split_own
from runner.process.console import Console
from runner.reporting import tables
from runner.reporting.statistics import Estimate
from runner.resolver.display import table
from runner.store.files import writing
from runner.usercode.frames import short

NAME = "crossplay"
RATINGS = "crossplay-ratings.csv"
OVER_BOTH_SEATS = "crossplay/lead_in_both_seats"
MOST_PRINTED = 8  # entrants whose matrix fits a terminal


@dataclass(frozen=True)
class CrossplaySettings:
    """The `crossplay.` keys, which docs/equilibria.md describes. They belong to no run's config."""

    agents: Agents | None = None
    contest: bool | Auto = AUTO


def crossplay(
    places: Sequence[Path], overrides: Sequence[str], checkpoint: str | int, objects: Objects
) -> Path:
    """Returns crossplay.csv."""
    console, (section, others) = Console(), split_own(NAME, overrides)
    settings = typed_section(CrossplaySettings, section, NAME)
    asked = ask(places, others, checkpoint, objects, console)
    entrants = enter([questions.each[0] for questions in asked], console)
    agents = _first_side(settings, entrants[0].plan.env)
    episodes = entrants[0].plan.settings.eval.episodes
    console.say(
        printable(
            f"{len(entrants)} entrants, {episodes:,} episodes for each pairing; {some(agents)} from"
            " the first of a pair, and the other agents from the second"
        )
    )
    matrix = play(entrants, agents, asked[0].jobs, console)

    folder = (
        places[0].expanduser().absolute() if places[0].expanduser().is_dir() else asked[0].folder
    )
    file = folder / f"{NAME}.csv"
    with writing(file):
        (folder / RATINGS).unlink(missing_ok=True)  # of an earlier crossplay
        rows = list(_rows(matrix))
        if is_contest(matrix) if settings.contest == AUTO else settings.contest:
            contest = Contest.of(matrix)
            tables.write_csv(
                file, [*rows, *_rows_of(OVER_BOTH_SEATS, matrix.names, contest.leads())]
            )
            _tell_of_contest(contest, folder, console)
            console.report_all(_split_team(matrix, agents))
        else:
            tables.write_csv(file, rows)
            _tell_of_team(matrix, agents, folder, console)
    written = ", ".join(sorted(each.name for each in folder.glob(f"{NAME}[.-]*")))
    console.say(f"wrote {written} in {short(str(folder))}")
    return file


def _first_side(settings: CrossplaySettings, facts: EnvFacts) -> list[str]:
    everyone = list(facts.agents)
    agents = everyone[:1]
    if settings.agents is not None:
        agents = chosen_agents("crossplay.agents", settings.agents, everyone)
    if agents == everyone:
        cause = "the env has a single agent" if len(agents) == 1 else "crossplay.agents names all"
        raise fault("bad-value", f"no agent is left for the second of a pair: {cause}")
    return agents


def _rows(matrix: Matrix) -> Iterator[tables.Row]:
    yield "first", "second", "metric", "mean", "low", "high"
    tags = {tag for row in matrix.cells for cell in row for tag in cell.metrics}
    for tag in sorted(tags, key=lambda tag: (tag != RETURN, tag)):
        yield from _rows_of(tag, matrix.names, matrix.of(tag))


def _rows_of(tag: str, names: list[str], estimates: np.ndarray) -> Iterator[tables.Row]:
    for first, second in np.ndindex(estimates.shape[:2]):
        yield names[first], names[second], tag, *estimates[first, second].tolist()


def _show(title: str, names: list[str], estimates: np.ndarray, console: Console) -> None:
    if len(names) <= MOST_PRINTED:
        numbered = [f"{number}: {name}" for number, name in enumerate(names, 1)]
        cells = [[tables.rounded(Estimate(*each))[0] for each in row] for row in estimates]
        rows = [[name, *row] for name, row in zip(numbered, cells, strict=True)]
        console.say(f"\n{title}\n{table(['', *map(str, range(1, len(names) + 1))], rows)}")


def _tell_of_team(matrix: Matrix, agents: list[str], folder: Path, console: Console) -> None:
    returns = matrix.of(RETURN)
    titles = f"{some(agents)} from", "the other agents from", "mean return of all agents"
    write_picture(folder / NAME, matrix.names, returns, titles, is_centred=False)
    _show(f"{RETURN}, with a row for each first entrant", matrix.names, returns, console)
    own, strangers, loss = Strangers.of(returns[..., 0])
    lost, interval = tables.rounded(loss)
    share = f" ({loss.mean / abs(own):.0%})" if own else ""
    over = "" if np.isnan(loss.low) else f"; 95% interval over entrants {interval}"
    console.say(f"\nwith their own partners {own:.4g}, with strangers {strangers:.4g}")
    console.say(f"lost with strangers: {lost}{share}{over}\n")


def _tell_of_contest(contest: Contest, folder: Path, console: Console) -> None:
    names, leads = contest.names, contest.leads()
    titles = "entrant", "opponent", "the entrant's lead in return, over both seats"
    write_picture(folder / NAME, names, leads, titles, is_centred=True)
    ranked = sorted(zip(names, contest.ratings(), strict=True), key=lambda each: -each[1].mean)
    header = "entrant", "rating", "low", "high"
    tables.write_csv(folder / RATINGS, [header, *((name, *rating) for name, rating in ranked)])
    _show("each row's lead in return over each column, in both seats", names, leads, console)
    rows = [
        [name, f"{r.mean:z.0f}", "" if np.isnan(r.low) else f"[{r.low:z.0f}, {r.high:z.0f}]"]
        for name, r in ranked
    ]
    console.say(f"\n{table(['entrant', 'Elo rating', '95% interval'], rows)}\n")
    for circle in contest.circles():
        message = f"wins go in circles among {some(circle, 8)}, so their ratings mislead"
        console.report(Finding("wins-in-circles", message, "warning", help="read the matrix"))


def _split_team(matrix: Matrix, agents: list[str]) -> Iterator[Finding]:
    paid_alike = set.intersection(*(cell.paid_as_first for row in matrix.cells for cell in row))
    if teammates := sorted(paid_alike - set(agents)):
        override = f"crossplay.agents=[{','.join([*agents, *teammates])}]"
        yield Finding(
            "split-team",
            f"{some(teammates)} always earned what {some(agents)} did, yet came from the opponent",
            "warning",
            help=f"to rate whole teams, add {for_shell([override])}",
        )
