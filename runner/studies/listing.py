"""The `list` command: the runs below a folder, with their state and their result."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from runner.core.findings import brief, fault
from runner.core.text_table import table
from runner.store.catalogue import ListedRun, run_named, runs_below

HEADER = ("folder", "name", "env", "state", "steps", "return", "age", "overrides")
UNSHOWN = ("name=", "env=", "env._target_=", "env.id=", "hydra.")  # other columns tell them
ALL_STATES = ("running", "finished", "stopped", "failed")
UNITS = (("d", 86_400), ("h", 3600), ("min", 60))


def list_runs(
    folder: str | os.PathLike[str] | None = None, filters: Sequence[str] = ()
) -> list[ListedRun]:
    """Print and return the runs, oldest first, that match every KEY=VALUE of the `filters`."""
    runs = everything = runs_below(run_named(folder).expanduser() if folder else None)
    for each in [filters] if isinstance(filters, str) else filters:
        key, equals, wanted = each.lstrip("+").partition("=")
        if everything and not (equals and any(_values(run, key) for run in everything)):
            help = "filter by a dotted key of the config, by a group such as env, or by state"
            raise fault("bad-override", f"no run has the setting {key}", help=help)
        if key == "state" and not any(_matches(state, wanted) for state in ALL_STATES):
            raise fault("bad-value", f"state must be one of {', '.join(ALL_STATES)}, not {wanted}")
        runs = [run for run in runs if any(_matches(x, wanted) for x in _values(run, key))]
    with suppress(BrokenPipeError):  # as after `| head`
        print(_described(runs) if runs else f"no runs{' match' * bool(everything)}", flush=True)
    return runs


def _values(run: ListedRun, key: str) -> list[object]:
    """The config's; or for a group, the option that was typed, and what the section builds."""
    if key == "state":
        return [run.state]
    try:
        value = run.setting(key)
    except KeyError:
        value = {}
    if not isinstance(value, dict):
        return [value]
    typed = [each.partition("=")[2] for each in run.overrides if each.startswith(f"{key}=")]
    built = str(value.get("_target_") or value.get("kind") or "").rpartition(".")[2]
    return [each for each in (*typed[-1:], run.env if key == "env" else built) if each]


def _matches(value: object, wanted: str) -> bool:
    """`wanted` may list several values, or be a pattern such as `ppo*`."""
    text = "null" if value is None else str(value).casefold()
    text = text.replace(" ", "").replace("'", "") if isinstance(value, list) else text
    for option in {wanted.casefold(), *wanted.casefold().split(",")}:
        with suppress(ValueError):
            if float(option) == float(text):
                return True
        if text == option or ("*" in option and fnmatchcase(text, option)):
            return True
    return False


def _described(runs: list[ListedRun]) -> str:
    """What all were given stands below the table, so that it cannot crowd out what differs."""
    typed = [[o.lstrip("+") for o in run.overrides] for run in runs]
    typed = [[each for each in own if not each.startswith(UNSHOWN)] for own in typed]
    common = [each for each in typed[0] if len(runs) > 1 and all(each in own for own in typed)]
    rows = [
        [
            *(run.dir.as_posix(), brief(run.name, 30), brief(run.env, 30), run.state),
            *(f"{run.metrics.get('steps', 0):,}", _result(run), _age(time.time() - run.began)),
            brief(" ".join(each for each in own if each not in common), 160),
        ]
        for run, own in zip(runs, typed, strict=True)
    ]
    return table(HEADER, rows) + f"\nall have: {brief(' '.join(common), 400)}" * bool(common)


def _result(run: ListedRun) -> str:
    """The final evaluation's return; or until there is one, the latest batch's."""
    is_final = run.state == "finished"
    value = run.metrics.get("eval/episode/return" if is_final else "episode/return")
    return f"{'' if is_final else '~'}{value:.4g}" if isinstance(value, int | float) else ""


def _age(seconds: float) -> str:
    unit, size = next((each for each in UNITS if seconds >= each[1]), ("s", 1))
    return f"{max(seconds, 0) // size:.0f} {unit}"
