"""Whether a batched env restarts the copies that it is told to, and no others."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice

from runner.data.findings import Fault, Finding
from runner.resolver.probe.play import play
from runner.vector.base import Copies
from runner.vector.batched import BatchedCopies


def check_reset_mask(copies: Copies, ticks: int) -> Iterator[Finding]:
    """An env whose copies always finish together never gets a mask, and may ignore it."""
    assert isinstance(copies, BatchedCopies)
    before = None
    with closing(copies):
        for tick in islice(play(copies, 0), ticks):
            if before and copies.method == "reset" and len(asked := tick.stepped) < copies.count:
                if copies.restarted_unasked(before.due, asked):
                    yield Finding(
                        "reset-mask-ignored",
                        "reset seems to restart all copies, also those in the middle of an episode",
                        "warning",
                        where=copies.instance(0).built.where("reset"),
                        help='if options is not None, restart only those in options["reset_mask"]',
                    )
                return
            before = tick


def check_restarts(copies: Copies, ticks: int) -> Iterator[Finding]:
    """Most vectorised simulators restart a finished copy inside `step`."""
    assert isinstance(copies, BatchedCopies)
    found = False
    with closing(copies), suppress(Fault):  # an env is free to refuse a step past the end
        found = _plays_on_unasked(copies, ticks)
    if found:
        yield Finding(
            "resets-in-step",
            "a finished copy begins a new episode, though reset has not been called",
            "warning",
            where=copies.instance(0).built.where("step"),
            note="if step then returns the new episode's observation and info, a truncated episode"
            " is valued by the wrong state, and its last metrics are wrong",
            help="leave a finished copy as it is in step; reset is then called for it",
        )


def _plays_on_unasked(copies: BatchedCopies, ticks: int) -> bool:
    """Whether a copy that is never reset runs out of time twice, after as many steps."""
    game, lengths = play(copies, 0), dict[int, int]()
    next(game)
    copies.resets = False
    for tick in islice(game, ticks):
        if len(tick.cut):
            break
        timed = {copy for seen in tick.final for copy in copies.seats.copy[seen.seats].tolist()}
        for copy in range(copies.count) if len(tick.finished) == copies.count else timed:
            if (length := int(copies.ages[copy])) == 1:  # it stays over
                return False
            if lengths.get(copy) == length:
                return True
            lengths[copy] = length
    return False
