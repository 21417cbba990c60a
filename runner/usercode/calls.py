"""Calls to users' constructors, with a config's keys bound to their parameters."""

from __future__ import annotations

import copy
import difflib
import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import replace
from inspect import Parameter
from typing import Any

from runner.core.findings import Fault, brief, fault, nearest
from runner.core.settings import Call
from runner.usercode.config_dict import EnvContext
from runner.usercode.frames import raised, source_of
from runner.usercode.imports import explain_exception
from runner.usercode.references import revealed
from runner.usercode.targets import locate, path_of

VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
# `_convert_` changes nothing, since we pass plain dicts and lists. Nor does `_partial_` on an env,
# a wrapper or a model, which we call ourselves.
STEERING_KEYS = ("_partial_", "_convert_", "_recursive_")
CONFIG_NAMES = ("config", "env_config")  # of a parameter that is given its dict by name
CONFIG_LIKE = re.compile("conf|cfg|context|ctx", re.IGNORECASE)


def parameters(function: Callable[..., Any]) -> dict[str, Parameter]:
    """A function's parameters by name. One that has no signature is taken to accept anything."""
    try:
        return dict(inspect.signature(function).parameters)
    except (TypeError, ValueError):  # compiled code may have no signature
        return {"kwargs": Parameter("kwargs", Parameter.VAR_KEYWORD)}


def accepts(function: Callable[..., Any], name: str) -> bool:
    """Whether the function can be given a keyword of that name."""
    known = parameters(function)
    return name in known or any(p.kind is p.VAR_KEYWORD for p in known.values())


def offered(function: Callable[..., Any], **values: Any) -> dict[str, Any]:
    """Those of `values` that the function asks for by name."""
    names = parameters(function)
    return {name: value for name, value in values.items() if name in names}


def bind(
    call: Call, given: int, context: EnvContext | None, extra: dict[str, Any], builds: bool = True
) -> tuple[Callable[..., Any], list[Any], dict[str, Any]]:
    """The function, arguments and keywords. `given` arguments will be put before these.

    A config dict is made from `context`. Without `builds`, the values stay as the config has them.
    """
    context = EnvContext() if context is None else context
    function = locate(call.target, f"{call.key}._target_")
    args, kwargs = _arguments(call, _instantiate if builds else lambda value, *_: value)
    kwargs = {**extra, **kwargs}
    signature = list(parameters(function).values())
    fixed = [p for p in signature if p.kind not in VARIADIC]
    named = {p.name: p for p in fixed[given + len(args) :]}
    takes_any_key = any(p.kind is Parameter.VAR_KEYWORD for p in signature)
    unknown = [name for name in kwargs if name not in named and not takes_any_key]
    absent = [n for n, p in named.items() if p.default is Parameter.empty and n not in kwargs]
    if not unknown and set(absent) <= context.defaults.keys():
        wanted = context.defaults if takes_any_key and call.key == "env" else absent
        kwargs = {**copy.deepcopy({name: context.defaults[name] for name in wanted}), **kwargs}
        kwargs = {n: _int_if_declared(v, named.get(n)) for n, v in kwargs.items()}
        for name in CONFIG_NAMES if call.key == "env" else ():
            if name in named and type(kwargs.get(name)) is dict:
                kwargs[name] = context.holding(kwargs[name])
        return function, args, kwargs
    # The keys do not fit the parameters. They may be meant for one config dict, as in RLlib.
    first, *others = list(named) or [""]
    only_a_config = not others or (CONFIG_LIKE.search(first) and set(absent) <= {first})
    misspelt = not CONFIG_LIKE.search(first) and difflib.get_close_matches(first, unknown, 1, 0.8)
    if first and only_a_config and not given and not misspelt and _takes_a_dict(named[first]):
        by_name = {name: kwargs.pop(name) for name in others if name in kwargs}
        return function, [*args, context.holding(kwargs)], by_name
    title = getattr(function, "__name__", str(function))
    if unknown:
        raise fault(
            "unknown-key",
            f"{title} has no parameter {unknown[0]}",
            where=source_of(function),
            key=f"{call.key}.{unknown[0]}",
            help=nearest(unknown[0], named) or "it takes no options",
        )
    absent = [name for name in absent if name not in context.defaults]
    raise fault(
        "missing-value",
        f"{title} needs a value for {', '.join(absent)}",
        where=source_of(function),
        help="add " + " ".join(f"+{call.key}.{name}=..." for name in absent),
    )


