"""The program's entry: which command was asked for, and the exit status that it ends with."""

from __future__ import annotations

import os
import sys

from runner.process.hashing import restart_with_fixed_hashes

WITHOUT_PROBE = ("replay", "export", "report", "list", "pack", "serve", "resources=debug")
NEVER_PLAYS_HERE = ("check", "export", "report", "list", "pack")


def run(argv: list[str]) -> int:
    """Returns the exit status."""
    # Not before `main` has restarted the process, which would import them twice.
    from runner.process.exits import run_command
    from runner.process.startup import started_early

    def dispatch() -> None:
        # The probe's process starts first: it can import while Hydra composes.
        probes = not any(word.startswith("-") or word in WITHOUT_PROBE for word in argv)
        with started_early(int(probes), "runner.resolver.probe.prober", "gymnasium", "pettingzoo"):
            from runner.cli.commands import COMMANDS

            name, *arguments = argv if argv and argv[0] in COMMANDS else ["train", *argv]
            COMMANDS[name](arguments)

    return run_command(dispatch)


def main() -> None:
    if not any(word in NEVER_PLAYS_HERE for word in sys.argv[1:2]):
        restart_with_fixed_hashes()
    if os.path.abspath(sys.path[0]) != os.getcwd():  # as `python -m` has it, for the console script
        sys.path.insert(0, os.getcwd())
    from runner.process.exits import leave

    leave(run(sys.argv[1:]))
