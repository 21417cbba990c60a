"""A job shop in event time, with two dispatching rules."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Sequence

from ._options import number, whole

WEIGHTS = (1.0, 2.0, 4.0)  # what an hour late costs, for the three kinds of customer


@dataclass
class Job:
    steps: list[tuple[int, float]]  # those still to do, each a machine and its hours
    ready: float  # when it reaches its next machine
    due: float
    weight: float
    family: int


class JobShop:
    """Each machine is an agent. Whenever it is idle and jobs wait for it, it picks one.

    A machine needs a set-up before a job of another family than its last. All machines pay for each
    hour that any job is late. It follows RLlib's convention, with one agent due at a time.
    """

    def __init__(
        self, machines: int = 4, jobs: int = 24, setup: float = 0.5, slack: float = 2.0
    ) -> None:
        self.machines, self.jobs = whole("machines", machines, least=2), whole("jobs", jobs)
        self.setup, self.slack = number("setup", setup), number("slack", slack, positive=True)
        self.possible_agents = [f"machine_{n}" for n in range(self.machines)]
        rows = Sequence(Box(-np.inf, np.inf, (6,)), stack=True)
        self.observation_space = Dict(shop=Box(0, np.inf, (2,)), queue=rows)
        self.action_space = Discrete(self.jobs)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        rng = np.random.default_rng(seed)
        self.open: list[Job] = []
        for release in rng.exponential(3.5 / self.machines, self.jobs).cumsum():
            route = rng.permutation(self.machines)[:3].tolist()
            hours = rng.uniform(0.2, 1.8, len(route)).tolist()
            due = release + self.slack * rng.uniform(0.5, 1.5) * sum(hours)
            steps, weight = list(zip(route, hours, strict=True)), float(rng.choice(WEIGHTS))
            self.open.append(Job(steps, release, due, weight, int(rng.integers(3))))
        self.time, self.free, self.family = 0.0, [0.0] * self.machines, [-1] * self.machines
        self._run_to_next_decision()
        return self._observe(), {}

    def step(self, actions: Mapping[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        machine, start = self.due, self.time
        agent = self.possible_agents[machine]
        job = self._queue(machine)[actions[agent]]
        setup = self._setup(machine, job)
        job.ready = self.free[machine] = self.time + setup + job.steps.pop(0)[1]
        self.family[machine] = job.family
        rewards = dict.fromkeys(self.possible_agents, -self._run_to_next_decision())
        info = {"hours": self.time - start, "setup": setup}
        return (
            self._observe(),
            rewards,
            {"__all__": not self.open},
            {"__all__": False},
            {agent: info},
        )

    def _queue(self, machine: int) -> list[Job]:
        here = (job for job in self.open if job.steps and job.steps[0][0] == machine)
        return [job for job in here if job.ready <= self.time]

    def _setup(self, machine: int, job: Job) -> float:
        return self.setup * (job.family != self.family[machine])

    def _run_to_next_decision(self) -> float:
        """Or to the last job's end. Returns what lateness has cost meanwhile."""
        starts = [
            (max(job.ready, self.free[job.steps[0][0]], self.time), job.steps[0][0])
            for job in self.open
            if job.steps
        ]
        end, self.due = min(starts, default=(max(self.free), -1))
        cost = sum(
            job.weight
            * max(0, min(end, math.inf if job.steps else job.ready) - max(self.time, job.due))
            for job in self.open
        )
        self.time, self.open = end, [job for job in self.open if job.steps or job.ready > end]
        return float(cost)

    def _observe(self) -> dict[str, Any]:
        """A job's row: hours here, set-up, weight, slack, hours left, and its family's count."""
        if not self.open:
            return {}
        queue, rows = self._queue(self.due), []
        for job in queue:
            left = sum(hours for _, hours in job.steps)
            kin = sum(other.family == job.family for other in queue)
            slack = job.due - self.time - left
            rows.append((job.steps[0][1], self._setup(self.due, job), job.weight, slack, left, kin))
        shop = len(self.open), sum(job.due < self.time for job in self.open)
        seen = {"shop": np.array(shop, np.float32), "queue": np.array(rows, np.float32)}
        return {self.possible_agents[self.due]: seen}


def heuristic(observation: Mapping[str, np.ndarray]) -> int:
    """Weighted shortest job first, with its set-up counted in."""
    hours, setup, weight = observation["queue"].T[:3]
    return int(np.argmin((hours + setup) / weight))


def least_slack(observation: Mapping[str, np.ndarray]) -> int:
    return int(np.argmin(observation["queue"][:, 3]))
