"""Reading YAML files as people and their editors save them."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import yaml

from runner.core import settings
from runner.core.findings import Fault, fault
from runner.store.text_files import MOST_BYTES
from runner.store.text_files import read_text as read_text
from runner.usercode.frames import short

MOST_DEPTH, MOST_VALUES = 32, 20_000
BaseLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# YAML 1.1 wants a dot and a signed exponent, and would read 1e-3 and 1.0e6 as text.
SCIENTIFIC = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$")
# What YAML 1.1 takes for a number, and people do not: 17:30, 01234, 2030_01_31.
NO_NUMBER = re.compile(r".*:.*|[-+]?0[\d_]+|[-+]?\d+(_\d+)*_(?!\d{3}(_|$))[\d_]*")
# These words may be meant as text, as NO is for Norway, except as the value of a flag of ours.
TRUTH_WORDS = {
    spelling: meant
    for word, meant in {"yes": "true", "on": "true", "no": "false", "off": "false"}.items()
    for spelling in (word, word.title(), word.upper())
}
FLAGS = {"anneal"} | {  # that one is a learner's
    field.name
    for section in vars(settings).values()
    if is_dataclass(section)
    for field in fields(section)
    if str(field.type).startswith("bool")
}


class Loader(BaseLoader):
    """The safe loader, for which dates, times, codes, a lone `=` and keys like `on` are text."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        name = tag.rpartition(":")[2]
        is_no_number = name in ("int", "float") and NO_NUMBER.fullmatch(value)
        return self.DEFAULT_SCALAR_TAG if is_no_number or name in ("timestamp", "value") else tag

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        self.flatten_mapping(node)
        for key, _ in node.value:
            if key.tag.endswith(":bool") and key.value in TRUTH_WORDS:
                key.tag = self.DEFAULT_SCALAR_TAG
        return super().construct_mapping(node, deep)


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
        is_key = bool(stack) and stack[-1]["at_key"]
        if isinstance(event, yaml.ScalarEvent) and event.implicit[0] and not is_key:
            key = next(reversed(stack[-1]["keys"] or [""])) if stack else ""
            if (meant := TRUTH_WORDS.get(event.value)) and key not in FLAGS:
                help = f"write {meant}, or put it in quotes: '{event.value}'"
                raise bad(file, line, f"{event.value} may be text or a truth value", help)
        if isinstance(event, yaml.CollectionStartEvent):
            keys: Any = {} if isinstance(event, yaml.MappingStartEvent) else None
            stack.append({"keys": keys, "at_key": False, "anchor": event.anchor, "count": count})
            if len(stack) > MOST_DEPTH:
                raise bad(file, line, f"it is nested deeper than the limit of {MOST_DEPTH} levels")


def bad(file: Path, line: int | None, problem: str, help: str = "") -> Fault:
    where = short(str(file)) + ("" if line is None else f":{line + 1}")
    return fault("bad-yaml", f"{file.name} cannot be used: {problem}", where=where, help=help)
