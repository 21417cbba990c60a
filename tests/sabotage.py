"""`python sabotage.py PHASE FOLDER ARGUMENTS` is `python -m runner ARGUMENTS`, with trouble.

When the run enters that phase, the envs in FOLDER are armed. A phase that calls no env does the
trouble itself.
"""

import os
import pkgutil
import subprocess
import sys
from pathlib import Path

from simulator_envs import TROUBLES, Journal

# The function with which each phase begins, and which of its calls is meant.
PHASES = {
    "check": ("runner.resolver.resolve:check_env", 1),
    "first batch": ("runner.rollout.workers.pool:Pool.submit", 1),
    "second batch": ("runner.rollout.workers.pool:Pool.submit", 2),
    "update": ("runner.algorithms.ppo.ppo:PPO.update", 2),
    "checkpoint": ("runner.store.checkpoints:write_bytes", 3),
    "evaluation": ("runner.training.trainer:Trainer.evaluate", 1),
    "closing": ("runner.training.trainer:Trainer.close", 1),
}
WITHOUT_ENV = ("update", "checkpoint")


def arm_at(phase, folder, patch, trouble=None):
    """`patch` is `setattr`, or pytest's."""
    path, meant = PHASES[phase]
    module, _, names = path.partition(":")
    owner, _, name = names.rpartition(".")
    owner = pkgutil.resolve_name(f"{module}:{owner}" if owner else module)
    original, calls = getattr(owner, name), []

    def arming(*args, **kwargs):
        calls.append(name)
        if len(calls) == meant and phase in WITHOUT_ENV:
            Journal(folder).write("struck")
            TROUBLES[trouble]()
        elif len(calls) == meant:
            (folder / "armed").touch()
        return original(*args, **kwargs)

    patch(owner, name, arming)


def sabotaged(phase, folder, *arguments):
    """Runs this file, disarms the envs, and returns the exit status and all that was printed."""
    command = [sys.executable, __file__, phase, *map(str, [folder, *arguments])]
    with open(folder / "printed", "w+", encoding="utf-8") as output:
        done = subprocess.run(
            command, cwd=folder, stdout=output, stderr=output, timeout=200, check=False
        )
    (folder / "armed").unlink(missing_ok=True)
    return done.returncode, (folder / "printed").read_text(encoding="utf-8")


if __name__ == "__main__":
    from runner.cli.main import main

    _, phase, folder, *arguments = sys.argv
    os.environ["COMMAND_PROCESS"] = str(os.getpid())
    trouble = next(word.partition("=")[2] for word in arguments if "env.trouble=" in word)
    arm_at(phase, Path(folder), setattr, trouble)
    sys.argv[1:] = arguments
    main()
