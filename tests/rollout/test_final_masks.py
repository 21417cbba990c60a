"""The mask of the observation at a time limit, over which a Q-learner takes its maximum."""

import gymnasium
import numpy as np
import pytest
import support
from gymnasium.spaces import Box, Dict, Discrete


class Narrowing(gymnasium.Env):
    """One step, after which `last` is the mask."""

    observation_space, action_space = Discrete(2), Discrete(3)

    def __init__(self, last=None):
        self.last = last

    def reset(self, seed=None, options=None):
        self.mask = [1, 1, 0]
        return 0, {}

    def step(self, action):
        self.mask = self.last
        return 1, 0.0, False, True, {}

    def action_masks(self):
        return np.array([*self.mask])


@pytest.mark.parametrize(
    ("last", "read"),
    [("[0,1,0]", [0, 1, 0]), ("[0,0,0]", [1, 1, 1]), ("[1]", [1, 1, 1]), ("null", [1, 1, 1])],
)
def test_it_is_read_and_a_useless_one_is_no_fault(last, read):
    trainer = support.trainer(Narrowing, f"+env.last={last}", "resources.envs_per_worker=1")
    result = support.play(trainer, 1)
    (batch,) = result.batches.values()
    assert batch.mask[:2].tolist() == [[1, 1, 0], read]
    assert not [
        finding for finding in (*trainer.plan.findings, *result.findings) if "mask" in finding.code
    ]


def test_without_one_every_item_of_a_list_may_be_picked():
    class Picking(Narrowing):
        observation_space = Dict(jobs=Box(0, 1, (3, 1)))

        def reset(self, seed=None, options=None):
            super().reset()
            return {"jobs": np.ones((3, 1), np.float32)}, {}

        def step(self, action):
            return {"jobs": np.float32([[1], [1], [0]])}, *super().step(action)[1:]

    trainer = support.trainer(Picking, "adapter.pick=jobs", "resources.envs_per_worker=1")
    (batch,) = support.play(trainer, 1).batches.values()
    assert batch.mask[1].tolist() == [True, True, False]  # the last row is padding
