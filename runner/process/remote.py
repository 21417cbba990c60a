"""Calling into another process, and the one way of handling its death."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, Protocol

from runner.process.launcher import Lost, answer


class Link(Protocol):
    """A process that answers requests in order. `receive` raises Lost if it is gone."""

    def send(self, message: bytes) -> None: ...
    def receive(self) -> bytes: ...
    def close(self) -> None: ...
    def join(self) -> None: ...


class Remote:
    """A link that is started on first use, and replaced if it is lost.

    `setup` gives the first request for a new process, by how many the present call has lost.
    """

    def __init__(self, connect: Callable[[], Link], setup: Callable[[int], bytes]) -> None:
        self.connect, self.setup = connect, setup
        self.link: Link | None = None
        self._setting_up, self._message = False, b""

    def send(self, message: bytes, losses: int = 0) -> None:
        """The first half of a call, so that several processes can work at once."""
        if self.link is None:
            first = self.setup(losses)  # it may fail, so before `connect`
            self.link, self._setting_up = self.connect(), True
            self.link.send(first)
        self._message = message
        self.link.send(message)

    def receive(self, retries: int = 0, on_retry: Callable[[Lost], None] | None = None) -> Any:
        """The result. A lost process is replaced and asked again, until `retries` are used up."""
        losses = 0
        while True:
            assert self.link
            try:
                if self._setting_up:
                    answer(self.link.receive())
                    self._setting_up = False
                return answer(self.link.receive())
            except Lost as lost:
                retries -= lost.counts
                if retries < 0:
                    raise
                if on_retry:
                    on_retry(lost)
            losses += 1
            self.join()
            self.send(self._message, losses)

    def close(self) -> None:
        """Asks the process to end, without waiting. `join` makes sure."""
        if self.link:
            self.link.close()

    def join(self) -> None:
        link, self.link = self.link, None
        if link:
            link.join()


def end_all(remotes: Sequence[Remote]) -> None:
    """They close their envs at the same time. Each starts anew if it is called again."""
    with ExitStack() as joins:  # all of them, even after an interrupt
        for remote in remotes:
            remote.close()
            joins.callback(remote.join)
