"""Running the independent parts of an update side by side."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, TypeVar

from runner.core.plan import Plan

if TYPE_CHECKING:
    from runner.models.policy import Policy

T = TypeVar("T")
MOST_TORCH_THREADS = 4  # side by side; more would only queue for Python's lock


class UpdateThreads:
    """A few threads, in each of which `prepare` runs once. With one, the caller's is used."""

    def __init__(self, count: int = 1, prepare: Callable[[], None] | None = None) -> None:
        self.count = count
        # Threads start on first use. A task waits for its jobs, so the two cannot share threads.
        self._tasks = ThreadPoolExecutor(count, initializer=prepare)
        self._jobs = ThreadPoolExecutor(count, initializer=prepare)

    def run_tasks(self, tasks: Sequence[Callable[[], T]]) -> list[T]:
        """Tasks, such as the updates of several stacks, may call `run_jobs`."""
        return self._run(self._tasks, tasks)

    def run_jobs(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        return self._run(self._jobs, jobs)

    def _run(self, executor: ThreadPoolExecutor, calls: Sequence[Callable[[], T]]) -> list[T]:
        if self.count == 1 or len(calls) == 1:
            return [call() for call in calls]
        return list(executor.map(lambda call: call(), calls))

    def close(self) -> None:
        for executor in (self._tasks, self._jobs):
            executor.shutdown(wait=False, cancel_futures=True)


def threads_side_by_side(plan: Plan, policies: Sequence[Policy], threads: int) -> int:
    """Actors and critics are independent, and gain more from running side by side than split up."""
    # A user's module or loss may not be safe on threads.
    is_safe = all(each.members[0].traits.stacked and not each.model.users_code for each in policies)
    if plan.settings.resources.device != "cpu" or not is_safe:
        return 1
    if all(plan.is_compiled(each.members[0]) for each in policies):
        return threads
    return min(threads, 2 * len(policies), MOST_TORCH_THREADS)
