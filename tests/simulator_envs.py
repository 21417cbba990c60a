"""Envs that behave as the wrappers of simulators do, and the journal in which they are watched."""

import ctypes
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections import Counter
from pathlib import Path

import psutil
from run_envs import Cue

SLEEPER = [sys.executable, "-c", "import time; time.sleep(600)"]


class Journal:
    """A file of events, to which every process appends."""

    def __init__(self, folder):
        self.file = Path(folder) / "journal"

    def write(self, event, subject=""):
        with open(self.file, "a", encoding="utf-8") as file:
            file.write(f"{event} {subject}\n")

    def subjects(self, event):
        lines = self.file.read_text(encoding="utf-8").splitlines() if self.file.exists() else []
        return [line.split(" ")[1] for line in lines if line.split(" ")[0] == event]

    def closed_each_copy_once(self):
        built = Counter(self.subjects("built"))
        return bool(built) and Counter(self.subjects("closed")) == built

    def survivors(self):
        """The processes that played or were started, and that still run after a while."""
        ids = set(map(int, self.subjects("process"))) - {os.getpid()}
        deadline = time.monotonic() + 30
        while (ids := set(filter(is_running, ids))) and time.monotonic() < deadline:
            time.sleep(0.05)
        for survivor in ids:
            psutil.Process(survivor).kill()
        return ids


def is_running(process_id):
    try:
        return psutil.Process(process_id).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Simulator(Cue):
    """Notes in the journal in `folder` when it is built and closed."""

    def __init__(self, folder, length=5):
        super().__init__(length=length)
        self.folder, self.journal, self.name = Path(folder), Journal(folder), uuid.uuid4().hex
        self.journal.write("process", os.getpid())
        self.journal.write("built", self.name)

    def close(self):
        self.journal.write("closed", self.name)


class WithServer(Simulator):
    """Starts a program in a process group of its own, and never ends it."""

    def __init__(self, folder):
        super().__init__(folder)
        self.server = subprocess.Popen(SLEEPER, start_new_session=True)
        self.journal.write("process", self.server.pid)


class Untidy(Simulator):
    """Moves into a folder of its own, and never closes the log that it keeps there."""

    def __init__(self, folder):
        super().__init__(folder)
        (self.folder / "scratch").mkdir(exist_ok=True)
        os.chdir(self.folder / "scratch")
        self.log, self.played = open(self.name, "w", encoding="utf-8"), 0  # noqa: SIM115

    def step(self, actions):
        assert Path(self.name).exists()
        self.played += self.log.write(".")
        return super().step(actions)

    def close(self):
        self.journal.write("played", f"{self.name}:{self.played}")


ENGINE = {"cues": None, "open": 0}  # as a library with one simulation in each process has


class OnOneEngine(Simulator):
    def step(self, actions):
        self.cues = ENGINE["cues"]
        return super().step(actions)

    def show(self):
        shown = super().show()
        ENGINE["cues"] = self.cues
        return shown


class Licensed(Simulator):
    """A second copy in the process does `trouble`: raise, hang or segfault."""

    def __init__(self, folder, trouble):
        if ENGINE["open"]:
            TROUBLES[trouble]()
        ENGINE["open"] += 1
        super().__init__(folder)

    def close(self):
        ENGINE["open"] -= 1
        super().close()


class Wearing(Simulator):
    """Pays less with each episode that this copy has played."""

    episodes = 0

    def reset(self, seed=None, options=None):
        self.episodes += 1
        return super().reset(seed)

    def step(self, actions):
        observations, _, *rest = super().step(actions)
        return observations, dict.fromkeys(actions, 100.0 - self.episodes), *rest


class WearingLate(Simulator):
    """Pays at an episode's end alone: 10, or 1 once this copy has taken `lasts` steps."""

    def __init__(self, folder, length, lasts):
        super().__init__(folder, length)
        self.lasts = lasts

    def step(self, actions):
        self.lasts -= 1
        observations, _, *rest = super().step(actions)
        pay = (10.0 if self.lasts > 0 else 1.0) * (self.steps == self.length)
        return observations, dict.fromkeys(actions, pay), *rest


class Sabotaged(Simulator):
    """Does `trouble` in the method `place`, whenever a file named `armed` is in its folder."""

    def __init__(self, folder, place, trouble):
        super().__init__(folder)
        self.place, self.trouble = place, TROUBLES[trouble]

    def strike(self, place):
        if place == self.place and (self.folder / "armed").exists():
            self.journal.write("struck")
            self.trouble()

    def step(self, actions):
        self.strike("step")
        return super().step(actions)

    def close(self):
        super().close()
        self.strike("close")
        self.journal.write("tidied", self.name)


class SabotagedWithServer(Sabotaged):
    def __init__(self, folder, place, trouble):
        super().__init__(folder, place, trouble)
        self.server = subprocess.Popen(SLEEPER, start_new_session=True)
        self.journal.write("process", self.server.pid)


class SabotagedWithDaemon(Sabotaged):
    """Has a shell start its server, which is then no child of ours."""

    def __init__(self, folder, place, trouble):
        super().__init__(folder, place, trouble)
        command = f"{shlex.join(SLEEPER)} >/dev/null 2>&1 & echo $!"
        self.journal.write("process", int(subprocess.check_output(command, shell=True)))


class Deaf(Sabotaged):
    """Gives Ctrl-C back to the system at each reset, as some libraries do when they start."""

    def reset(self, seed=None, options=None):
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        return super().reset(seed)


class Unlucky(Simulator):
    """Once armed, dies in each episode whose seed divides by four, after a step that pays 50."""

    is_dead = False

    def reset(self, seed=None, options=None):
        if self.is_dead:
            raise BrokenPipeError
        self.doomed = seed % 4 == 0 and (self.folder / "armed").exists()
        return super().reset(seed)

    def step(self, actions):
        if self.doomed and self.steps:
            self.journal.write("struck")
            self.is_dead = True
            raise ArithmeticError("the power flow does not converge")
        observations, _, *rest = super().step(actions)
        return observations, dict.fromkeys(actions, 50.0 if self.doomed else 1.0), *rest


def fail():
    raise RuntimeError("the simulator has failed")


def signal_the_command(name):
    os.kill(int(os.environ["COMMAND_PROCESS"]), getattr(signal, name))
    time.sleep(1)  # a call that is under way when the signal comes


def signal_once():
    if not Path("signalled").exists():
        Path("signalled").touch()
        signal_the_command("SIGTERM")


def swallow(name):
    try:  # noqa: SIM105
        signal_the_command(name)
    except:  # noqa: E722
        pass


TROUBLES = {
    "raise": fail,
    "hang": lambda: time.sleep(600),
    "dawdle": lambda: time.sleep(1.2),
    "segfault": lambda: ctypes.string_at(0),
    "exit": lambda: sys.exit(0),
    "thread": lambda: threading.Thread(target=time.sleep, args=[600]).start(),
    "SIGINT": lambda: signal_the_command("SIGINT"),
    "SIGTERM": lambda: signal_the_command("SIGTERM"),
    "one_SIGTERM": signal_once,
    "SIGKILL": lambda: signal_the_command("SIGKILL"),
    "swallow_SIGINT": lambda: swallow("SIGINT"),
    "swallow_SIGTERM": lambda: swallow("SIGTERM"),
}