def _takes_a_dict(parameter: Parameter) -> bool:
    """Whether a parameter may be a config dict. For `size=3`, an unknown key is a typo instead."""
    annotation = getattr(parameter.annotation, "__name__", parameter.annotation)
    if annotation in ("int", "float", "str", "bool") or parameter.name == "render_mode":
        return False
    default = parameter.default
    return default is None or default is Parameter.empty or isinstance(default, dict)


def _int_if_declared(value: Any, parameter: Parameter | None) -> Any:
    """1e6 is a float in YAML; a parameter that is declared an int gets it as one."""
    if parameter is None or not isinstance(value, float) or not value.is_integer():
        return value
    wants_int = parameter.annotation in (int, "int") or type(parameter.default) is int
    return int(value) if wants_int else value


def _arguments(
    call: Call, build: Callable[[Any, str, bool], Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Those of a call, without the keys that steer Hydra's `instantiate`."""
    nested = call.kwargs.get("_recursive_", True)
    named = {name: value for name, value in call.kwargs.items() if name not in STEERING_KEYS}
    args = [build(value, call.key, nested) for value in call.args]
    return args, {name: build(v, f"{call.key}.{name}", nested) for name, v in named.items()}


def _instantiate(value: Any, key: str, nested: bool) -> Any:
    """A copy of a config value, so that env copies share nothing, with the values of references.

    If `nested`, each dict with a `_target_` is built into its object.
    """
    if isinstance(value, dict) and "_target_" in value and nested:
        call = _call_of(value, key)
        if not value.get("_partial_"):
            return invoke(call)
        args, kwargs = _arguments(call, _instantiate)
        return functools.partial(locate(call.target, f"{key}._target_"), *args, **kwargs)
    if isinstance(value, dict):
        kept = (item for item in value.items() if item[0] not in STEERING_KEYS or not nested)
        entries = {k: _instantiate(v, f"{key}.{k}", nested) for k, v in kept}
        return value.holding(entries) if isinstance(value, EnvContext) else entries
    if isinstance(value, list):
        return [_instantiate(item, key, nested) for item in value]
    return revealed(value, key) if isinstance(value, str) else copy.copy(value)


def _call_of(section: dict[str, Any], key: str) -> Call:
    kwargs = {k: v for k, v in section.items() if k not in ("_target_", "_args_")}
    return Call(key, section["_target_"], tuple(section.get("_args_", ())), kwargs)


def _code(value: Any) -> str:
    """A config value as Python code."""
    if not isinstance(value, dict) or "_target_" not in value:
        return repr(value)
    args, kwargs = _arguments(_call_of(value, ""), lambda item, *_: _code(item))
    words, name = [*args, *(f"{k}={v}" for k, v in kwargs.items())], path_of(value["_target_"])
    name, words = ("partial", [name, *words]) if value.get("_partial_") else (name, words)
    return f"{name}({', '.join(words)})"


def invoke(call: Call, *first: Any, context: EnvContext | None = None, **extra: Any) -> Any:
    """Make the call, with `first` before its arguments. What it raises becomes a fault."""
    function, args, kwargs = bind(call, len(first), context, extra)
    try:
        return function(*first, *args, **kwargs)
    except Fault:
        raise
    except (Exception, SystemExit) as error:
        if not (first or args or kwargs) and "NoneType" in str(error):
            # RLlib always passes a config, so `config=None` need not work without one.
            name = next(iter(parameters(function)), "")
            if CONFIG_LIKE.search(name):
                return invoke(replace(call, args=(EnvContext() if context is None else context,)))
        title = getattr(function, "__name__", call.key)
        if isinstance(error, KeyError) and any(isinstance(arg, EnvContext) for arg in args):
            help = f"if that is a key of its config, add +{call.key}.{error.args[0]}=VALUE"
            raise Fault(raised(error, f"{title} ({call.key})", help=help)) from error
        raise Fault(explain_exception(error, f"{title} ({call.key})")) from error


def describe(call: Call, inner: str = "", context: EnvContext | None = None) -> str:
    """The call as Python code, for the plan. `inner` is the code of the env that it wraps."""
    shown = [inner] if inner else []
    _, args, kwargs = bind(call, len(shown), context, {}, builds=False)
    shown += [brief(_code(value), 200) for value in args]
    shown += [f"{name}={brief(_code(value))}" for name, value in kwargs.items()]
    return f"{path_of(call.target)}({', '.join(shown)})"
