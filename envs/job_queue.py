"""One overloaded server that chooses among a varying number of waiting jobs."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Sequence

from ._options import choice, number, whole

SLOTS = 15
LENGTHS = (1.0, 9.0)  # the range of the time that a job takes


class Job(NamedTuple):
    length: float
    arrival: float


class JobQueue(gymnasium.Env):
    """A step runs one job to its end, and costs the time until the next can start.

    Jobs arrive faster than they can be served, and leave when their patience runs out, so the
    choice decides the throughput. `jobs` has a row `[length, patience left]` for each waiting job,
    oldest first, and the action is a row's index. A job that finds no slot is turned away.
    """

    metadata = {"name": "job_queue", "render_modes": ["rgb_array"], "render_fps": 4}

    def __init__(
        self,
        jobs: int = 50,
        arrival_rate: float = 0.7,
        patience: float = 12.0,
        render_mode: str | None = None,
        slots: int = SLOTS,
    ) -> None:
        self.jobs = whole("jobs", jobs)
        self.arrival_rate = number("arrival_rate", arrival_rate, positive=True)
        self.patience = number("patience", patience, positive=True)
        self.render_mode = choice("render_mode", render_mode, None, "rgb_array")
        self.slots = whole("slots", slots)
        high = np.array([LENGTHS[1], self.patience], np.float32)
        self.observation_space = Dict(jobs=Sequence(Box(np.zeros_like(high), high), stack=True))
        self.action_space = Discrete(self.slots)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.waiting: list[Job] = []
        self.time, self.steps = 0.0, 0
        self._next = self._job_after(0.0)
        self._pass_time(self.patience)  # start with the queue at its usual length
        return self._observe(), {}

    def step(self, action: Any) -> tuple[dict, float, bool, bool, dict]:
        start, info = self.time, {"queue_length": float(len(self.waiting))}
        if 0 <= action < len(self.waiting):
            length, arrival = self.waiting.pop(int(action))
            info.update(job_length=length, wait=start - arrival)
        else:  # an empty slot, which a mask rules out, must not beat any real job
            length = LENGTHS[1]
        info["lost"] = self._pass_time(length)
        self.steps += 1
        return self._observe(), start - self.time, False, self.steps >= self.jobs, info

    def _job_after(self, time: float) -> Job:
        length = LENGTHS[0] + self.np_random.random() * (LENGTHS[1] - LENGTHS[0])
        return Job(length, time + self.np_random.exponential(1 / self.arrival_rate))

    def _pass_time(self, duration: float) -> int:
        """Run the clock for `duration`, and on until a job waits. Returns the jobs lost."""
        end, lost = self.time + duration, 0
        while True:
            self.time = min(self._next.arrival, end)
            while self.waiting and self.waiting[0].arrival + self.patience <= self.time:
                del self.waiting[0]
                lost += 1
            if self._next.arrival <= end:
                if len(self.waiting) < self.slots:
                    self.waiting.append(self._next)
                else:
                    lost += 1
                self._next = self._job_after(self.time)
            elif self.waiting:
                return lost
            else:
                end = self._next.arrival

    def _observe(self) -> dict[str, np.ndarray]:
        rows = [(job.length, self.patience - (self.time - job.arrival)) for job in self.waiting]
        return {"jobs": np.array(rows, np.float32)}

    def render(self) -> Any:
        from ._drawing import AMBER, BLUE, GREY, PALE, Canvas

        canvas = Canvas("Job queue", f"job {self.steps} of {self.jobs}, time {self.time:.0f}")
        pitch = 444 / self.slots
        width = 0.85 * pitch
        for slot in range(self.slots):
            canvas.box(20 + pitch * slot, 52, width, 180, PALE)
            if slot % math.ceil(self.slots / SLOTS) == 0:  # more numbers would not fit
                canvas.text(
                    20 + pitch * slot + width / 2, 257, str(slot), GREY, size=11, anchor="mm"
                )
        for slot, (length, left) in enumerate(self._observe()["jobs"].tolist()):
            height = 180 * length / LENGTHS[1]
            canvas.box(20 + pitch * slot, 232 - height, width, height, BLUE)
            canvas.box(20 + pitch * slot, 238, width * left / self.patience, 6, AMBER)
        canvas.legend({"length": BLUE, "patience left": AMBER, "slot": PALE})
        return canvas.pixels()


def heuristic(observation: Mapping[str, np.ndarray]) -> int:
    """Shortest job first. Rows of padding have length 0, and are passed over."""
    lengths = observation["jobs"][:, 0]
    return int(np.where(lengths > 0, lengths, np.inf).argmin())
