"""Findings: what we tell users about their config, code and files, and how that is printed."""

from __future__ import annotations

import difflib
import textwrap
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

from runner.core.secrets import concealed
from runner.core.settings import Refusal
from runner.core.state import FailedEpisode

Level = Literal["error", "warning", "repair", "note"]
OVERRULED = "check.allow overrules this"
MOST_SHOWN = 6  # findings of one level, so that a refusal fits one screen


@dataclass(frozen=True)
class Finding:
    """One cause, where it lies and how to fix it. docs/findings.md lists the codes."""

    code: str
    message: str
    level: Level = "error"
    where: str = ""  # file, line and layer to blame
    agents: tuple[str, ...] = ()
    when: str = ""  # the episode's seed and step
    key: str = ""
    expected: str = ""
    got: str = ""
    trace: str = ""  # the user's frames
    note: str = ""
    help: str = ""
    outside_a_run: bool = False  # as in `act`, where `check.allow` has no say
    # Of a repair that the probe makes by playing again with other `adapter` settings.
    changes: dict[str, Any] = field(default_factory=dict, compare=False)

    @property
    def identity(self) -> tuple[str, str, str]:
        """Findings that agree on this are one finding about several agents."""
        return self.code, self.key, self.message

    def __str__(self) -> str:
        lines = [f"{self.level}[{self.code}]: {self.message}"]
        if self.where:
            lines.append(f"  --> {self.where}")
        facts = {
            "agents": some(self.agents),
            "when": self.when,
            "key": self.key,
            "expected": self.expected,
            "got": self.got,
        }
        lines += [f"  {name + ':':9} {brief(text, 400)}" for name, text in facts.items() if text]
        if self.trace:
            lines.append(textwrap.indent(self.trace.rstrip(), "  "))
        lines += [f"{name}: {text}" for name in ("note", "help") if (text := getattr(self, name))]
        if self.changes and self.level == "repair":
            lines.append(f"note: the run goes on with {brief(as_overrides(self.changes), 300)}")
        can_be_overruled = self.code in get_args(Refusal) and not self.outside_a_run
        if can_be_overruled and (self.changes or self.level == "error"):
            lines.append(f'help: to play the env as it is, add "check.allow=[{self.code}]"')
        return "\n".join(printable(line) for line in "\n".join(lines).split("\n"))

    def with_context(self, context: str) -> Finding:
        """The same, with a note that begins by saying under which settings it was found."""
        return replace(self, note="; ".join(filter(None, [context, self.note])))

    def overruled_by(self, allowed: Collection[str]) -> Finding:
        """A note in place of an error or a change of settings, if `check.allow` has its code."""
        if self.code not in allowed or not (self.level == "error" or self.changes):
            return self
        return replace(self.with_context(OVERRULED), level="note", changes={})


def as_overrides(changes: dict[str, Any]) -> str:
    """Of the `adapter` section, as they are typed in any shell."""
    words = (f"adapter.{key}={_as_typed(value)}" for key, value in changes.items())
    return " ".join(f'"{word}"' if "[" in word or " " in word else word for word in words)


def _as_typed(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_as_typed, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


Report = Callable[[Finding], None]


def ignore(finding: Finding, *where: int) -> None:
    """A report that goes nowhere."""


class Fault(Exception):  # noqa: N818  (the manual's word for it)
    """The user's config, code or files cannot be used. `findings` holds every cause."""

    def __init__(self, *findings: Finding) -> None:
        super().__init__(*findings)
        self.findings = findings
        self.episode: FailedEpisode | None = None  # for `replay`, if one was being played

    def __str__(self) -> str:
        return render(self.findings)

    def amend(self, first: Finding) -> None:
        """Puts a fuller account in the place of its first finding."""
        self.findings = (first, *self.findings[1:])


def fault(code: str, message: str, **details: Any) -> Fault:
    return Fault(Finding(code, message, **details))


class Findings:
    """Gathers findings, and merges those that differ only in their agents.

    It is the one way to say a thing once: `listener` hears each finding the first time only.
    Errors with an `allowed` code become notes.
    """

    def __init__(self, listener: Report | None = None, allowed: Collection[str] = ()) -> None:
        self.listener, self.allowed = listener, allowed
        self.merged: dict[tuple[str, str, str], Finding] = {}
        self._codes_and_keys: set[tuple[str, str]] = set()

    def seen(self, code: str, key: str = "") -> bool:
        """Whether such a finding was added. It spares a hot path the building of another."""
        return (code, key) in self._codes_and_keys

    def add(self, finding: Finding) -> None:
        finding = finding.overruled_by(self.allowed)
        first = self.merged.get(finding.identity)
        if first is None:
            self.merged[finding.identity] = finding
            self._codes_and_keys.add((finding.code, finding.key))
            if self.listener:
                self.listener(finding)
        elif not set(finding.agents) <= set(first.agents):
            agents = tuple(dict.fromkeys(first.agents + finding.agents))
            self.merged[finding.identity] = replace(first, agents=agents)

    def amend(self, finding: Finding, better: Finding) -> None:
        """Puts a fuller account in the place of a finding that was added."""
        self.merged[finding.identity] = better

    def extend(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.add(finding)

    def all(self) -> list[Finding]:
        return list(self.merged.values())

    def faults(self) -> list[Finding]:
        return [f for f in self.merged.values() if f.level == "error"]

    def repairs(self) -> list[Finding]:
        """Those that ask for other settings."""
        return [f for f in self.merged.values() if f.changes]

    def overruled(self) -> dict[str, str]:
        """The message of each refusal that `check.allow` has overruled, by its code."""
        return {f.code: f.message for f in self.merged.values() if OVERRULED in f.note}

    def raise_faults(self, strict: bool = False) -> None:
        found = [as_fault(f) for f in self.all()] if strict else self.all()
        if faults := [f for f in found if f.level == "error"]:
            raise Fault(*faults)


def as_fault(finding: Finding) -> Finding:
    """The finding as `check.strict` sees it."""
    if finding.level in ("error", "note"):
        return finding
    note = f"check.strict=true makes this {finding.level} a fault"
    return replace(finding, level="error", note=f"{finding.note}; {note}".removeprefix("; "))


def render(findings: Iterable[Finding]) -> str:
    found = list(findings)
    blocks = [str(f) for f in found[:MOST_SHOWN]]
    blocks += [
        printable(f"{f.level}[{f.code}]: {f.message} {f.key}".rstrip())
        for f in found[MOST_SHOWN : 2 * MOST_SHOWN]
    ]
    if len(found) > 2 * MOST_SHOWN:
        blocks.append(f"... and {len(found) - 2 * MOST_SHOWN} more")
    return "\n\n".join(blocks)


def printable(text: object) -> str:
    """Users' text with control characters spelt out, so that it cannot steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def brief(value: object, width: int = 80) -> str:
    text = " ".join(concealed(str(value)).split())  # before it is cut, or half would be left
    return text if len(text) <= width else text[: width - 3] + "..."


def some(names: Iterable[object], most: int = 4) -> str:
    texts = [str(name) for name in names]
    if len(texts) <= most + 1:
        return ", ".join(texts)
    return f"{', '.join(texts[:most])} and {len(texts) - most} more"


def nearest(word: object, known: Iterable[object]) -> str:
    """Help for a name that does not exist."""
    names = [str(name) for name in known]
    if not names:
        return ""
    close = difflib.get_close_matches(str(word), names, n=1, cutoff=0.5)
    choices = f"the choices are {some(names, 12)}"
    return f"did you mean {close[0]}? ({choices})" if close else choices
