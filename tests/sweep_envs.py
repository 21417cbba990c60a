"""A tiny env that can fail, or ask to be requeued, well after the resolver has passed it."""

import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np

LATE = 90  # steps of one copy


class Levers(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0.0, 1.0, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, mood="calm", prizes=None):
        if mood == "broken":
            raise ValueError("this mood cannot be built")
        self.mood, self.prizes, self.steps = mood, prizes or {0: 0.0, 1: 1.0}, 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        if self.steps == LATE and self.mood != "calm" and not Path("fixed").exists():
            self.misbehave()
        reward = self.prizes[int(action)] + self.np_random.normal()
        return self.np_random.random(1, np.float32), reward, True, False, {}

    def misbehave(self):
        if self.mood == "late":
            raise RuntimeError("a late failure")
        if self.mood == "dying":
            os._exit(7)
        Path("fixed").touch()
        for process in (os.getpid(), os.getppid()):  # as Slurm warns a job of its time limit
            os.kill(process, signal.SIGUSR2)
        time.sleep(60)


class NotesItsGpus(Levers):
    def __init__(self):
        super().__init__()
        with open("gpus", "a", encoding="utf-8") as file:
            print(repr(os.environ.get("CUDA_VISIBLE_DEVICES")), file=file)
