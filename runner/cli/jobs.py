"""One job of a sweep. It gets a process of its own, so that it equals the same run made alone."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from runner.cli.main import INTERRUPTED, guarded
from runner.data.settings import Config
from runner.process.watchdog import interrupt_main
from runner.store.folder import RunFolder

BOOT = (
    "import json, sys; sys.path[:] = json.loads(sys.argv.pop()); "
    "from runner.cli.jobs import serve; serve()"
)


def run_job(folder: RunFolder, config: Config, overrides: list[str], cores: int | None) -> bool:
    """Train, or go on where an earlier attempt stopped. Returns whether it finished."""
    order = {"folder": str(folder.path), "config": config, "overrides": overrides, "cores": cores}
    path = json.dumps([os.path.abspath(entry) for entry in sys.path])
    sys.stdout.flush()
    process = subprocess.Popen([sys.executable, "-P", "-c", BOOT, path], stdin=subprocess.PIPE)
    assert process.stdin
    try:
        process.stdin.write(json.dumps(order).encode() + b"\n")
        process.stdin.flush()
        process.wait()
    finally:
        with suppress(OSError):
            process.stdin.close()  # tells it to save and stop, if it has not ended
        status = process.wait()
    if status == INTERRUPTED:
        raise KeyboardInterrupt
    if status and (summary := folder.summary())["status"] != "failed":
        reason = f"its process ended with status {status}"
        folder.write_summary("failed", reason, summary.get("steps", 0), summary["metrics"])
    return not status


def serve() -> None:
    lifeline = os.fdopen(os.dup(0), "rb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    order = json.loads(lifeline.readline())

    def outlive_nobody() -> None:
        lifeline.read()
        interrupt_main()

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=outlive_nobody, daemon=True).start()
    sys.exit(guarded(lambda: _train(**order)))


def _train(folder: str, config: Config, overrides: list[str], cores: Any) -> None:
    from pathlib import Path

    from runner.cli.compose import stored_config
    from runner.training.resuming import Resumption
    from runner.training.session import Session

    run, resumption = RunFolder(Path(folder)), None
    if run.holds_run:
        config, overrides = stored_config(run), []
        resumption = Resumption(run, config)
    Session(config, run, overrides, resumption, cores, may_exit=True).run()
