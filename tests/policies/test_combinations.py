"""Every pair of env API, model, critic and mapping, for two batches."""

from itertools import combinations, product

import numpy as np
import pytest
import support
import team_envs
import torch

from runner.algorithms.ppo import PPO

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
    tmp_path, monkeypatch, api, model, critic, mapping
):
    gaps, stale, assess = [], set(), PPO.assess

    def spy(learner, batch):
        rows = batch.rows
        # A row that was open at the last batch's end may have been drawn with older weights.
        names = [row.tobytes() for row in rows.image]
        fresh = torch.tensor([name not in stale for name in names])
        for index in batch.epochs[0]:
            for microbatch in batch.microbatches(index, critic=False):
                with torch.no_grad():
                    distribution, _ = learner.stack.policy(microbatch.x, microbatch.memory)
                    again = distribution.score(
                        microbatch.take(torch.from_numpy(rows.action))
                    ).log_prob
                gap = (again - microbatch.take(torch.from_numpy(rows.log_prob))).abs()
                gaps.extend(
                    gap[(microbatch.weight > 0) & whole(microbatch.take(fresh), index)].tolist()
                )
        stale.update(names)
        return assess(learner, batch)

    def whole(fresh, index):
        """A memory carried through a stale row is not the recorded one either."""
        return fresh.reshape(len(index), -1, index.shape[2]).cummin(2).values.flatten(1)

    monkeypatch.setattr(PPO, "assess", spy)
    small = ["model.hidden=[8]", "model.memory=4", "model.channels=[2]", "model.chunk=3"]
    run = support.train(
        tmp_path, getattr(team_envs, api), model, critic, *mapping.split(), *small, "policy.lr=0.01"
    )
    assert len(run.history) == 2
    assert len(gaps) > 40
    assert np.max(gaps) < 1e-5
