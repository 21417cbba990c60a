"""The files that git ignores, which is where people keep keys and bulky data."""

from __future__ import annotations

import os
import subprocess
import tempfile
from pathlib import Path

from runner.core.findings import brief, fault
from runner.usercode.frames import short

LIST_IGNORED = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")


def ignored_by_git(folder: Path) -> set[Path]:
    """Files and whole folders of its repository, but none inside another repository."""
    try:
        if any(map(_is_repository, (folder, *folder.parents))):
            # From the top, since git fails to list a folder that lies inside an ignored one.
            folder = Path(_git(folder, "rev-parse", "--show-toplevel").removesuffix("\n"))
            listed = _git(folder, *LIST_IGNORED)
        elif (folder / ".gitignore").exists():  # a copy of a repository, as on a cluster's head
            with tempfile.TemporaryDirectory(prefix="marl-runner-") as empty:
                _git(folder, "init", "--bare", empty)
                listed = _git(folder, f"--git-dir={empty}", "--work-tree=.", *LIST_IGNORED)
        else:
            return set()
    except (OSError, subprocess.CalledProcessError) as error:
        raise fault(
            "cannot-send",
            f"git cannot tell which files of {short(str(folder))} are to be kept from the cluster",
            got=brief(os.fsdecode(getattr(error, "stderr", b"")).strip() or error, 300),
            help="make `git status` work there; or run from a folder that holds only your code",
        ) from error
    return {folder / name for name in listed.split("\0") if name}


def _is_repository(folder: Path) -> bool:
    """A submodule or a worktree has a file for `.git`."""
    return (folder / ".git").is_file() or (folder / ".git" / "HEAD").is_file()


def _git(folder: Path, *arguments: str) -> str:
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=True)
    return os.fsdecode(done.stdout)
