"""A run's workers, wherever they are: orders out, batches in, and the dead replaced."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from runner.data.batch import Batch
from runner.data.findings import Fault, Finding, Report, fault
from runner.data.plan import Plan
from runner.data.seeds import derive
from runner.process.launcher import Lost, answer, child, request
from runner.process.serve import FAREWELL
from runner.workers.worker import PlayRequest, Worker


class Link(Protocol):
    """A process that answers requests in order. `receive` raises Lost if it is gone."""

    def send(self, message: bytes) -> None: ...
    def receive(self) -> bytes: ...
    def close(self) -> None: ...
    def join(self) -> None: ...


class Pool:
    """`states` are the collectors' after the last iteration; without them episodes are fresh."""

    def __init__(
        self,
        plan: Plan,
        states: list[Any] | None,
        iteration: int,
        connect: Callable[[], Link],
        report: Report,
    ) -> None:
        self.plan, self.connect, self.report, self.iteration = plan, connect, report, iteration
        self.states: list[Any] = states or [None] * max(plan.workers, 1)
        self.restarts, self.closed = 0, False
        self.local: Worker | None = None
        self.links: list[Link] = []
        self.starting: set[int] = set()  # workers whose reply to being built is still to come

    def start(self) -> None:
        if not self.plan.workers:
            self.local = Worker(self.plan, 0, self.states[0], self.iteration)
        for index in range(self.plan.workers):
            self.links.append(self._launch(index, self.states[index], self.iteration))

    def _launch(self, index: int, state: Any, salt: int) -> Link:
        message = request("serve", Worker, self.plan, index, state, salt)
        link = self.connect()
        link.send(message)
        self.starting.add(index)
        return link

    def collect(self, order: PlayRequest) -> list[Batch]:
        if self.local:
            batches = [self.local.collect(order)]
        else:
            message = request("collect", order)
            for link in self.links:
                link.send(message)
            batches = [self._receive(index, message) for index in range(len(self.links))]
        self.states = [batch.state for batch in batches]
        self.iteration += 1
        return batches

    def _receive(self, index: int, message: bytes) -> Batch:
        deaths = 0
        while True:
            try:
                if index in self.starting:
                    answer(self.links[index].receive())
                    self.starting.remove(index)
                batch: Batch = answer(self.links[index].receive())
                return batch
            except Lost as lost:
                self._count(index, lost)
            deaths += 1
            self.links[index].join()
            # First go on exactly. If that dies too, the episode itself may be the cause.
            if deaths == 1:
                self.links[index] = self._launch(index, self.states[index], self.iteration)
            else:
                self.links[index] = self._launch(index, None, derive(self.iteration, deaths))
            self.links[index].send(message)

    def helpers(self) -> list[Callable[..., Any]]:
        """Each calls a function in a worker on this machine, between two collections."""
        local = 0 if self.plan.settings.resources.ray else self.plan.workers
        return [partial(self._call, index) for index in range(local)]

    def _call(self, index: int, function: Callable[..., Any], *args: Any) -> Any:
        link = self.links[index]
        link.send(request(function, *args))
        try:
            return answer(link.receive())
        except Lost:
            if self.closed:  # by Ctrl-C, so nobody should do its work instead
                raise
            return None  # the next collection replaces it

    def _count(self, index: int, lost: Lost) -> None:
        self.restarts += lost.counts
        most = self.plan.settings.resources.restarts
        if self.restarts > most:
            raise fault(
                "crash",
                f"worker {index} died ({lost.how}), and resources.restarts={most} is used up",
                **lost.place,
                help="if it was killed, memory may have run out: lower resources.envs_per_worker;"
                " to debug a crash, use resources=debug; `resume` goes on from the last batch",
            )
        message = f"worker {index} died ({lost.how}); restart {self.restarts} of {most}"
        self.report(Finding("worker-restarted", message, "note", **lost.place))

    def release(self) -> Link | None:
        """A local worker's process, without its envs, for the caller to use and to end."""
        if not self.links or self.plan.settings.resources.ray:
            return None
        self.links[0].send(request("close", FAREWELL))
        try:
            answer(self.links[0].receive())
        except (Lost, Fault):  # dead, or stuck in an env's close; its work is done anyway
            return None
        return self.links.pop(0)

    def close(self) -> None:
        self.closed = True
        local, self.local = self.local, None  # once, even if it hangs
        if local:
            local.close()
        for link in self.links:
            link.close()
        for link in self.links:
            with suppress(Lost):
                link.join()
        self.links = []


def local_links(plan: Plan) -> Callable[[], Link]:
    return lambda: child(plan.settings.resources.step_timeout)
