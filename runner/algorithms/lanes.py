"""Running the independent jobs of an update side by side."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
Helper = Callable[..., Any]  # calls a function in an idle worker; gives None if that has died


class Lanes:
    """A few threads, some of which have a worker process to hand their job to.

    `prepare_thread` runs once in each. With one lane, jobs run in turn on the caller's thread.
    """

    def __init__(
        self,
        count: int = 1,
        helpers: Sequence[Helper] = (),
        prepare_thread: Callable[[], None] | None = None,
    ) -> None:
        self.count = count
        self._free: SimpleQueue[Helper | None] = SimpleQueue()
        for helper in [None, *helpers, *[None] * count][:count]:
            self._free.put(helper)
        # Threads start on first use. A task waits for its jobs, so the two cannot share threads.
        self._tasks = ThreadPoolExecutor(count, initializer=prepare_thread)
        self._jobs = ThreadPoolExecutor(count, initializer=prepare_thread)

    def run_tasks(self, tasks: Sequence[Callable[[], T]]) -> list[T]:
        """Tasks, such as the updates of several stacks, may call `run_jobs`."""
        if self.count == 1 or len(tasks) == 1:
            return [task() for task in tasks]
        return list(self._tasks.map(lambda task: task(), tasks))

    def run_jobs(self, jobs: Sequence[Callable[[Helper | None], T]]) -> list[T]:
        """Each job is given the helper of the lane that it runs in."""
        if self.count == 1:
            return [job(None) for job in jobs]
        return list(self._jobs.map(self._in_a_free_lane, jobs))

    def _in_a_free_lane(self, job: Callable[[Helper | None], T]) -> T:
        helper = self._free.get()
        try:
            return job(helper)
        finally:
            self._free.put(helper)

    def close(self) -> None:
        for executor in (self._tasks, self._jobs):
            executor.shutdown(wait=False, cancel_futures=True)
