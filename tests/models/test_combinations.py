"""Every pair of env API, model, critic and mapping, for two batches."""

from itertools import combinations, product

import numpy as np
import pytest
import support
import team_envs
import torch

from runner.algorithms.ppo.auto import Choice
from runner.algorithms.ppo.learner import StackLearner
from runner.algorithms.ppo.microbatches import Microbatcher
from runner.algorithms.ppo.train_batch import TrainBatch

APIS = ["MixedParallel", "MixedDicts", "MixedTurns", "MixedTuple", "MixedBatched", "MixedSingle"]
MODELS = [
    "model=mlp",
    "model=gru",
    "model=lstm",
    "model=cnn",
    "model._target_=team_envs.Remembering",
]
CRITICS = ["policy=ppo", "policy=mappo"]
MAPPINGS = [
    "mapping=independent",
    "mapping=by_prefix model.agent_id=true",
    "mapping=random mapping.pool=[a,b]",
    "mapping=custom mapping.function=team_envs.by_episode",
    "mapping=self_play mapping.every=32 mapping.versions=2",
]


def pairwise_cover():
    every = [
        c
        for c in product(APIS, MODELS, CRITICS, MAPPINGS)
        if not ("Single" in c[0] and "self_play" in c[3])
    ]
    uncovered, chosen = {pair for case in every for pair in combinations(case, 2)}, []
    while uncovered:
        chosen.append(max(every, key=lambda case: len(uncovered & set(combinations(case, 2)))))
        uncovered -= set(combinations(chosen[-1], 2))
    return chosen


@pytest.mark.parametrize(("api", "model", "critic", "mapping"), pairwise_cover())
def test_the_update_sees_the_log_probabilities_that_acting_recorded(
    monkeypatch, api, model, critic, mapping
):
    gaps, stale, update = [], set(), StackLearner.update

    def spy(ppo, rows, progress):
        # A row that was open at the last batch's end may have been drawn with older weights.
        names = [row.tobytes() for row in rows.image]
        fresh = np.array([name not in stale for name in names])
        gaps.extend(log_prob_gaps(ppo.stack, rows, fresh))
        stale.update(names)
        return update(ppo, rows, progress)

    monkeypatch.setattr(StackLearner, "update", spy)
    small = ["model.hidden=[8]", "model.memory=4", "model.channels=[2]", "model.chunk=3"]
    own = [model, critic, *mapping.split(), *small, "policy.lr=0.01"]
    trainer = support.trainer(getattr(team_envs, api), *own)
    trainer.step(), trainer.step()
    assert len(gaps) > 40
    assert np.max(gaps) < 1e-5


@torch.no_grad()
def log_prob_gaps(stack, rows, fresh):
    """Between the recorded log-probabilities and those of the update's minibatches."""
    memory_size, member = stack.network.memory_size, stack.member_of(rows.policy)
    batch = TrainBatch(rows, member, stack.members, stack.model.chunk if memory_size else 1, 0, 0)
    columns = [rows.action, rows.log_prob, fresh]
    view = Microbatcher.for_actor(stack, rows, columns)
    for minibatch in batch.minibatches([Choice(0, 0, 0, 0, 0, 0, 1, 2)] * len(stack.members))[0]:
        for microbatch in view.split(minibatch):
            action, log_prob, is_fresh = microbatch.columns
            distribution, _ = stack.distribution(microbatch.x, microbatch.memory)
            # A memory carried through a stale row is not the recorded one either.
            by_chunk = is_fresh.reshape(len(minibatch), -1, minibatch.shape[2])
            counted = torch.from_numpy(microbatch.rows >= 0) & by_chunk.cummin(2).values.flatten(1)
            yield from (distribution.log_prob(action) - log_prob).abs()[counted].tolist()
