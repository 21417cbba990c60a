"""Checkpoint files. They hold only tensors and Python's own types, so loading runs no code."""

from __future__ import annotations

import hashlib
import io
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from runner.core.findings import brief, fault
from runner.core.lists import all_items, lengths_of, split_items
from runner.core.plan import CheckpointFile
from runner.core.state import Checkpoint, SharedArrays
from runner.store import migrate
from runner.store.files import write_bytes
from runner.store.format import FORMAT, Json, read_record, require_format
from runner.usercode.frames import short

KIND = "__kind__"
SHARED = "shared"  # the folder beside the checkpoints, and the key that lists what one has there
# The fields whose key in the file is another.
KEYS = {"constraints": "multipliers", "log_sizes": "logs", "conditions": "circumstances"}


def save(file: Path, checkpoint: Checkpoint, with_shared: bool = True) -> None:
    """Its shared arrays go first, each into a file of its own unless that is there already."""
    shared = list(_shared_in(checkpoint.trainer.algorithms)) * with_shared
    for each in shared:
        if not (each.digest and (file.parent / SHARED / each.digest).is_file()):
            each.digest = _digest(encoded := _encoded(each.arrays))
            write_bytes(file.parent / SHARED / each.digest, _as_bytes(encoded))
    digests = [each.digest for each in shared]
    stored = {"format": FORMAT, SHARED: digests, **_laid_out(_encoded(checkpoint))}
    write_bytes(file, _as_bytes(stored))


def _as_bytes(stored: Json) -> memoryview:
    """Through memory, because torch reports a full disk as an unreadable RuntimeError."""
    torch.save(stored, buffer := io.BytesIO())
    return buffer.getbuffer()


def load_shared(chosen: CheckpointFile, checkpoint: Checkpoint) -> bool:
    """Fills in its shared arrays. Returns whether the file of each was whole."""
    shared = list(_shared_in(checkpoint.trainer.algorithms))
    for each in shared:
        with suppress(Exception):  # a damaged file can fail in many ways
            encoded = torch.load(chosen.path.parent / SHARED / each.digest, weights_only=True)
            each.arrays = _decoded(encoded) if _digest(encoded) == each.digest else {}
    return all(each.arrays for each in shared)


def remove_unused_shared(files: Sequence[Path]) -> None:
    """Those that none of a run's checkpoints names. While one cannot be read, all stay."""
    with suppress(Exception):
        if shared := list((files[0].parent / SHARED).iterdir()):
            used = {
                x for file in files for x in torch.load(file, weights_only=True).get(SHARED, ())
            }
            for file in (each for each in shared if each.name not in used):
                file.unlink()


def _digest(encoded: Any) -> str:
    """Of the values alone. The bytes of their file also depend on which objects are the same."""
    if isinstance(encoded, torch.Tensor):
        return hashlib.sha256(encoded.numpy().tobytes()).hexdigest()
    if isinstance(encoded, dict | list | tuple):
        parts = encoded.values() if isinstance(encoded, dict) else encoded
        return hashlib.sha256(repr(list(map(_digest, parts))).encode()).hexdigest()[:32]
    return repr(encoded)


def _shared_in(state: Any) -> Iterator[SharedArrays]:
    if isinstance(state, SharedArrays):
        yield state
    elif isinstance(state, dict | list):
        for each in state.values() if isinstance(state, dict) else state:
            yield from _shared_in(each)


def load(chosen: CheckpointFile) -> Checkpoint:
    file = chosen.path
    try:
        source = io.BytesIO(chosen.content) if chosen.content else file
        state = torch.load(source, map_location="cpu", weights_only=True)
        version = state["format"]
    except Exception as error:
        message = f"{short(str(file))} is not a checkpoint of ours: {brief(error, 120)}"
        raise fault("damaged-checkpoint", message) from error
    require_format(version, file)
    stored = _decoded(state)
    return read_record(
        Checkpoint, _gathered(migrate.checkpoint(stored) if version < FORMAT else stored)
    )


def _laid_out(fields: Json) -> Json:
    """A Checkpoint's fields under the keys of docs/run-folder.md, which are released."""
    trainer = fields.pop("trainer")
    actors, critics, algorithms = map(trainer.pop, ("actors", "critics", "algorithms"))
    policies = {name: {"actor": actor.pop("weights"), **actor} for name, actor in actors.items()}
    for name, critic in critics.items():
        policies[name] |= {"critic": critic.pop("weights"), **critic}
    for name, state in algorithms.items():
        policies[name]["algorithm"] = state
    others = {KEYS.get(name, name): x for name, x in (trainer | fields).items()}
    return others | {"policies": policies}


def _gathered(stored: Json) -> Json:
    """The inverse of `_laid_out`. Each record takes the keys that are its own."""
    fields = stored | {name: stored[key] for name, key in KEYS.items()}
    policies = stored["policies"].items()
    by_policy = {
        "actors": {name: own | {"weights": own["actor"]} for name, own in policies},
        "critics": {n: own | {"weights": own["critic"]} for n, own in policies if "critic" in own},
        "algorithms": {name: own["algorithm"] for name, own in policies if "algorithm" in own},
    }
    return fields | {"trainer": fields | by_policy}


def _encoded(value: Any) -> Any:
    """In types that torch loads safely. A tensor stands for an array; KIND marks other types."""
    if isinstance(value, SharedArrays):
        return {KIND: "shared", "digest": value.digest}
    if is_dataclass(value):
        return {field.name: _encoded(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {key: _encoded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_encoded, value))
    if isinstance(value, set | deque):
        most = getattr(value, "maxlen", None)
        return {KIND: type(value).__name__, "items": _encoded(list(value)), "most": most}
    if isinstance(value, np.ndarray) and value.dtype == object:  # as `Batch.lists`
        lists = [(all_items(each), lengths_of(each)) for each in value.T if len(each)]
        return {KIND: "lists", "items": _encoded(lists), "shape": value.shape}
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.copy())
    if isinstance(value, torch.Tensor):
        return {KIND: "tensor", "items": value}
    return value.item() if isinstance(value, np.generic) else value


def _decoded(value: Any) -> Any:
    """The inverse of `_encoded`, but with dicts for dataclasses."""
    if isinstance(value, list | tuple):
        return type(value)(_decoded(item) for item in value)
    if not isinstance(value, dict):
        return value.numpy() if isinstance(value, torch.Tensor) else value
    if value.get(KIND) == "tensor":
        return value["items"]
    entries = {key: _decoded(item) for key, item in value.items()}
    match entries.get(KIND):
        case "shared":
            return SharedArrays({}, entries["digest"])
        case "set":
            return set(entries["items"])
        case "deque":
            return deque(entries["items"], entries["most"])
        case "lists":
            lists = np.empty(entries["shape"], object)
            for position, (items, lengths) in enumerate(entries["items"]):
                lists[:, position] = split_items(items, lengths)
            return lists
    return entries
