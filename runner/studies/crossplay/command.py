"""The `crossplay` command: what it plays, what it prints, and the files that it writes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from runner.config.objects import Objects
from runner.config.overrides import split_own
from runner.core.facts import EnvFacts
from runner.core.findings import Finding, fault, printable, some
from runner.core.schema import typed_section
from runner.core.settings import AUTO, Auto
from runner.core.text_table import table
from runner.core.totals import RETURN
from runner.process.console import Console
from runner.rollout.matchmaking.pairing import Team
from runner.store.files import Row, file_name, require_writable, write_csv, writing
from runner.studies.agents import Agents, chosen_agents, in_words
from runner.studies.crossplay.contest import Contest, is_contest
from runner.studies.crossplay.entrants import Entrant, enter, select
from runner.studies.crossplay.matrix import Matrix, play, with_strangers
from runner.studies.crossplay.picture import with_margin, write_picture
from runner.studies.report.statistics import Estimate, rounded
from runner.usercode.frames import short
from runner.usercode.inputs import hashes_of

NAME = "crossplay"
OVER_BOTH_SEATS = "crossplay/lead_in_both_seats"
IN_A_CIRCLE = "its wins go in a circle, which no rating describes"
MOST_PRINTED = 6  # entrants whose matrix fits a terminal


@dataclass(frozen=True)
class CrossplaySettings:
    """The `crossplay.` keys, which docs/equilibria.md describes. They belong to no run's config."""

    agents: Agents | None = None
    contest: bool | Auto = AUTO


class Files(NamedTuple):
    """Those that a crossplay may write."""

    table: Path
    pictures: tuple[Path, Path]
    ratings: Path

    @classmethod
    def of(cls, folder: Path, name: str | None) -> Files:
        stem = f"{NAME}_{file_name(name)}" if name else NAME
        pictures = folder / f"{stem}.pdf", folder / f"{stem}.png"
        return cls(folder / f"{stem}.csv", pictures, folder / f"{stem}-ratings.csv")


def crossplay(
    places: Sequence[Path], overrides: Sequence[str], checkpoint: str | int, objects: Objects
) -> Path:
    """Returns crossplay.csv."""
    console, (section, others) = Console(), split_own(NAME, overrides)
    settings = typed_section(CrossplaySettings, section, NAME)
    selections = select(places, others, checkpoint, objects, console)
    entrants = enter([selection.each[0] for selection in selections], console)
    team = _first_side(settings, entrants[0].plan.env)
    place = places[0].expanduser().absolute()
    folder = place if place.is_dir() else selections[0].folder
    files = Files.of(folder, selections[0].name)
    require_writable(folder, files.table, *files.pictures, files.ratings)
    episodes = entrants[0].plan.settings.eval.episodes
    console.say(f"{len(entrants)} entrants, with {episodes:,} episodes for each pairing")
    matrix = _play(entrants, team, selections[0].jobs, console)
    is_rated = _is_read_as_contest(settings, matrix, console)
    if is_rated and settings.agents is None and (teammates := _teammates(matrix, team, entrants)):
        why = f"{in_words(teammates)} always earned what {in_words(team.names)} did"
        console.say(printable(f"{why}, so they play again as one team"))
        team = Team((*team.names, *teammates), ())
        matrix = _play(entrants, team, selections[0].jobs, console)

    notes = {each.name: _notes(each, entrants[0]) for each in entrants}
    with writing(files.table):
        files.ratings.unlink(missing_ok=True)  # of an earlier crossplay
        rows = list(_rows(matrix))
        contest = Contest.of(matrix) if is_rated else None
        rows += _rows_of(OVER_BOTH_SEATS, matrix.names, contest.leads()) if contest else []
        write_csv(files.table, _with_notes(rows, notes))
        if contest:
            _tell_of_contest(contest, notes, files, console)
        else:
            _tell_of_team(matrix, list(team.names), files, console)
    written = [file.name for file in (files.table, *files.pictures, files.ratings) if file.exists()]
    console.say(f"wrote {', '.join(written)} in {short(str(folder))}")
    return files.table


def _play(entrants: list[Entrant], team: Team, jobs: int, console: Console) -> Matrix:
    sides = f"from the first of a pair: {in_words(team.names)}; the rest from the second"
    console.say(printable(sides))
    plan = entrants[0].plan
    before, matrix = hashes_of(plan.env.inputs), play(entrants, team, jobs, console)
    edited = sorted({short(name) for name, _ in before.items() ^ hashes_of(before).items()})
    if edited and "changed-inputs" not in plan.settings.check.allow:  # each row had its own process
        message = f"the rows cannot be compared, since files changed meanwhile: {some(edited)}"
        raise fault("changed-inputs", message, help="repeat the command")
    return matrix


def _notes(entrant: Entrant, first: Entrant) -> list[str]:
    """What must stand beside its figures."""
    keys = entrant.differences_from(first)
    return [f"{entrant.name} trained with another {some(keys)}"] if keys else []


