"""A stand-in for a module of a missing package. None stays in `sys.modules` under its name."""

from __future__ import annotations

import importlib
import pkgutil
import sys
from contextlib import suppress
from functools import cache
from types import ModuleType
from typing import Any, NoReturn

from runner.usercode.legacy.table import PACKAGES, Package


def package_of(name: str) -> tuple[str, Package] | None:
    """The entry of the table that a dotted name lies in."""
    inside = (entry for entry in PACKAGES.items() if f"{name}.".startswith(f"{entry[0]}."))
    return next(inside, None)


@cache  # a failed import is not remembered by Python, and RLlib's takes seconds
def _can_import(name: str) -> bool:
    parent = name.rpartition(".")[0]
    if not parent or _can_import(parent):
        with suppress(ImportError):
            return bool(importlib.import_module(name))
    return False


def _real(name: str) -> Any:
    """The module, or the attribute of a module, that has that dotted name; else None."""
    parent, _, last = name.rpartition(".")
    if parent and _can_import(parent):
        with suppress(AttributeError):
            return getattr(importlib.import_module(parent), last)
    return importlib.import_module(name) if _can_import(name) else None


class StandIn(ModuleType):
    """A dotted name in a missing package.

    Its attributes are the real ones if there are any, then the table's, then the successor's. Any
    other is a further StandIn. So a file may import, annotate with and inherit from what only its
    own trainer uses, and there is an error only if that is called.
    """

    def __getattr__(self, attribute: str) -> Any:
        name = f"{self.__name__}.{attribute}"
        found = _real(name)
        if entry := package_of(name):
            root, package = entry
            if found is None and attribute in package.names:
                return pkgutil.resolve_name(package.names[attribute])
            if found is None and package.successor:
                found = _real(package.successor + name.removeprefix(root))
        if found is None and attribute.startswith("__"):
            raise AttributeError(attribute)
        found = StandIn(name) if found is None or isinstance(found, ModuleType) else found
        setattr(self, attribute, found)  # since an env may read it on every step
        return found

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        entry = package_of(self.__name__)
        install = f"; pip install {entry[1].install}" if entry else ""
        raise ImportError(f"{self.__name__} cannot be imported, and has no stand-in{install}")

    def __mro_entries__(self, bases: Any) -> tuple[type]:
        return (type(self.__name__, (), {"__init__": self.__call__}),)

    def __instancecheck__(self, instance: Any) -> bool:
        return False

    def _any_type(self, other: Any) -> Any:
        return Any

    __getitem__ = __or__ = __ror__ = _any_type  # in annotations


class Parent(StandIn):
    """One that must be in `sys.modules` until Python has bound the submodule that it imports."""

    __path__ = []

    def __setattr__(self, attribute: str, value: Any) -> None:
        super().__setattr__(attribute, value)
        # The outermost too, which Python imports again for each module on the way.
        for name in (self.__name__, self.__name__.partition(".")[0]):
            if isinstance(sys.modules.get(name), Parent):
                del sys.modules[name]
