"""Reading YAML files as people and their editors save them."""

from __future__ import annotations

import locale
import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import charset_normalizer
import yaml

from runner.data.findings import Fault, fault
from runner.usercode.frames import short

MOST_BYTES, MOST_DEPTH, MOST_VALUES = 1_000_000, 32, 20_000
ENCODINGS = ["utf_8", "utf_16", "utf_32", locale.getencoding(), "cp1252", "utf_16_le", "utf_16_be"]
BaseLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# YAML 1.1 wants a dot and a signed exponent, and would read 1e-3 and 1.0e6 as text.
SCIENTIFIC = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$")


class Loader(BaseLoader):
    """The safe loader, for which dates and a lone `=` are text."""

    yaml_implicit_resolvers = {
        first: [(tag, rule) for tag, rule in rules if not tag.endswith((":timestamp", ":value"))]
        for first, rules in BaseLoader.yaml_implicit_resolvers.items()
    }


class Dumper(yaml.SafeDumper):
    """The safe dumper, which spells out a value each time instead of using an alias."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


for _class in (Loader, Dumper):  # the dumper, so that it quotes text that looks like that
    _class.add_implicit_resolver("tag:yaml.org,2002:float", SCIENTIFIC, list("-+0123456789."))


def dump(data: Any) -> str:
    return yaml.dump(data, Dumper=Dumper, sort_keys=False, allow_unicode=True)


def require_storable(config: Any, source: Path) -> None:
    """Refuses a config that, with what `source` has added to it, could not be read back."""
    text = dump(config)
    with suppress(Fault):
        if len(text.encode(errors="replace")) <= MOST_BYTES and parse(text, source):
            return
    help = "keep the data in files of its own, and let each entry name one"
    raise bad(source, None, "it is too large to be stored with a run's config", help)


def read_text(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            raw = stream.read(MOST_BYTES + 1)
    except OSError as error:
        raise bad(file, None, f"it cannot be read: {error.strerror}") from error
    if len(raw) > MOST_BYTES:
        raise bad(file, None, f"it is larger than the limit of {MOST_BYTES:,} bytes")
    readings = charset_normalizer.from_bytes(
        raw, cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    # Not `best()`, which goes by language and takes some valid UTF-8 for a code page.
    match = min(readings, key=_unlikeliness, default=None)
    if match is None:
        raise bad(file, None, "its encoding is unknown", "save it as UTF-8")
    return re.sub(r"\r\n?", "\n", str(match).lstrip("\ufeff"))


def _unlikeliness(reading: charset_normalizer.CharsetMatch) -> tuple[bool, ...]:
    """YAML holds no NUL; valid UTF-8 is no accident; and UTF-16 seldom lacks its mark."""
    encoding = reading.encoding
    return "\0" in str(reading), encoding != "utf_8", encoding in ("utf_16_le", "utf_16_be")


def parse(text: str, file: Path) -> dict[Any, Any]:
    """A file of `key: value` lines."""
    data = parse_value(text, file)
    if not isinstance(data, dict | None):
        raise bad(file, 0, "it must hold `key: value` lines", "put a space after each colon")
    return data or {}


def parse_value(text: str, file: Path) -> Any:
    try:
        _check_structure(text, file)
        return yaml.load(text, Loader)
    except yaml.MarkedYAMLError as error:
        marks = [mark for mark in (error.problem_mark, error.context_mark) if mark]
        lines = text.split("\n")
        if tabbed := [m.line for m in marks if "\t" in "".join(lines[m.line : m.line + 1])]:
            raise bad(
                file, tabbed[0], "YAML does not allow a tab here", "indent with spaces"
            ) from error
        began = (
            f" ({error.context}, from line {marks[-1].line + 1})" if error.context and marks else ""
        )
        help = (
            "put a Windows path in single quotes"
            if "escape" in str(error) or "hexdec" in str(error)
            else ""
        )
        raise bad(
            file, marks[0].line if marks else None, f"{error.problem}{began}", help
        ) from error
    except (yaml.YAMLError, ValueError) as error:
        raise bad(file, None, str(error).partition("\n")[0]) from error


def _check_structure(text: str, file: Path) -> None:
    """On the stream of events, so that a bomb is refused before anything is built from it."""
    stack: list[dict[str, Any]] = []
    sizes: dict[str, int] = {}
    count = 0
    for event in yaml.parse(text, Loader):
        if isinstance(event, yaml.CollectionEndEvent):
            closed = stack.pop()
            sizes[closed["anchor"]] = count - closed["count"]
        if not isinstance(event, yaml.NodeEvent):
            continue
        line = event.start_mark.line if event.start_mark else 0
        if isinstance(event, yaml.AliasEvent):
            if any(event.anchor == level["anchor"] for level in stack):
                raise bad(file, line, f"*{event.anchor} is used inside its own definition")
            count += sizes.get(event.anchor or "", 0)
        if (count := count + 1) > MOST_VALUES:
            raise bad(file, line, f"it holds more than the limit of {MOST_VALUES:,} values")
        if stack and (parent := stack[-1])["keys"] is not None:
            parent["at_key"] = not parent["at_key"]
            if parent["at_key"] and isinstance(event, yaml.ScalarEvent) and event.value != "<<":
                if event.value in parent["keys"]:
                    first = parent["keys"][event.value] + 1
                    raise bad(
                        file,
                        line,
                        f"the key {event.value} is a duplicate of line {first}",
                        "keep one",
                    )
                parent["keys"][event.value] = line
        if isinstance(event, yaml.CollectionStartEvent):
            keys: Any = {} if isinstance(event, yaml.MappingStartEvent) else None
            stack.append({"keys": keys, "at_key": False, "anchor": event.anchor, "count": count})
            if len(stack) > MOST_DEPTH:
                raise bad(file, line, f"it is nested deeper than the limit of {MOST_DEPTH} levels")


def bad(file: Path, line: int | None, problem: str, help: str = "") -> Fault:
    where = short(str(file)) + ("" if line is None else f":{line + 1}")
    return fault("bad-yaml", f"{file.name} cannot be used: {problem}", where=where, help=help)
