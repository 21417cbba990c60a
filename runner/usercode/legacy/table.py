"""The table of stand-ins. An entry is used only where the real name is missing.

A stand-in is written as `module:name`, and imported when it is first needed.
"""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Package:
    """What stands in for a package's modules.

    A name is looked up in `names`, whichever module it is asked of, since libraries move them
    about. Then it is looked for in the same module of the `successor`.
    """

    install: str  # what to give pip for the real one
    names: dict[str, str] = field(default_factory=dict)
    successor: str = ""


def _from(module: str, *names: str) -> dict[str, str]:
    return {name: f"{module}:{name}" for name in names}


GYM, RLLIB, NAMES = (f"{__package__}.old_{name}" for name in ("gym", "rllib", "names"))

PACKAGES = {
    "gym": Package(
        install="gym",
        successor="gymnasium",
        names={
            **_from(GYM, "Box", "Env", "Wrapper", "TimeLimit"),
            **_from(GYM, "make", "register", "registry", "spec"),
            **_from(GYM, "ObservationWrapper", "RewardWrapper", "ActionWrapper"),
            **_from(GYM, "np_random", "create_seed", "hash_seed", "prng", "set_level"),
            "GoalEnv": f"{GYM}:Env",
            **_from("logging", "DEBUG", "INFO", "WARN", "ERROR", "info", "debug"),
        },
    ),
    "ray": Package(
        install='"ray[rllib]"',
        names={
            **_from(RLLIB, "MultiAgentEnv", "Repeated", "override", "register_env"),
            **_from("runner.usercode.config_dict", "EnvContext"),
            **_from("typing", "Any", "Callable", "Dict", "List", "Optional", "Tuple", "Union"),
            **dict.fromkeys(("PublicAPI", "DeveloperAPI", "OldAPIStack"), f"{RLLIB}:api_label"),
            "TaskSettableEnv": f"{GYM}:Env",
        },
    ),
    "pettingzoo.mpe": Package(install="mpe2", successor="mpe2"),
    "imp": Package(install="zombie-imp", names=_from(NAMES, "load_source")),
}

# Those that may be installed in a release which lacks some names that older code imports.
CHANGED_PACKAGES = ("gym", "ray.rllib", "ray.tune")

_ABSTRACT = "Callable Hashable Iterable Iterator Mapping MutableMapping Sequence Set Sized"

# By the module, or `module:Class`, that has lost them.
ATTRIBUTES = {
    "numpy": {
        **_from("builtins", "bool", "complex", "float", "int", "object", "str"),
        **dict.fromkeys(("Inf", "Infinity", "infty", "PINF"), "numpy:inf"),
        **dict.fromkeys(("NaN", "NAN"), "numpy:nan"),
        **_from(NAMES, "NINF", "asscalar", "asfarray"),
        "alltrue": "numpy:all",
        "bool8": "numpy:bool_",
        "complex_": "numpy:complex128",
        "cumproduct": "numpy:cumprod",
        "float_": "numpy:float64",
        "in1d": "numpy:isin",
        "int0": "numpy:intp",
        "long": "builtins:int",
        "mat": "numpy:asmatrix",
        "math": "math",
        "product": "numpy:prod",
        "round_": "numpy:round",
        "row_stack": "numpy:vstack",
        "sometrue": "numpy:any",
        "string_": "numpy:bytes_",
        "trapz": "numpy:trapezoid",
        "unicode_": "numpy:str_",
    },
    "collections": _from("collections.abc", *_ABSTRACT.split()),
    "pettingzoo.utils": {
        "to_parallel": "pettingzoo.utils:aec_to_parallel",
        "from_parallel": "pettingzoo.utils:parallel_to_aec",
    },
    "pettingzoo.utils.env:AECEnv": {
        "_was_done_step": f"{NAMES}:was_done_step",
        "_dones_step_first": f"{NAMES}:dones_step_first",
    },
}

# Modules that now have the name of a class which they hold, so that calling the name fails.
CALLED_MODULES = {"pettingzoo.utils.agent_selector": "AgentSelector"}
