"""Time a command from outside, and watch the memory of all its processes."""

import contextlib
import math
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import psutil

SAMPLE_SECONDS = 0.2  # each sample lists the machine's processes, on the cores being measured


class RunFailedError(Exception):
    """A command exited with an error. The message is the end of its output."""


@dataclass
class Usage:
    seconds: float = 0.0
    total_bytes: int = 0  # the largest sum of resident memory over the process tree
    largest_bytes: int = 0  # the largest resident memory of any one process
    said: str = ""


def run(command: list[str], folder: Path) -> Usage:
    usage, ended = Usage(), threading.Event()

    def watch(root: psutil.Process) -> None:
        while not ended.wait(SAMPLE_SECONDS):
            sizes = resident_bytes(root)
            usage.total_bytes = max(usage.total_bytes, sum(sizes))
            usage.largest_bytes = max([usage.largest_bytes, *sizes])

    # A file, not a pipe: a pipe stays open until the last stray child has gone.
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output:
        start = time.perf_counter()
        with subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as process:
            watcher = threading.Thread(target=watch, args=[psutil.Process(process.pid)])
            watcher.start()
            try:
                process.wait()
                usage.seconds = time.perf_counter() - start
            finally:
                ended.set()
                watcher.join()
        output.seek(0)
        usage.said = output.read()
        if process.returncode:
            raise RunFailedError(f"{usage.said[-3000:]}\nfailed: {' '.join(command)}")
    return usage


def resident_bytes(root: psutil.Process) -> list[int]:
    sizes = []
    with contextlib.suppress(psutil.Error):  # any of them may end at any moment
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                sizes.append(process.memory_info().rss)
    return sizes


@dataclass
class Speed:
    """Runs of `train(1)`, and of so many more batches as last `least_seconds` longer."""

    train: Callable[[int], Usage]
    least_seconds: float
    extra: int = 0  # batches; the first round finds how many
    short: list[Usage] = field(default_factory=list)
    long: list[Usage] = field(default_factory=list)
    batches_a_second: list[float] = field(default_factory=list)

    def add_round(self) -> None:
        short, wanted = self.train(1), self.least_seconds
        least = wanted / 2 if self.extra else wanted  # a quicker round need not be run again
        self.extra = self.extra or math.ceil(wanted / short.seconds)  # no batch costs more
        while (gap := (long := self.train(1 + self.extra)).seconds - short.seconds) < least:
            # A gap that is small beside start-up is mostly noise, and would ask for far too much.
            self.extra = math.ceil(self.extra * 1.25 * wanted / max(gap, min(1, wanted / 4)))
        self.short.append(short)
        self.long.append(long)
        self.batches_a_second.append(self.extra / gap)
