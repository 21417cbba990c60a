"""A truck that crosses a road network, in which some roads are jammed."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Graph, GraphInstance, MultiBinary
from scipy.sparse.csgraph import shortest_path
from scipy.spatial import Delaunay

from ._options import number, whole

ROADS_KEPT = 0.75  # of those between neighbouring towns
LONGEST_ROAD = 1.8  # towns lie about 1 apart
JAM = 6.0  # how many times as long a jammed road takes
STEPS_PER_TOWN = 0.5  # after which the trip is given up


class Routing(gymnasium.Env):
    """Each episode has a new network, with new jams. A step drives along one road.

    A town has [the truck is here, how much farther it lies from the goal than the truck does], by
    the map, which knows no jams. A road has its driving time now. The reward is the time that a
    step loses against the map. With `pad`, the network comes as a table and a matrix of that size.
    """

    metadata = {"name": "routing", "render_modes": []}

    def __init__(self, towns: int = 20, jams: float = 0.35, pad: int | None = None) -> None:
        self.towns, self.jams = whole("towns", towns, least=4), number("jams", jams, most=1)
        self.pad = pad and whole("pad", pad, least=towns)
        size = self.pad or towns
        roads = {"roads": Graph(Box(-np.inf, np.inf, (2,)), Box(0, np.inf, (1,)))}
        arrays = {"towns": Box(-np.inf, np.inf, (size, 2)), "times": Box(0, np.inf, (size, size))}
        self.observation_space = Dict(
            {**(arrays if pad else roads), "action_mask": MultiBinary(size)}
        )
        self.action_space = Discrete(size)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        rng = self.np_random
        self.goal, self.steps = rng.integers(self.towns), 0
        while True:
            lengths = self._lengths()
            self.distance = shortest_path(lengths, indices=self.goal)
            if np.isfinite(self.distance).all():
                break
        jammed = np.triu(rng.random(lengths.shape) < self.jams)
        self.times = lengths * np.where(jammed | jammed.T, JAM, 1)
        self.links = np.argwhere(self.times)
        self.here = int(self.distance.argmax())
        self.unavoidable = (
            shortest_path(self.times, indices=self.goal)[self.here] - self.distance[self.here]
        )
        return self._observe(), {}

    def _lengths(self) -> np.ndarray:
        """Towns lie near the points of a grid, in any order. 0 stands for no road."""
        rng, side = self.np_random, int(np.ceil(self.towns**0.5))
        points = np.column_stack(divmod(rng.permutation(self.towns), side))
        places = points + rng.uniform(-0.35, 0.35, points.shape)
        corners, linked = Delaunay(places).simplices, np.zeros((self.towns, self.towns), bool)
        linked[corners, np.roll(corners, 1, axis=1)] = True
        lengths = np.linalg.norm(places[:, None] - places, axis=-1)
        kept = np.triu(linked | linked.T) & (rng.random(linked.shape) < ROADS_KEPT)
        return lengths * (kept | kept.T) * (lengths < LONGEST_ROAD)

    def step(self, action: Any) -> tuple[dict, float, bool, bool, dict]:
        start, self.here, self.steps = self.here, int(action), self.steps + 1
        lost = self.times[start, self.here] + self.distance[self.here] - self.distance[start]
        has_arrived = self.here == self.goal
        is_late = not has_arrived and self.steps >= 10 + STEPS_PER_TOWN * self.towns
        is_over = has_arrived or is_late
        info = {"arrived": float(has_arrived), "unavoidable": self.unavoidable}
        return self._observe(), -float(lost), bool(has_arrived), is_late, info if is_over else {}

    def _observe(self) -> dict[str, Any]:
        is_here = np.arange(self.towns) == self.here
        towns = np.column_stack([is_here, self.distance - self.distance[self.here]]).astype("f")
        mask, times = np.int8(self.times[self.here] > 0), self.times.astype("f")
        if not self.pad:
            roads = GraphInstance(towns, times[times > 0][:, None], self.links)
            return {"roads": roads, "action_mask": mask}
        more = 0, self.pad - self.towns
        arrays = {"towns": np.pad(towns, (more, (0, 0))), "times": np.pad(times, more)}
        return arrays | {"action_mask": np.pad(mask, more)}


def heuristic(observation: Mapping[str, Any]) -> int:
    """Of the roads that lead nearer the goal, the quickest if all later ones are free."""
    towns, times, links = observation["roads"]
    leaving = (towns[links[:, 0], 0] == 1) & (towns[links[:, 1], 1] < 0)
    ends = links[leaving, 1]
    return int(ends[(times[leaving, 0] + towns[ends, 1]).argmin()])
