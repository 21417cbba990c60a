"""The one dict of options that a constructor in RLlib's style gets."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

NO_OPTION = "the config has no"
EVERY_KEY = ...  # in `WatchedContext.asked`; no key of a config is Ellipsis


class EnvContext(dict[str, Any]):
    """A config, with RLlib's attributes that tell one env copy from another."""

    defaults: Mapping[str, Any] = {}  # as a parser's, for the keys that it is not given

    def __init__(
        self,
        env_config: Mapping[str, Any] | None = None,
        worker_index: int = 0,
        vector_index: int = 0,
        remote: bool = False,
        num_workers: int = 0,
    ) -> None:
        super().__init__(env_config or {})
        self.worker_index, self.vector_index = worker_index, vector_index
        self.remote, self.num_workers = remote, num_workers

    def __getattr__(self, name: str) -> Any:
        """An option, for constructors that were written for argparse's result."""
        if name.startswith("_") or name not in self:
            raise AttributeError(f"{NO_OPTION} {name}; give it as +env.{name}=VALUE")
        return self[name]

    def holding(self, entries: Mapping[str, Any]) -> EnvContext:
        """A context of the same kind and copy, with those entries."""
        other = type(self)({**copy.deepcopy(self.defaults), **entries})
        vars(other).update(vars(self))
        return other


def _noting(name: str) -> Any:
    """The dict's method of that name, which first notes the key that it is given.

    One that takes no key walks through all of them, and its caller may use any.
    """

    def method(self: WatchedContext, *args: Any) -> Any:
        self.asked.add(args[0] if args else EVERY_KEY)
        return getattr(dict, name)(self, *args)

    return method


class WatchedContext(EnvContext):
    """A context that notes which keys are asked for. It is slower, so only the probe uses it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.asked = set[Any]()  # shared with every context that `holding` makes from it

    __getitem__ = _noting("__getitem__")
    __contains__ = _noting("__contains__")
    __iter__ = _noting("__iter__")
    get = _noting("get")
    pop = _noting("pop")
    setdefault = _noting("setdefault")
    keys = _noting("keys")
    values = _noting("values")
    items = _noting("items")
