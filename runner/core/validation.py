"""Reading a section with pydantic, and saying what is wrong with it in the config's own keys."""

from __future__ import annotations

import dataclasses
import functools
import re
import types
import typing
from typing import Annotated, Any, TypeVar, Union, cast, get_args, get_origin

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from runner.core.findings import Fault, Finding, brief, nearest, some

T = TypeVar("T")
RULES = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, frozen=True)
SECTION = "a section of keys and values"
EXPECTED = {  # by how the type of pydantic's error begins
    **{"int": "a whole number", "bool": "true or false", "string": "text", "tuple": "a list"},
    **dict.fromkeys(("float", "finite"), "a number"),
    **dict.fromkeys(("dict", "dataclass", "model"), SECTION),
    "literal": "one of its options",
}


def typed_section(cls: type[T], section: Any, key: str) -> T:
    """One section, as the dataclass or pydantic model that describes it."""
    try:
        return cast(T, _adapter(cast(Any, cls)).validate_python([section])[0])
    except ValidationError as refusal:
        by_key: dict[str, Finding] = {}
        for error in refusal.errors():
            place, hint = _follow(cls, error["loc"][1:])
            name = ".".join(filter(None, [key, *map(str, place)]))
            if name not in by_key:
                by_key[name] = _finding(error, name, hint, functools.reduce(_item, place, section))
            elif error.get("ctx", {}).get("expected") == "'auto'":  # another part of a union
                by_key[name] = dataclasses.replace(by_key[name], help=f"or use {name}=auto")
        raise Fault(*by_key.values()) from None


@functools.cache
def _adapter(cls: Any) -> TypeAdapter[Any]:
    return TypeAdapter(list[cls], config=RULES)  # a dataclass takes rules only from around it


@functools.cache
def keys_of(cls: Any) -> dict[str, Any]:
    """The keys of the section that a class describes, with their types. Empty for other types."""
    if isinstance(cls, type) and issubclass(cls, BaseModel):
        return {name: field.annotation for name, field in cls.model_fields.items()}
    if not dataclasses.is_dataclass(cls):
        return {}
    hints = typing.get_type_hints(cls)
    return {f.name: hints[f.name] for f in dataclasses.fields(cls) if "derived" not in f.metadata}


def _follow(hint: Any, location: tuple[Any, ...]) -> tuple[list[Any], Any]:
    """The keys that an error's location begins with, and the type of the last that exists."""
    place = []
    for part in location:
        keys = keys_of(hint)
        if not keys and get_origin(hint) is not dict:
            break  # the rest names the part of a union, or a position in a list
        place.append(part)
        hint = keys.get(part, hint) if keys else get_args(hint)[1]
        while get_origin(hint) in (Annotated, Union, types.UnionType):
            hint = get_args(hint)[0]
    return place, hint


def _item(section: Any, key: Any) -> Any:
    return section.get(key) if isinstance(section, dict) else section


def _finding(error: Any, key: str, hint: Any, value: Any) -> Finding:
    kind, context = error["type"], error.get("ctx", {})
    if kind.startswith("missing"):
        return missing(key)
    if kind in ("extra_forbidden", "unexpected_keyword_argument"):
        return unknown_key(key, keys_of(hint))
    expected = str(context.get("error", "")) or EXPECTED.get(kind.partition("_")[0])
    if not expected:
        return Finding("bad-value", f"{key} cannot be {brief(repr(value))}: {error['msg']}")
    help = ""
    if kind == "literal_error":
        value, help = (
            error["input"],
            nearest(error["input"], re.findall("'(.*?)'", context["expected"])),
        )
    elif expected == SECTION and keys_of(hint):
        help = f"its keys are {some(f'{key}.{name}' for name in keys_of(hint))}"
    return Finding("bad-value", f"{key} must be {expected}, not {brief(repr(value))}", help=help)


def missing(key: str) -> Finding:
    return Finding("missing-value", f"{key} needs a value", help=f"add {key}=...")


def unknown_key(key: str, known: typing.Iterable[str]) -> Finding:
    help = nearest(key.rpartition(".")[2], known)
    return Finding("unknown-key", f"there is no setting {key}", help=help)
