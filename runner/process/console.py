"""What a run prints: a live bar in a terminal, a few plain lines elsewhere, all in run.log too."""

from __future__ import annotations

import sys
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import IO, Any

from runner.core.findings import Finding, Findings, printable
from runner.core.progress import Progress
from runner.process.events import Activity, Event, listening
from runner.process.log_lines import telling_log_lines

FIRST_REMINDER = 5  # seconds of silence; each further reminder waits twice as long
QUIET_SECONDS = 60  # in a pipe, a line comes at each tenth of the run, or after this long
MOST_EARLY_LINES = 1000  # of the check, that wait for the log


class Console:
    """Where a command's words go: to the terminal or pipe, and while a run trains, to its log."""

    def __init__(self) -> None:
        self.log: IO[str] | None = None
        self.activity: Activity | None = None  # the latest that has not been shown
        self.findings = Findings(lambda finding: self.say(f"{finding}\n"))
        self.early_lines = deque[str](maxlen=MOST_EARLY_LINES)  # from before the log was open
        self.bar: Any = None
        self.spoke = time.monotonic()

    def for_one_run(self) -> Console:
        """One that gathers the findings about one of many runs. This one says each only once."""
        other = Console()
        other.findings = Findings(self.report)
        return other

    @contextmanager
    def logging_to(self, file: Path) -> Iterator[None]:
        """Inside, all that is said or recorded goes into that file too."""
        with suppress(OSError):
            self.log = file.open("a", encoding="utf-8", errors="backslashreplace")
        while self.early_lines:
            self.record(self.early_lines.popleft())
        try:
            with self._keeping_log_lines():
                yield
        finally:
            log, self.log = self.log, None
            if log:
                with suppress(OSError):
                    log.close()

    @contextmanager
    def _keeping_log_lines(self) -> Iterator[None]:
        """What users' code writes with `logging`, here or in a child process."""

        def keep(event: Event) -> None:
            if isinstance(event, str):
                (self.record if self.log else self.early_lines.append)(event)

        with listening(keep), telling_log_lines():
            yield

    def say(self, text: str = "") -> None:
        self.spoke = time.monotonic()
        with suppress(OSError):  # a closed pager or terminal must not end a run
            if self.bar:
                self.bar.console.out(text, highlight=False)
            else:
                encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
                print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
        self.record(text)

    def record(self, text: str) -> None:
        """In the log alone."""
        if log := self.log:
            with suppress(OSError, ValueError):  # another thread may have closed it
                print(text, file=log, flush=True)

    def report(self, finding: Finding) -> None:
        """Each finding is said once, however many copies and workers make it."""
        self.findings.add(finding)

    def report_all(self, findings: Iterable[Finding]) -> None:
        self.findings.extend(findings)

    @contextmanager
    def checking(self) -> Iterator[None]:
        with self.patience("checking the env"), self._keeping_log_lines():
            yield

    @contextmanager
    def patience(self, doing: str) -> Iterator[None]:
        """Shows how slow work is going, or at least that we are still at it."""
        done = threading.Event()

        def remind() -> None:
            interval, began = FIRST_REMINDER, time.monotonic()
            while not done.wait(1):
                silence = time.monotonic() - max(self.spoke, began)
                activity = self.activity
                if bar := self.bar:
                    if activity:
                        bar.update(self.task, description=printable(activity))
                elif silence >= (interval if activity else QUIET_SECONDS):
                    self.say(printable(f"{doing}: {activity}") if activity else f"still {doing}")
                    self.activity, interval = None, min(2 * interval, QUIET_SECONDS)

        threading.Thread(target=remind, daemon=True).start()
        try:
            with listening(self._hear):
                yield
        finally:
            done.set()
            self.activity = None

    def _hear(self, event: Event) -> None:
        if isinstance(event, Finding):
            self.report(event)
        elif isinstance(event, Activity):
            self.activity = event

    @contextmanager
    def following(self, start: Progress) -> Iterator[None]:
        """Inside, `advance` shows how far the run has come."""
        self.start, self.tenth, self.began = start.snapshot(), 0, time.monotonic()
        if sys.stdout.isatty():
            from rich.progress import BarColumn, TextColumn, TimeElapsedColumn
            from rich.progress import Progress as Bar
            from rich.table import Column

            self.bar = Bar(
                BarColumn(12, table_column=Column(no_wrap=True)),
                TimeElapsedColumn(Column(no_wrap=True)),
                TextColumn("{task.description}", markup=False, table_column=Column()),  # wraps
                refresh_per_second=4,
            )
            self.task = self.bar.add_task("starting", total=None)
            self.bar.start()
        try:
            with self.patience("training"):
                yield
        finally:
            self.end_bar()

    def end_bar(self) -> None:
        """Gives the terminal its cursor back."""
        bar, self.bar = self.bar, None
        if bar:
            with suppress(OSError):
                bar.stop()

    def advance(self, progress: Progress, share: float | None, results: list[str]) -> None:
        start, self.activity = self.start, None
        if progress.iteration == start.iteration + 1:  # compiling says nothing of the time left
            self.began = time.monotonic() - (progress.seconds - start.seconds)
        rate = (progress.steps - start.steps) / (time.monotonic() - self.began)
        words = [f"{progress.steps:,} steps", f"{rate:,.0f}/s"]
        if share:
            left = timedelta(seconds=round(progress.steps * (1 / share - 1) / rate))
            words.append(f"{left} left")
        line, tenth = "  ".join(words + results), int(10 * (share or 0))
        if self.bar:
            self.bar.update(self.task, description=line, total=share and 1, completed=share or 0)
        if tenth > self.tenth or time.monotonic() - self.spoke > QUIET_SECONDS:
            self.tenth, self.spoke = tenth, time.monotonic()
            (self.record if self.bar else self.say)(line)
