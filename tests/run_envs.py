"""Envs, networks and helpers for the tests of whole runs."""

import ctypes
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from gymnasium import spaces


class Cue:
    """Two agents are each shown 0 or 1, and earn 1 for repeating it. Five steps an episode."""

    possible_agents = ["left", "right"]
    level = 0.0  # for schedules

    def __init__(self, masked=False, length=5):
        self.masked, self.length = masked, length

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.rng, self.steps = np.random.default_rng(seed), 0
        self.agents = list(self.possible_agents)
        return self.show()

    def show(self):
        self.cues = {agent: int(self.rng.integers(2)) for agent in self.agents}
        mask = {"action_mask": np.array([1, 1, 0], np.int8)} if self.masked else {}
        infos = {agent: {"level": self.level, **mask} for agent in self.agents}
        return {agent: np.array([cue], np.float32) for agent, cue in self.cues.items()}, infos

    def step(self, actions):
        self.steps += 1
        rewards = {agent: float(action == self.cues[agent]) for agent, action in actions.items()}
        (observations, infos), over = self.show(), self.steps >= self.length
        self.agents = [] if over else self.agents
        ends = dict.fromkeys(actions, over)
        return observations, rewards, ends, dict.fromkeys(actions, False), infos


class Homely(Cue):
    """Tells in which process it plays."""

    def show(self):
        observations, _ = super().show()
        return observations, {"left": {"process": os.getpid()}}


class Paid(Cue):
    """Pays for each step the sum of `values`, and the environment variable WAGE."""

    def __init__(self, values=(0,), length=5, label=""):
        super().__init__(length=length)
        self.wage = sum(values) + float(os.environ.get("WAGE", 0))

    def step(self, actions):
        observations, _, *rest = super().step(actions)
        return observations, dict.fromkeys(actions, self.wage), *rest


class Uneven(Cue):
    """Half of the episodes last 1 step, and half 41."""

    def reset(self, seed=None, options=None):
        self.length = 1 + 40 * int(np.random.default_rng(seed).integers(2))
        return super().reset(seed)


class Unseeded(Cue):
    def reset(self, seed=None, options=None):
        return super().reset(np.random.randint(2**31))


class SeesTorch(Cue):
    def show(self):
        observations, infos = super().show()
        return observations, {agent: {"torch": "torch" in sys.modules} for agent in infos}


class ImportsTorchLate(Cue):
    """Draws its rewards from torch once a schedule has raised its level, so after the check."""

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        if self.level > 0.1:
            import torch

            rewards = {agent: torch.rand(()).item() for agent in rewards}
        return observations, rewards, *rest


class WithState(Cue):
    def __init__(self, agents, width):
        super().__init__()
        self.possible_agents = [f"a{n}" for n in range(agents)]
        self.state_space = spaces.Box(0, 1, (width,), np.float32)

    def state(self):
        return self.rng.random(self.state_space.shape, np.float32)


class Drawn(Cue):
    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode

    def render(self):
        if self.render_mode == "rgb_array":
            return np.full((8, 12, 3), 50 * self.steps, np.uint8)


class Troubled(Cue):
    """Runs into `trouble` once the run in `folder` has logged an iteration."""

    def __init__(self, folder, trouble):
        super().__init__()
        self.folder, self.trouble = Path(folder), trouble

    def step(self, actions):
        log = self.folder / "metrics.jsonl"
        if log.exists() and log.stat().st_size:
            getattr(self, self.trouble)()
        return super().step(actions)

    def first_time(self):
        try:
            (self.folder / "troubled").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def fail(self):
        raise ValueError("the belt has jammed")

    def wait_for_truck(self):
        time.sleep(600)

    def wait_to_be_let_on(self):
        self.first_time()
        while not (self.folder / "go").exists():
            time.sleep(0.01)

    def wait_and_ignore_interrupts(self):
        while True:
            try:
                time.sleep(600)
            except BaseException:
                continue

    def hold_the_interpreter(self):
        ctypes.PyDLL(None).sleep(600)

    def die_once(self):
        if self.first_time():
            os._exit(9)

    def fork_and_die_once(self):
        if self.first_time():
            if not os.fork():
                time.sleep(600)
            os._exit(9)

    def segfault(self):
        ctypes.string_at(0)

    def start_simulator_and_wait(self):
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        self.first_time()
        time.sleep(600)


def copy_the_cue(observation):
    return int(observation[0])


def untimed(folder):
    lines = (Path(folder) / "metrics.jsonl").read_text(encoding="utf-8").splitlines()
    rows = map(json.loads, lines)
    return [{k: v for k, v in row.items() if not k.startswith("time/")} for row in rows]


def summary(folder):
    return json.loads((Path(folder) / "summary.json").read_text(encoding="utf-8"))


def checkpoint(file):
    """As it is stored, under the keys that are released."""
    import torch

    return torch.load(file, weights_only=True)


def latest(folder):
    return checkpoint(max((Path(folder) / "checkpoints").glob("step_*.pt")))


def weights(folder):
    """The bytes of the last checkpoint's networks, optimisers and statistics."""

    def bits(value):
        if isinstance(value, dict):
            return {key: bits(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(bits, value))
        return np.asarray(value).tobytes()

    return bits(latest(folder)["policies"])


def events(folder):
    """With no purging, which would hide doubled points."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(str(folder), {"scalars": 0}, purge_orphaned_data=False).Reload()
