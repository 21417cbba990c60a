"""Random stacks of built-in MLPs, and random rows for them."""

import functools
from dataclasses import replace

import numpy as np
import support
import team_envs
import torch
from hypothesis import assume
from hypothesis import strategies as st
from run_envs import Cue

from runner.core.batch import OPEN, TERMINAL, Batch, rows_by_member
from runner.core.moments import Moments
from runner.environments.spaces.actions import ActionLayout
from runner.models.stack import Tensors


@functools.cache
def example(env):
    return support.trainer(env, "mapping=shared").policy_set.stacks[0]


@st.composite
def problems(draw):
    """Sizes, a model, settings, and how many rows each member has."""
    choices = draw(st.lists(st.integers(1, 5), max_size=3))
    bounded = draw(st.lists(st.booleans(), max_size=4))
    assume(choices or bounded)
    stack = example(draw(st.sampled_from([Cue, team_envs.Echo, team_envs.MixedParallel])))
    agent_ids, critic_ids = draw(st.sampled_from([(0, 0), (3, 0), (0, 3)]))
    sizes = replace(
        stack.sizes,
        actions=ActionLayout((), tuple(choices), tuple(bounded)),
        agent_ids=agent_ids,
        critic_ids=critic_ids,
        state=draw(st.sampled_from([0, 5])),
    )
    model = replace(
        stack.model,
        distribution=draw(st.sampled_from(["beta", "gaussian"])),
        activation=draw(st.sampled_from(["tanh", "relu", "elu"])),
        hidden=tuple(draw(st.lists(st.sampled_from([1, 7, 40, 64]), max_size=3))),
    )
    counts = draw(st.lists(st.sampled_from([0, 1, 2, 19, 301]), min_size=1, max_size=3))
    assume(any(counts))
    return sizes, replace(stack.members[0], model=model), counts


def disturb(weights, normaliser, rng):
    """So that actions are not all as likely, and some features get clipped."""
    weights.flat += torch.from_numpy(rng.normal(0, 0.15, weights.flat.shape)).float()
    samples = rng.normal(1, 0.3, (len(weights.flat), 9, normaliser.width))
    normaliser.replace(dict(enumerate(map(Moments.of, samples))))


@torch.no_grad()
def random_rows(stack, counts, rng):
    """With one open row at the end. The old log-probabilities are off, so that some are clipped."""
    sizes, layout = stack.sizes, stack.sizes.observations
    policy = np.append(rng.permutation(np.repeat(np.arange(len(counts)), counts)), 0)
    count = len(policy)
    categories = rng.integers(
        np.array(layout.categories, int), size=(count, len(layout.categories))
    )
    rows = Batch(
        flat=np.hstack([rng.normal(size=(count, layout.reals)), categories]).astype(np.float32),
        image=rng.integers(256, size=(count, layout.bytes), dtype=np.uint8),
        lists=np.empty((count, 0), object),
        mask=rng.random((count, sizes.actions.flags)) < 0.7,
        state=rng.normal(size=(count, sizes.state)).astype(np.float32),
        agent=rng.integers(3, size=count),
        policy=policy,
        memory=np.empty((count, 0), np.float32),
        action=np.empty((count, sizes.actions.width), np.float32),
        log_prob=rng.normal(0, 0.2, count).astype(np.float32),
        when=np.zeros((count, 3), int),
        reward=np.zeros(count),
        duration=np.ones(count),
        metrics=np.empty((count, 0)),
        next=np.append(np.full(count - 1, TERMINAL), OPEN),
        age=np.zeros(count, np.int32),
        columns={"repeated": rng.random(count) < 0.1},
    )
    rows.mask[:, sizes.actions.offsets] = True
    # At the edge of the clip, rounding would decide a row's gradient.
    rows.log_prob[abs(abs(np.expm1(-rows.log_prob)) - 0.2) < 1e-3] = 0
    grid = rows_by_member(policy, len(counts))
    x = Tensors(*(None if c is None else torch.tensor(c[grid]) for c in stack.columns(rows)))
    distribution, _ = stack.distribution(x, torch.empty(0))
    action = distribution.sample(rng)
    rows.action[grid[grid >= 0]] = action.numpy()[grid >= 0]
    rows.log_prob[grid[grid >= 0]] += distribution.log_prob(action).numpy()[grid >= 0]
    return rows
