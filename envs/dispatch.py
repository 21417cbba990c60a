"""Trains that share a stretch of single track, in RLlib's multi-agent convention (without Ray)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from ._options import choice, number, whole

HOLD, GO = 0, 1
BLOCKS = 10  # counted from the end at which a train enters
SINGLE = range(3, 7)  # the blocks that both directions share
SIGNAL = SINGLE.start - 1
ARRIVAL_REWARD = 1.0

# An observation is [plane, direction, block]. Direction 0 is the observer's own, and the blocks
# are counted its way, so that trains from both ends can share a policy.
SELF = 0  # 2 at the end of its block, 1 while still crossing it
TRAINS = 1  # 2 passenger, 1 freight
QUEUE = 2  # at the signals: 2 came first, 1 came second
TRACK = 3  # 2 single, 1 double


@dataclass(slots=True)
class Train:
    name: str
    freight: bool
    direction: int  # 0 eastbound, 1 westbound
    due: int  # the step at which it reaches the line
    block: int = 0
    crossing: bool = False  # freight takes an extra step to cross each block
    ticket: int = 0  # its turn at the signals; 0 until it gets there
    delay: int = 0


class Dispatch:
    """Each step, every train on the line holds or goes.

    Trains that meet on the single track are deadlocked, and all that are on it are towed away.
    Options come as keyword arguments or, as RLlib passes them, in one dict.
    """

    metadata = {"name": "dispatch", "render_modes": ["rgb_array"], "render_fps": 4}

    def __init__(
        self,
        config: Mapping[str, Any] | None = None,
        *,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        self._configure(**{"render_mode": render_mode, **(config or {}), **options})
        self.possible_agents = [f"passenger_{i}" for i in range(self.passenger_trains)]
        self.possible_agents += [f"freight_{i}" for i in range(self.freight_trains)]
        if not self.possible_agents:
            raise ValueError("passenger_trains and freight_trains must not both be 0")
        self.agents: list[str] = []
        seen = Box(0, 2, (4, 2, BLOCKS), np.int64)
        self.observation_spaces = dict.fromkeys(self.possible_agents, seen)
        self.action_spaces = {agent: Discrete(2) for agent in self.possible_agents}
        self._empty_line = np.zeros(seen.shape, np.int64)
        self._empty_line[TRACK] = [1 + (block in SINGLE) for block in range(BLOCKS)]
        self.np_random = np.random.default_rng()

    def _configure(
        self,
        passenger_trains: int = 4,
        freight_trains: int = 3,
        headway: float = 5.0,
        max_steps: int = 100,
        passenger_delay_cost: float = 0.1,
        freight_delay_cost: float = 0.05,
        deadlock_cost: float = 2.0,
        render_mode: str | None = None,
        **unknown: Any,
    ) -> None:
        if unknown:
            raise ValueError(f"Dispatch has no option {', '.join(unknown)}")
        self.passenger_trains = whole("passenger_trains", passenger_trains, least=0)
        self.freight_trains = whole("freight_trains", freight_trains, least=0)
        self.headway = number("headway", headway)
        self.max_steps = whole("max_steps", max_steps)
        self.passenger_delay_cost = number("passenger_delay_cost", passenger_delay_cost)
        self.freight_delay_cost = number("freight_delay_cost", freight_delay_cost)
        self.deadlock_cost = number("deadlock_cost", deadlock_cost)
        self.render_mode = choice("render_mode", render_mode, None, "rgb_array")

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        count = len(self.possible_agents)
        order = self.np_random.permutation(count).tolist()
        directions = self.np_random.integers(2, size=count).tolist()
        times = self.np_random.exponential(self.headway, count).cumsum().astype(int).tolist()
        self.timetable = [
            Train(self.possible_agents[i], i >= self.passenger_trains, direction, due)
            for i, direction, due in zip(order, directions, times, strict=True)
        ]
        self.trains: list[Train] = []
        self.steps = self._clock = self._tickets = 0
        self._towed: list[Train] = []
        self._admit()
        self.agents = [train.name for train in self.trains]
        return self._observe(self.trains), {agent: {} for agent in self.agents}

    def step(self, actions: Mapping[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        rewards = self._move(actions)
        arrived = [train for train in self.trains if train.block == BLOCKS]
        sharing = [train for train in self.trains if train.block in SINGLE]
        self._towed = sharing if len({train.direction for train in sharing}) == 2 else []
        for train in arrived:
            rewards[train.name] += ARRIVAL_REWARD
        for train in self._towed:
            rewards[train.name] -= self.deadlock_cost
        gone = arrived + self._towed
        for train in gone:
            self.trains.remove(train)

        self.steps += 1
        self._clock += 1
        finished = not self.trains and not self.timetable
        cut = not finished and self.steps >= self.max_steps
        if not finished and not cut:
            self._admit()
        self.agents = [] if cut else [train.name for train in self.trains]

        present = gone + self.trains
        terminated, truncated = {"__all__": finished}, {"__all__": cut}
        infos: dict[str, dict] = {}
        for i, train in enumerate(present):
            left = i < len(gone)
            terminated[train.name], truncated[train.name] = left, cut and not left
            infos[train.name] = {}
            if left or cut:
                infos[train.name] = {"delay": train.delay, "deadlocked": train in self._towed}
        return self._observe(present), rewards, terminated, truncated, infos

    def close(self) -> None:
        """Nothing is held open."""

    def _move(self, actions: Mapping[str, Any]) -> dict[str, float]:
        """Advance the trains that go and can. Returns what each loses by standing still."""
        rewards = dict.fromkeys(self.agents, 0.0)
        taken: set[tuple[int, int]] = set()
        entered = False
        # Front first, so that a train can follow another closely.
        for train in sorted(self.trains, key=lambda train: (-train.block, train.ticket)):
            go = actions[train.name] == GO
            at_signal = train.block == SIGNAL
            # Only one signal clears in a step: that of the train that came first.
            free = (train.direction, train.block + 1) not in taken and not (at_signal and entered)
            if go and train.crossing:
                train.crossing = False
            elif go and free:
                train.block += 1
                train.crossing = train.freight
                entered = entered or at_signal
            else:
                train.delay += 1
                cost = self.freight_delay_cost if train.freight else self.passenger_delay_cost
                rewards[train.name] -= cost
            if train.block == SIGNAL and not train.crossing and not train.ticket:
                self._tickets += 1
                train.ticket = self._tickets
            taken.add((train.direction, train.block))
        return rewards

    def _admit(self) -> None:
        if not self.trains:  # skip the steps on which nobody would act
            self._clock = max(self._clock, self.timetable[0].due)
        taken = {train.direction for train in self.trains if train.block == 0}
        for train in [train for train in self.timetable if train.due <= self._clock]:
            if train.direction not in taken:
                taken.add(train.direction)
                train.crossing = train.freight
                self.timetable.remove(train)
                self.trains.append(train)

    def _observe(self, observers: list[Train]) -> dict[str, np.ndarray]:
        line = self._empty_line.copy()  # as an eastbound train sees it
        first = min((t.ticket for t in self.trains if t.block == SIGNAL and t.ticket), default=0)
        for train in self.trains:
            block = BLOCKS - 1 - train.block if train.direction else train.block
            line[TRAINS, train.direction, block] = 1 if train.freight else 2
            if train.block == SIGNAL and train.ticket:
                line[QUEUE, train.direction, block] = 2 if train.ticket == first else 1
        views, seen = (line, line[:, ::-1, ::-1]), {}
        for train in observers:
            view = seen[train.name] = views[train.direction].copy()
            if train.block < BLOCKS:
                view[SELF, 0, train.block] = 1 if train.crossing else 2
        return seen

    def render(self) -> np.ndarray:
        from ._drawing import AMBER, BLUE, GREY, PAPER, RED, Canvas

        def place(direction: int, block: int) -> tuple[float, float]:
            x = 42 + 44 * (BLOCKS - 1 - block if direction else block)
            return x, 110 if block in SINGLE else 134 - 48 * direction

        status = f"step {self.steps}, trains to come: {len(self.timetable)}"
        canvas = Canvas("Dispatch", status, height=220)
        for y in (86.0, 134.0):
            canvas.line([(20, y), (146, y), (160, 110), (320, 110), (334, y), (460, y)], GREY, 3)
        for train in self.trains + self._towed:
            x, y = place(train.direction, train.block)
            colour = RED if train in self._towed else AMBER if train.freight else BLUE
            heading = -1 if train.direction else 1
            outline = [(-18, -9), (10, -9), (19, 0), (10, 9), (-18, 9)]
            canvas.polygon([(x + heading * dx, y + dy) for dx, dy in outline], colour)
            label = train.name[0].upper() + train.name.rpartition("_")[2]
            canvas.text(x - 2 * heading, y, label, PAPER, size=11, anchor="mm")
        canvas.text(240, 146, "single track", GREY, anchor="mm")
        canvas.legend({"passenger": BLUE, "freight": AMBER, "deadlocked": RED})
        return canvas.pixels()


def heuristic(observation: np.ndarray) -> int:
    """First come, first served: at the signal, wait for your turn and for oncoming trains."""
    if observation[SELF, 0, SIGNAL] != 2:
        return GO
    oncoming = observation[TRAINS, 1, SINGLE.start : SINGLE.stop].any()
    return GO if observation[QUEUE, 0, SIGNAL] == 2 and not oncoming else HOLD
