"""The one dict of options that a constructor in RLlib's style gets."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any


class EnvContext(dict[str, Any]):
    """A config, with RLlib's attributes that tell one env copy from another."""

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
            raise AttributeError(f"the config has no {name}; give it as +env.{name}=VALUE")
        return self[name]

    def holding(self, entries: Mapping[str, Any]) -> EnvContext:
        """A context of the same kind and copy, with those entries."""
        other = type(self)(entries)
        vars(other).update(vars(self))
        return other


class WatchedContext(EnvContext):
    """A context that notes which keys are asked for. It is slower, so only the probe uses it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.asked = set[Any]()  # shared with every context that `holding` makes from it

    def __getitem__(self, key: str) -> Any:
        self.asked.add(key)
        return super().__getitem__(key)

    def __contains__(self, key: object) -> bool:
        self.asked.add(key)
        return super().__contains__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.asked.add(key)
        return super().get(key, default)

    def pop(self, key: str, *default: Any) -> Any:
        self.asked.add(key)
        return super().pop(key, *default)

    def setdefault(self, key: str, default: Any = None) -> Any:
        self.asked.add(key)
        return super().setdefault(key, default)

    # Code that walks through all keys may use any of them.

    def __iter__(self) -> Iterator[str]:
        self.asked.add(EVERY_KEY)
        return super().__iter__()

    def keys(self) -> Any:
        self.asked.add(EVERY_KEY)
        return super().keys()

    def values(self) -> Any:
        self.asked.add(EVERY_KEY)
        return super().values()

    def items(self) -> Any:
        self.asked.add(EVERY_KEY)
        return super().items()


EVERY_KEY = ...  # in `asked`; no key of a config is Ellipsis