def _with_notes(rows: list[Row], notes: dict[str, list[str]]) -> Iterator[Row]:
    yield "first", "second", "metric", "mean", "low", "high", "note"
    for row in rows:
        yield *row, "; ".join(dict.fromkeys([*notes[str(row[0])], *notes[str(row[1])]]))


def _is_read_as_contest(settings: CrossplaySettings, matrix: Matrix, console: Console) -> bool:
    if settings.contest != AUTO:
        return settings.contest
    if found := is_contest(matrix):
        console.say("one side won what the other lost, so this is read as a contest")
    else:
        console.say("this was not plainly zero-sum; for ratings, add crossplay.contest=true")
    return found


def _first_side(settings: CrossplaySettings, facts: EnvFacts) -> Team:
    everyone = list(facts.agents)
    agents = everyone[:1]
    if settings.agents is not None:
        agents = chosen_agents("crossplay.agents", settings.agents, everyone)
    if agents == everyone:
        cause = "the env has a single agent" if len(agents) == 1 else "crossplay.agents names all"
        raise fault("bad-value", f"no agent is left for the second of a pair: {cause}")
    globs = settings.agents if facts.open_ended and isinstance(settings.agents, tuple) else ()
    return Team(tuple(agents), globs)


def _rows(matrix: Matrix) -> Iterator[Row]:
    tags = {tag for row in matrix.cells for cell in row for tag in cell.metrics}
    for tag in sorted(tags, key=lambda tag: (tag != RETURN, tag)):
        yield from _rows_of(tag, matrix.names, matrix.of(tag))


def _rows_of(tag: str, names: list[str], estimates: np.ndarray) -> Iterator[Row]:
    for first, second in np.ndindex(estimates.shape[:2]):
        yield names[first], names[second], tag, *estimates[first, second].tolist()


def _show(title: str, names: list[str], estimates: np.ndarray, console: Console) -> None:
    if len(names) <= MOST_PRINTED:
        numbered = [f"{number}: {name}" for number, name in enumerate(names, 1)]
        cells = [[with_margin(Estimate(*each), " +/- ") for each in row] for row in estimates]
        rows = [[name, *row] for name, row in zip(numbered, cells, strict=True)]
        console.say(f"\n{title}\n{table(['', *map(str, range(1, len(names) + 1))], rows)}")


def _tell_of_team(matrix: Matrix, agents: list[str], files: Files, console: Console) -> None:
    returns = matrix.of(RETURN)
    titles = f"{in_words(agents)} from", "the other agents from", "mean return of all agents"
    write_picture(files.pictures, matrix.names, returns, titles, is_centred=False)
    _show(f"{RETURN}, with a row for each first entrant", matrix.names, returns, console)
    own, strangers, loss = with_strangers(returns[..., 0])
    lost, interval = rounded(loss)
    share = f" ({loss.mean / abs(own):.0%})" if own else ""
    over = "" if np.isnan(loss.low) else f"; 95% interval over entrants {interval}"
    console.say(f"\nwith their own partners {own:.4g}, with strangers {strangers:.4g}")
    console.say(f"lost with strangers: {lost}{share}{over}\n")


def _tell_of_contest(
    contest: Contest, notes: dict[str, list[str]], files: Files, console: Console
) -> None:
    names, leads = contest.names, contest.leads()
    titles = "entrant", "opponent", "the entrant's lead in return, over both seats"
    write_picture(files.pictures, names, leads, titles, is_centred=True)
    ranked = sorted(zip(names, contest.ratings(), strict=True), key=lambda each: -each[1].mean)
    circling = {name: [IN_A_CIRCLE] for circle in contest.circles() for name in circle}
    note = {name: "; ".join([*circling.get(name, []), *notes[name]]) for name in names}
    header = "entrant", "rating", "low", "high", "note"
    write_csv(files.ratings, [header, *((name, *r, note[name]) for name, r in ranked)])
    _show("each row's lead in return over each column, in both seats", names, leads, console)
    rows = [
        [
            name,
            f"{r.mean:z.0f}",
            "" if np.isnan(r.low) else f"[{r.low:z.0f}, {r.high:z.0f}]",
            note[name],
        ]
        for name, r in ranked
    ]
    console.say(f"\n{table(['entrant', 'Elo rating', '95% interval', 'note'], rows)}\n")
    for circle in contest.circles():
        message = f"wins go in circles among {some(circle, 8)}, so their ratings mislead"
        console.report(Finding("wins-in-circles", message, "warning", help="read the matrix"))


def _teammates(matrix: Matrix, team: Team, entrants: list[Entrant]) -> list[str]:
    """The other side's agents that always earned what the first did, unless they all have."""
    paid_alike = set.intersection(*(cell.paid_as_first for row in matrix.cells for cell in row))
    others = [agent for agent in entrants[0].plan.env.agents if agent not in team.names]
    return [] if paid_alike >= set(others) else [a for a in others if a in paid_alike]
