"""A run's numbers on disk: metrics.jsonl, and the same as TensorBoard events."""

from __future__ import annotations

import io
import json
import os
import textwrap
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from runner.core.settings import Config
from runner.store.files import write_bytes, writing

LINES = "metrics.jsonl"
EVENTS = "events.out.tfevents.*.run"  # the ending tells ours from other programs'
# TensorBoard keeps the first hyperparameters that it reads of a run, and it reads files by name.
HYPERPARAMETERS = "events.out.tfevents.0.hparams"


class Logs:
    """The two logs of a run, open for appending.

    `sizes` are the files' lengths at a checkpoint. What was written after it is cut off.
    """

    def __init__(self, folder: Path, sizes: dict[str, int], steps: int) -> None:
        self.folder, self.kept = folder, dict(sizes)
        self.config: Config | None = None  # whose hyperparameters are yet to be written
        earlier = sorted(folder.glob(EVENTS))
        # A new event file, with a later name: a TensorBoard that is open reads on from there.
        stamps = [int(stamp) for file in earlier if (stamp := file.name.split(".")[3]).isdigit()]
        name = EVENTS.replace("*", str(max([int(time.time()), *(s + 1 for s in stamps)])))
        with writing(folder / LINES):
            for file in [*earlier, folder / LINES]:
                if file.name not in sizes:
                    file.unlink(missing_ok=True)
                elif file.exists() and file.stat().st_size > sizes[file.name]:
                    os.truncate(file, sizes[file.name])
            _drop_damaged_lines(folder / LINES, steps)
            self.files = [(folder / log).open("ab", buffering=0) for log in (LINES, name)]
        self.events = RecordWriter(_WholeWrites(self.files[1]))
        self._event(0, file_version="brain.Event:2")
        # Makes an open TensorBoard forget the points that are about to be made again.
        self._event(steps + 1 if sizes else 0, session_log=SessionLog(status=SessionLog.START))

    def _event(self, step: int, **content: Any) -> None:
        with writing(Path(self.files[1].name)):
            self.events.write(
                Event(wall_time=time.time(), step=step, **content).SerializeToString()
            )

    def describe(self, config: Config, texts: dict[str, str], steps: int) -> None:
        """Puts the hyperparameters, and texts by their tags, into TensorBoard."""
        self.config = config
        if not self.kept:  # a resume's count once it has trained, since it may be undone until then
            self._write_hyperparameters()
        for tag, text in texts.items():  # indented, so that Markdown leaves it as it is
            self._event(
                steps + bool(self.kept), summary=text_pb(tag, textwrap.indent(text, "    "))
            )

    def _write_hyperparameters(self) -> None:
        config, self.config = self.config, None
        if config and self.folder.is_dir():  # a lost folder is not to be made again
            # Trials of one id are merged. With an empty one, each goes by the path of its run.
            summary = hparams_pb(dict(_hyperparameters(config)), trial_id="")
            event = Event(wall_time=time.time(), summary=summary)
            RecordWriter(record := io.BytesIO()).write(event.SerializeToString())
            write_bytes(self.folder / HYPERPARAMETERS, record.getvalue())

    def scalars(self, steps: int, tags: dict[str, float]) -> None:
        self._write_hyperparameters()
        with writing(self.folder / LINES):
            _WholeWrites(self.files[0]).write(json.dumps({"steps": steps, **tags}).encode() + b"\n")
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in tags.items()]
        self._event(steps, summary=Summary(value=values))

    def history(self) -> Iterator[dict[str, float]]:
        """The tags that were logged so far, batch by batch. A damaged line is passed over."""
        with suppress(OSError), (self.folder / LINES).open("rb") as lines:
            for line in lines:
                with suppress(ValueError):
                    yield json.loads(line)

    def gif(self, steps: int, gif: bytes) -> None:
        width, height = (int.from_bytes(gif[i : i + 2], "little") for i in (6, 8))
        image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=gif)
        self._event(steps, summary=Summary(value=[Summary.Value(tag="eval/film", image=image)]))

    def sizes(self) -> dict[str, int]:
        return self.kept | {
            Path(file.name).name: os.fstat(file.fileno()).st_size for file in self.files
        }

    def sync(self) -> None:
        for file in self.files:
            with writing(Path(file.name)):
                os.fsync(file.fileno())

    def close(self) -> None:
        for file in self.files:
            file.close()


class _WholeWrites:
    """A file that repeats a write which stops short, as on a full disk, so that the error shows."""

    def __init__(self, file: Any) -> None:
        self.file = file

    def write(self, data: bytes) -> None:
        while data:
            data = data[self.file.write(data) :]


def _drop_damaged_lines(file: Path, steps: int) -> None:
    """Leaves the whole lines up to those steps. A new line would else be joined to a torn one.

    Later steps are left over only in a log that has been shorter than its checkpoint says.
    """
    written, whole = file.read_bytes() if file.exists() else b"", []
    for line in written.splitlines():
        with suppress(ValueError, KeyError, TypeError):
            if json.loads(line)["steps"] <= steps:
                whole.append(line + b"\n")
    if (kept := b"".join(whole)) != written:
        write_bytes(file, kept)


def _hyperparameters(config: Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if not prefix and key in ("check", "checkpoint", "eval", "metrics", "objective"):
            continue
        if isinstance(value, dict):
            yield from _hyperparameters(value, f"{prefix}{key}.")
        elif value is not None and value != []:
            yield f"{prefix}{key}", value if isinstance(value, int | float | str) else str(value)
