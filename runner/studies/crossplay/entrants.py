"""The entrants of a crossplay: finding them, and making them ready for the first one's env."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from runner.config.compose import SWEEP
from runner.config.objects import Objects
from runner.config.overrides import text_of
from runner.config.stored_config import Reopened
from runner.core.facts import EnvFacts
from runner.core.findings import Fault, Finding, Findings, brief, fault, printable, some
from runner.core.plan import Plan
from runner.core.progress import Progress
from runner.core.state import ActorState
from runner.process.console import Console
from runner.rollout.matchmaking.base import Assigner
from runner.store.folder import RunFolder
from runner.studies.report.groups import flatten, rank
from runner.studies.report.runs import find_runs, with_variables
from runner.studies.selection import ChosenRun, Selection
from runner.usercode.frames import short
from runner.usercode.inputs import hashes_of, users_modules_by_name
from runner.usercode.targets import source_file

OF_THE_GAME = ("env", "wrappers", "adapter")  # sections of a config


@dataclass(frozen=True)
class Entrant:
    """The policies of one checkpoint, and which agent each of them plays."""

    name: str
    chosen: ChosenRun
    plan: Plan  # in the env in which all play
    actors: dict[str, ActorState]
    assigner: Assigner
    progress: Progress
    modules: dict[str, str]  # by name, the imported files that its project's own folders supply

    @classmethod
    def of(cls, name: str, chosen: ChosenRun, facts: EnvFacts | None, console: Console) -> Entrant:
        """With no `facts`, for its own env."""
        with chosen.play(console) as play:
            plan = play.resolve(facts)
            actors, progress = play.restore(plan)
            plan = replace(plan, policies=tuple(p for p in plan.policies if not p.copy_of))
            assigner, folders = play.matchmaker.own_assigner(), chosen.opened.project.folders
            modules = {
                module: file
                for module, file in users_modules_by_name()
                if any(map(Path(file).is_relative_to, folders))
                and source_file(f"{module}.x") == Path(file).resolve()
            }
            return cls(name, chosen, plan, actors, assigner, progress, modules)

    def differences_from(self, first: Entrant) -> list[str]:
        """The settings and files in which the env that it trained in is not that of `first`."""
        ours, theirs = (each.chosen.opened for each in (self, first))
        keys = {key for key, _ in _game(ours) ^ _game(theirs)}
        now = {theirs.project.name_of(file): each for file, each in first.plan.env.inputs.items()}
        then = self.chosen.folder.inputs()
        return sorted(keys) + [name for name in then if name in now and then[name] != [now[name]]]


def _game(opened: Reopened) -> set[tuple[str, str]]:
    sections = {key: opened.config[key] for key in OF_THE_GAME}
    return set(flatten(with_variables(sections, opened.project.variables)).items())


def select(
    places: Sequence[Path],
    overrides: Sequence[str],
    checkpoint: str | int,
    objects: Objects,
    console: Console,
) -> list[Selection]:
    """One for each entrant. A run that stands alone enters all the checkpoints that it has kept."""
    if SWEEP in overrides:
        raise fault("bad-override", "crossplay takes one value for each key, and no grid")
    entered = [run for place in places for run in _runs_at(place.expanduser(), console)]
    entered = list({run.resolve(): run for run in entered}.values())
    asks_for_one = checkpoint != "latest" or text_of("checkpoint", overrides, None)
    if len(entered) == 1 and entered[0].is_dir() and not asks_for_one:
        entered = RunFolder.existing(entered[0]).checkpoints()
    selections = [Selection.of(run, overrides, checkpoint, None, objects) for run in entered]
    if len(selections) < 2:
        help = "name several runs, a sweep, or a run with several checkpoints (checkpoint.every)"
        raise fault(
            "bad-run", f"crossplay needs two entrants, and has {len(selections)}", help=help
        )
    return selections


def _runs_at(place: Path, console: Console) -> list[Path]:
    if not place.is_dir() or RunFolder(place).holds_run:
        return [place]
    runs = sorted(find_runs([place]), key=lambda run: rank(str(run.folder)))
    for run in (run for run in runs if run.problem):
        console.say(printable(f"left out: {short(str(run.folder))} ({run.problem})"))
    return [run.folder for run in runs if not run.problem]


def enter(runs: Sequence[ChosenRun], console: Console) -> list[Entrant]:
    """Raises the faults of all together, each with its entrant's name."""
    names, found = _names(runs), Findings()
    for name, chosen in zip(names[1:], runs[1:], strict=True):
        found.extend(_other_spaces(name, chosen, names[0], runs[0]))
    found.raise_faults()
    entrants = [Entrant.of(names[0], runs[0], None, console)]
    for name, chosen in zip(names[1:], runs[1:], strict=True):
        try:
            entrants.append(Entrant.of(name, chosen, entrants[0].plan.env, console))
        except Fault as refusal:
            found.extend(finding.with_context(f"for {name}") for finding in refusal.findings)
    found.extend(_namesakes(entrants))
    found.raise_faults()
    first = entrants[0]
    for other in (each for each in entrants if each.differences_from(first)):
        keys = some(other.differences_from(first))
        message = f"all play in the env of {first.name}, and some runs have another {keys}"
        console.report(Finding("another-game", message, "warning", note=f"{other.name} is one"))
    return entrants


