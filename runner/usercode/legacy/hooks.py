"""The hooks that hand out stand-ins, and the record of which were used.

Once installed they stay. need.py says who gets a stand-in; a line that has had one keeps it. The
modules in CALLED_MODULES can be called by anybody, since no code asks whether it can call a module.
"""

from __future__ import annotations

import builtins
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

from runner.core.findings import Finding, some
from runner.usercode.frames import short
from runner.usercode.legacy.modules import StandIn, package_of
from runner.usercode.legacy.need import needs_attribute, needs_import
from runner.usercode.legacy.table import ATTRIBUTES, CALLED_MODULES, PACKAGES

ROOTS = {name.partition(".")[0] for name in PACKAGES}


class Use(NamedTuple):
    """A line that was given a stand-in."""

    name: str
    file: str
    line: int


_uses: dict[Use, None] = {}  # in this process so far; an ordered set
_reported = set[Use]()


def new_findings(again_for: Iterable[str] = ()) -> Iterator[Finding]:
    """The one repair for all stand-ins used since the last call, or ever in the given files."""
    files = set(again_for)
    if uses := [use for use in _uses if use not in _reported or use.file in files]:
        _reported.update(uses)
        yield Finding(
            "stand-in",
            "the env uses names that are not installed, or no longer exist; it gets stand-ins",
            "repair",
            where=f"{short(uses[0].file)}:{uses[0].line}",
            got=some(dict.fromkeys(use.name for use in uses), 8),
        )


def any_used() -> bool:
    return bool(_uses)


def record(use: Use) -> None:
    _uses[use] = None


def _record(name: str, frame: FrameType) -> None:
    record(Use(name, frame.f_code.co_filename, frame.f_lineno))


@cache
def install() -> None:
    """Hook into imports, and into each module of the table as soon as it is imported."""
    import wrapt  # only here, since the command line starts its first process sooner without it

    # Warnings and tracebacks pass over frames with such a name, as they should over this one.
    _import.__code__ = _import.__code__.replace(co_filename="<frozen importlib._bootstrap hook>")
    builtins.__import__ = partial(_import, builtins.__import__)
    for owner, names in ATTRIBUTES.items():
        module, _, cls = owner.partition(":")
        hook = partial(_restore_methods, cls, names) if cls else partial(_restore_names, names)
        wrapt.register_post_import_hook(hook, module)
    for module, cls in CALLED_MODULES.items():
        wrapt.register_post_import_hook(partial(_make_callable, cls), module)


def _import(
    real_import: Callable[..., Any],
    name: str,
    globals: Any = None,
    locals: Any = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> Any:
    """The `import` statement. A finder would leave its modules in `sys.modules`, for all to see."""
    if level or name.partition(".")[0] not in ROOTS:
        return real_import(name, globals, locals, fromlist, level)
    importer = sys._getframe(1)
    asked = [f"{name}.{part}" for part in fromlist] if fromlist else [name]
    # A package that cannot import itself is missing. It must not be patched together.
    is_inside = importer.f_globals.get("__name__", "").partition(".")[0] in ROOTS
    in_table = any(map(package_of, asked)) and not is_inside
    try:
        module = real_import(name, globals, locals, fromlist, level)
    except ImportError:
        if not (in_table and needs_import(importer)):
            raise
        _record(name, importer)
        return StandIn(name if fromlist else name.partition(".")[0])
    missing = [part for part in fromlist or () if part != "*" and not hasattr(module, part)]
    if missing and in_table and needs_import(importer):
        _record(f"{name}.{missing[0]}", importer)
        return StandIn(name)
    return module


def _restore_names(names: dict[str, str], module: ModuleType) -> None:
    """Give a module a `__getattr__` that knows its lost names."""

    def no_attribute(name: str) -> Any:
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    real_getattr = vars(module).get("__getattr__", no_attribute)
    served: dict[tuple[CodeType, int], Any] = {}  # by instruction, which may run on every step

    def __getattr__(name: str) -> Any:  # noqa: N807
        reader = sys._getframe(1)
        if (place := (reader.f_code, reader.f_lasti)) in served:
            return served[place]
        try:
            return real_getattr(name)
        except AttributeError:
            if name not in names or not needs_attribute(reader):
                raise
        _record(f"{module.__name__}.{name}", reader)
        return served.setdefault(place, pkgutil.resolve_name(names[name]))

    vars(module)["__getattr__"] = __getattr__


def _restore_methods(cls: str, names: dict[str, str], module: ModuleType) -> None:
    owner = getattr(module, cls)

    def restore(name: str) -> property:
        def get(instance: Any) -> Any:
            if not needs_attribute(reader := sys._getframe(1)):
                raise AttributeError(name)
            _record(f"{cls}.{name}", reader)
            return partial(pkgutil.resolve_name(names[name]), instance)

        return property(get)

    for name in names.keys() - dir(owner):
        setattr(owner, name, restore(name))


def _make_callable(cls: str, module: ModuleType) -> None:
    """Let a module be called, and inherited from, as the class that it holds."""
    held: Any = getattr(module, cls, None)  # an older release lacks it, and needs no stand-in

    class CalledModule(ModuleType):
        def __call__(self, *args: Any, **kwargs: Any) -> Any:
            _record(module.__name__, sys._getframe(1))
            return held(*args, **kwargs)

        def __mro_entries__(self, bases: Any) -> tuple[type]:
            _record(module.__name__, sys._getframe(1))
            return (held,)

    if held:
        module.__class__ = CalledModule
