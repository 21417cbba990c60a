"""A run's numbers on disk: metrics.jsonl, and the same as TensorBoard events."""

from __future__ import annotations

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

from runner.data.settings import Config
from runner.store.files import writing

LINES = "metrics.jsonl"
EVENTS = "events.out.tfevents.*.run"  # the ending tells ours from other programs'


class Logs:
    """The two logs of a run, open for appending.

    `sizes` are the files' lengths at a checkpoint. What was written after it is cut off.
    """

    def __init__(self, folder: Path, sizes: dict[str, int], steps: int) -> None:
        self.folder, self.kept = folder, dict(sizes)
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
        if not self.kept:
            self._event(
                0,
                summary=hparams_pb(
                    dict(_hyperparameters(config)),
                    trial_id=f"{self.folder.name} in {self.folder.parent.name}",
                ),
            )
        for tag, text in texts.items():  # indented, so that Markdown leaves it as it is
            self._event(
                steps + bool(self.kept), summary=text_pb(tag, textwrap.indent(text, "    "))
            )

    def scalars(self, steps: int, tags: dict[str, float]) -> None:
        with writing(self.folder / LINES):
            _WholeWrites(self.files[0]).write(json.dumps({"steps": steps, **tags}).encode() + b"\n")
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in tags.items()]
        self._event(steps, summary=Summary(value=values))

    def history(self, folder: Path) -> Iterator[dict[str, float]]:
        """The tags that were logged so far, batch by batch. A damaged line is passed over.

        `folder` is where the run is now.
        """
        with suppress(OSError), (folder / LINES).open("rb") as lines:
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


def _hyperparameters(config: Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if not prefix and key in ("check", "checkpoint", "eval", "metrics", "objective"):
            continue
        if isinstance(value, dict):
            yield from _hyperparameters(value, f"{prefix}{key}.")
        elif value is not None and value != []:
            yield f"{prefix}{key}", value if isinstance(value, int | float | str) else str(value)
