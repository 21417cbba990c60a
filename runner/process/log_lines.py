"""What users' code writes with `logging`, as events for the run's log."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from runner.core.secrets import concealed
from runner.process.events import tell

FORMAT = logging.Formatter("[%(asctime)s][%(name)s][%(levelname)s] - %(message)s")  # as Hydra's


@contextmanager
def telling_log_lines() -> Iterator[None]:
    """Inside, each record from INFO up is told as a text, unless the user has set another level.

    We hear records as they are made. With a handler of ours on the root logger, the env's own call
    of `basicConfig` would do nothing, and its warnings would no longer reach the terminal.
    """
    make, root, process = logging.getLogRecordFactory(), logging.getLogger(), os.getpid()

    def make_and_tell(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        # A process that the env has forked must not write into our pipes.
        if (record.levelno or 0) >= logging.INFO and os.getpid() == process:
            with suppress(Exception):  # such as a % that lacks its argument
                tell(concealed(FORMAT.format(record)))
        return record

    is_unset = root.level == logging.WARNING and not root.handlers
    logging.setLogRecordFactory(make_and_tell)
    if is_unset:
        root.setLevel(logging.INFO)
    try:
        yield
    finally:
        logging.setLogRecordFactory(make)
        if is_unset and root.level == logging.INFO:
            root.setLevel(logging.WARNING)
