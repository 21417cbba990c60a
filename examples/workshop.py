"""A SimPy model as an env: jobs arrive at two gates, whose dispatchers send each to a machine.

The machines differ in speed, and both gates share them. A step runs the simulation up to the next
arrival, so only that gate's dispatcher acts. It is charged the hours that the job spends in the
workshop, once the job is done.
"""

from collections.abc import Generator
from typing import Any

import numpy as np
import simpy
from gymnasium import spaces

GATES = {"small_jobs": (0.5, 0.6), "large_jobs": (1.5, 2.4)}  # mean hours between jobs; mean work
SPEEDS = (0.5, 1.0, 2.5)  # of the machines, in work an hour
Process = Generator[simpy.Event, Any, None]


class Workshop:
    def __init__(self, hours: float = 40.0) -> None:
        self.hours = hours
        self.possible_agents = list(GATES)
        self.observation_space = spaces.Box(0, np.inf, (1 + len(SPEEDS),))
        self.action_space = spaces.Discrete(len(SPEEDS))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        self.random = np.random.default_rng(seed)
        self.simulation = simpy.Environment()
        self.machines = [simpy.Resource(self.simulation) for _ in SPEEDS]
        self.free_at = np.zeros(len(SPEEDS))
        self.charges = dict.fromkeys(GATES, 0.0)
        self.hours_of_jobs: list[float] = []
        self.arrival = self.simulation.event()
        for gate in GATES:
            self.simulation.process(self.arrivals(gate))
        return self.run_to_next_arrival(), {}

    def step(self, actions: dict[str, int]) -> tuple[dict, dict, dict, dict, dict]:
        self.simulation.process(self.job(self.gate, self.work, actions[self.gate]))
        observations = self.run_to_next_arrival()
        rewards, self.charges = self.charges, dict.fromkeys(GATES, 0.0)
        info = {}
        if over := not observations:
            info = {gate: {"hours_a_job": np.mean(self.hours_of_jobs)} for gate in GATES}
        return observations, rewards, {"__all__": over}, {"__all__": False}, info

    def run_to_next_arrival(self) -> dict[str, np.ndarray]:
        """The observation of the gate that has a job: its work, and each machine's backlog."""
        self.gate, self.work = self.simulation.run(until=self.arrival)
        if self.simulation.now > self.hours:
            self.simulation.run(until=max(self.free_at.max(), self.simulation.now) + 1)
            return {}
        backlogs = np.maximum(self.free_at - self.simulation.now, 0)
        return {self.gate: np.array([self.work, *backlogs], np.float32)}

    def arrivals(self, gate: str) -> Process:
        gap, work = GATES[gate]
        while self.simulation.now <= self.hours:
            yield self.simulation.timeout(self.random.exponential(gap))
            self.arrival.succeed((gate, self.random.exponential(work)))
            self.arrival = self.simulation.event()

    def job(self, gate: str, work: float, machine: int) -> Process:
        arrived, duration = self.simulation.now, work / SPEEDS[machine]
        self.free_at[machine] = max(self.free_at[machine], arrived) + duration
        with self.machines[machine].request() as turn:
            yield turn
            yield self.simulation.timeout(duration)
        self.hours_of_jobs.append(self.simulation.now - arrived)
        self.charges[gate] -= self.hours_of_jobs[-1]
