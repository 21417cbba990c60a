"""The user's own words for metrics, settings, groups and features."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from runner.core.findings import fault, nearest, printable


@dataclass(frozen=True)
class Labels:
    """What `--label NAME TEXT` has given. Calling it gives the text to show for a name."""

    texts: Mapping[str, str] = field(default_factory=dict)

    def __call__(self, name: str) -> str:
        """A group's label is also looked up part by part, and key by key."""
        if name in self.texts:
            return printable(self.texts[name])
        parts = []
        for part in name.split(", "):
            key, equals, value = part.partition("=")
            parts.append(self.texts.get(part, self.texts.get(key, key) + equals + value))
        return printable(", ".join(parts))

    def of_parts(self, title: str) -> str:
        """For a title such as `policy: action`."""
        return ": ".join(map(self, title.split(": ")))

    def require_known(self, names: Iterable[str], code: str) -> None:
        names = list(names)
        parts = [part for name in names for part in name.split(", ")]
        known = dict.fromkeys([*names, *parts, *(part.partition("=")[0] for part in parts)])
        for name in self.texts:
            if name not in known:
                raise fault(code, f"--label {name} names nothing here", help=nearest(name, known))
