"""Action masks that an env offers under a name or in a form of its own."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice, pairwise
from typing import Any

import numpy as np

from runner.core.findings import Fault, Finding, Findings
from runner.environments.adapters.layers import by_user, layers
from runner.environments.spaces.values import is_numeric, numbers
from runner.environments.vector.base import VectorEnv
from runner.environments.vector.random_play import play
from runner.resolver.probe.trials import Opener

MASK_LIKE = re.compile("mask|legal|valid|avail|allowed|feasible|possible_?(act|mov)", re.IGNORECASE)
# A name that is made of these alone speaks of actions. `available_machines` may, or may not.
OF_ACTIONS = re.compile(
    r"(_|get|actions?|moves?|masks?|legal|valid|avail(able)?|allowed|feasible|possible|current|list|ids)+",
    re.IGNORECASE,
)
INVERTED = re.compile("(illegal|invalid|unavailable)_?(action|move|mask)", re.IGNORECASE)
Reading = tuple[str, str]  # values for adapter.mask_key and adapter.mask_form


class MaskSurvey:
    """A record of what looks like a mask, in an env whose agents get none."""

    def __init__(self, vector: VectorEnv) -> None:
        self.vector = vector
        self.keys: dict[str, bool] = {}  # whether each has always looked like one

    def watch(self, seat: int, flags: int) -> None:
        """The observation and info of an agent that has so many options, and no mask."""
        for source in self.vector.view(seat)[:2]:
            for name, array in _mask_like_entries(source):
                is_flags = array.size == flags and np.isin(array, (0, 1)).all()
                are_options = np.isin(np.arange(flags + 1), array).sum() == array.size
                is_list = array.ndim == 1 and are_options and OF_ACTIONS.fullmatch(name)
                self.keys[name] = self.keys.get(name, True) and bool(is_flags or is_list)

    def findings(self, opener: Opener, raises: bool) -> Iterator[Finding]:
        """Each name is tried in each form, and a lone reading that works is a repair.

        If the env `raises` on random moves, one that stops that is a mask, whatever its name.
        """
        wrapped, key = self.vector.env_copy(0).wrapped, self.vector.codecs.mask_key
        keys, where = [name for name, fits in self.keys.items() if fits], wrapped.where("step")
        names = dict.fromkeys([*keys, *_methods(wrapped.env)])
        likely = [name for name in names if raises or OF_ACTIONS.fullmatch(name)]
        readings = _readings(opener, likely)
        flags = f'give a flag for each action in info["{key}"], with 1 for legal'
        if len(readings) == 1:
            ((name, form),) = readings
            message = f"{name} says which actions are legal, and is used as the action mask"
            changes = {"mask_key": name, "mask_form": form}
            yield Finding("unused-mask", message, "repair", where, changes=changes)
        elif readings:
            lines = (f"\n    adapter.mask_key={n} adapter.mask_form={f}" for n, f in readings)
            message = "the env offers several action masks, which differ"
            yield Finding("unused-mask", message, where=where, help=f"add one of{''.join(lines)}")
        elif not raises:
            for name in keys:
                message = f"{name} looks like an action mask, but is not used as one"
                if name in likely or INVERTED.search(name):
                    help = f"if 1 means legal, add adapter.mask_key={name}; or {flags}"
                    yield Finding("unused-mask", message, where=where, help=help)
                else:
                    help = f"if it is one, add adapter.mask_key={name}"
                    yield Finding("unused-mask", message, "note", where, help=help)
            for outer, layer in pairwise(layers(wrapped.env)):
                if _declares(layer, key) and not _declares(outer, key):
                    message = f"{type(outer).__name__} takes {key} out of the observation"
                    where = wrapped.where("observation", outer)
                    help = f"drop that wrapper, or {flags}"
                    yield Finding("unused-mask", message, where=where, help=help)


def _readings(opener: Opener, names: list[str]) -> list[Reading]:
    """Those under which random play gets masks and has no fault. Equal ones count once."""
    by_masks: dict[bytes, Reading] = {}
    for name in names:
        # Only [0, 1] can be read in both forms, and then the name decides.
        for form in ("flags", "indices") if "mask" in name.lower() else ("indices", "flags"):
            if masks := _masks_under(opener, name, form):
                by_masks.setdefault(masks, (name, form))
                break
    return list(by_masks.values())


def _masks_under(opener: Opener, name: str, form: str) -> bytes | None:
    found, masks = Findings(), []
    with suppress(Fault):
        vector = opener.varied(mask_key=name, mask_form=form).open(0, found.add)
        for timestep in islice(play(vector, 0), opener.factory.settings.check.steps):
            found.raise_faults()
            masks += [group.inputs.mask for group in timestep.due if len(group.masked)]
        # A bare `mask` may flag what is used up. Obeying that leaves no choice.
        has_choice = any(mask.sum(1).max() > 1 for mask in masks)
        if has_choice or name.lower().strip("_s") != "mask":
            return b"".join(mask.tobytes() for mask in masks)
    return None


def _methods(env: Any) -> Iterator[str]:
    """The names of the user's methods that sound as if they give the legal actions."""
    for cls in map(type, layers(env)):
        for name in filter(MASK_LIKE.search, dir(cls)):
            if OF_ACTIONS.fullmatch(name) and by_user(getattr(cls, name)):
                yield name


def _mask_like_entries(source: Any, depth: int = 0) -> Iterator[tuple[str, np.ndarray]]:
    """The numbers in an observation or an info, at any depth, whose key sounds like a mask."""
    for key, value in source.items() if isinstance(source, Mapping) and depth < 4 else ():
        is_numbers = is_numeric(value) or isinstance(value, list | tuple | set | range)
        if is_numbers and isinstance(key, str) and MASK_LIKE.search(key):
            array = numbers(list(value) if isinstance(value, set | range) else value)
            if array is not None:
                yield key, array
        yield from _mask_like_entries(value, depth + 1)


def _declares(layer: Any, key: str) -> bool:
    """Whether that layer's observations have an entry `key`."""
    try:
        space = layer.observation_space
        return key in (space(layer.possible_agents[0]) if callable(space) else space).spaces
    except Exception:  # not a Dict, or a layer with another API
        return False