def _names(runs: Sequence[ChosenRun]) -> list[str]:
    """Each one's folder below the common one; and its checkpoint, where those differ."""
    folders = [chosen.folder.path for chosen in runs]
    levels = zip(*(folder.parts for folder in folders), strict=False)
    common = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    by_checkpoint = len({chosen.checkpoint for chosen in runs}) > 1
    names = []
    for chosen, folder in zip(runs, folders, strict=True):
        steps = Path(chosen.checkpoint).stem.removeprefix("step_")
        checkpoint = f"step {int(steps):,}" if steps.isdecimal() else steps
        parts = ["/".join(folder.parts[common:]), checkpoint * by_checkpoint]
        names.append(" ".join(filter(None, parts)) or folder.name)
    return names


def _other_spaces(
    name: str, chosen: ChosenRun, first: str, reference: ChosenRun
) -> Iterator[Finding]:
    """Other bounds count too: the weights would fit, and mean other actions."""
    ours, theirs = reference.folder.plan().env, chosen.folder.plan().env
    in_both = [agent for agent in ours.agents if agent in theirs.agents]
    if not (in_both or ours.open_ended):
        message = f"{name} has other agents than {first}"
        yield Finding("spaces-differ", message, expected=some(ours.agents), got=some(theirs.agents))
    roles = [(a, ours.roles[ours.agents[a]], theirs.roles[theirs.agents[a]]) for a in in_both]
    if differing := [(agent, one, other) for agent, one, other in roles if one != other]:
        _, expected, got = differing[0]
        yield Finding(
            "spaces-differ",
            f"{name} has other spaces than {first}",
            agents=tuple(agent for agent, _, _ in differing),
            expected=f"{brief(expected.observation, 150)} -> {brief(expected.action, 150)}",
            got=f"{brief(got.observation, 150)} -> {brief(got.action, 150)}",
            help="name only runs whose agents observe and act alike",
        )


def _namesakes(entrants: Sequence[Entrant]) -> Iterator[Finding]:
    """One process holds one module of a name, so an entrant would play with another's code."""
    first, taken = entrants[0].chosen.opened, dict[str, str]()
    with first.project.active(first.config):
        for entrant in entrants:
            for module, own in entrant.modules.items():
                other = taken.setdefault(module, str(source_file(f"{module}.x") or own))
                if len(set(hashes_of([own, other]).values())) > 1:
                    yield Finding(
                        "module-clash",
                        f"{entrant.name} needs another module {module} than an earlier entrant",
                        expected=other,
                        got=own,
                        help="rename one of the two files, also in its run's config.yaml",
                    )
