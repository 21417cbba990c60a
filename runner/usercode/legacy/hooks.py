"""The hooks that hand out stand-ins, and the record of which were used.

Once installed they stay, but give something only where an import or an attribute has failed.
need.py says who gets a stand-in; a line that has had one keeps it. The modules in CALLED_MODULES
can be called by anybody, since no code asks whether it can call a module.
"""

from __future__ import annotations

import importlib
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from importlib.machinery import ModuleSpec
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

from runner.core.findings import Finding, some
from runner.usercode.frames import short
from runner.usercode.legacy.modules import Parent, StandIn, package_of
from runner.usercode.legacy.need import needs_attribute, needs_import
from runner.usercode.legacy.table import ATTRIBUTES, CALLED_MODULES, CHANGED_PACKAGES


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

    for owner, names in ATTRIBUTES.items():
        module, _, cls = owner.partition(":")
        hook = partial(_restore_methods, cls, names) if cls else partial(_restore_names, names)
        wrapt.register_post_import_hook(hook, module)
    for module, cls in CALLED_MODULES.items():
        wrapt.register_post_import_hook(partial(_make_callable, cls), module)
    for package in CHANGED_PACKAGES:
        wrapt.register_post_import_hook(lambda _: _restore_changed_packages(), package)
    sys.meta_path.insert(0, _Importer())


class _Importer:
    """A finder and loader that gives a stand-in when an import of a module in the table fails.

    It tries the real module itself, since RLlib is often there and fails only as it runs.
    """

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if not package_of(name):
            return None
        importer, calls = sys._getframe(1), []
        while importer.f_code.co_filename.startswith("<frozen importlib") and importer.f_back:
            calls.append(importer.f_code.co_name)
            importer = importer.f_back
        if not needs_import(importer, "IMPORT_NAME"):
            return None
        # Python keeps the result under its spec's name, which other code must not ask for.
        loader: Any = self
        return ModuleSpec(f"{__name__}.latest", loader, loader_state=(name, importer, calls))

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: Any) -> None:
        sys.modules[placeholder.__name__] = self._import(*placeholder.__spec__.loader_state)

    def _import(self, name: str, importer: FrameType, calls: list[str]) -> ModuleType:
        """`calls` are importlib's functions that lie between the statement and us."""
        try:
            return importlib.import_module(name)
        except ImportError:
            if "_handle_fromlist" in calls:  # as in `from ray import tune`, with a real parent
                _restore_imports(sys.modules[name.rpartition(".")[0]])
                raise ModuleNotFoundError(name=name) from None  # Python then asks the parent
            if calls.count("_find_and_load") > 1:  # on the way to a longer name
                return sys.modules.setdefault(name, Parent(name))
            _record(name, importer)
            return StandIn(name)
        finally:  # an import that fails may leave some of its submodules behind
            _restore_changed_packages()


def _restore_changed_packages() -> None:
    prefixes = tuple(f"{package}." for package in CHANGED_PACKAGES)
    for name, module in list(sys.modules.items()):
        if f"{name}.".startswith(prefixes) and type(module) is ModuleType:
            _restore_imports(module)


@cache
def _restore_imports(module: ModuleType) -> None:
    """Let `from module import name` give a stand-in for a name that the real module lacks."""

    def is_needed(name: str, reader: FrameType) -> bool:
        return bool(package_of(f"{module.__name__}.{name}")) and needs_import(reader, "IMPORT_FROM")

    _supply(module, is_needed, partial(getattr, StandIn(module.__name__)))


def _restore_names(names: dict[str, str], module: ModuleType) -> None:
    """Give a module back the names that it has lost."""

    def is_needed(name: str, reader: FrameType) -> bool:
        return name in names and needs_attribute(reader)

    _supply(module, is_needed, lambda name: pkgutil.resolve_name(names[name]))


def _supply(
    module: ModuleType, is_needed: Callable[[str, FrameType], bool], stand_in: Callable[[str], Any]
) -> None:
    """Give a module a `__getattr__` that has a stand-in for each missing name that is needed."""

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
            if not is_needed(name, reader):
                raise
        _record(f"{module.__name__}.{name}", reader)
        return served.setdefault(place, stand_in(name))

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
