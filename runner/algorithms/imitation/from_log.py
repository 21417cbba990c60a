"""Copying a file of logged decisions before play begins, and testing the copy on other rows."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from runner.algorithms.base import Tags
from runner.algorithms.imitation.logged import read_log
from runner.algorithms.imitation.phases import ACCURACY, EXPLAINED
from runner.algorithms.imitation.teacher import TAUGHT
from runner.core.batch import TERMINAL, Batch
from runner.core.findings import Finding, Report, fault
from runner.core.plan import Plan
from runner.core.progress import Progress
from runner.core.seeds import Stream, generator
from runner.environments.spaces.actions import ActionCodec
from runner.environments.spaces.codecs import Codecs
from runner.environments.spaces.layout import NO_LAYOUT
from runner.models.policy import Policy
from runner.models.stack import Tensors
from runner.rollout.row_buffer import RowBuffer

MOST_ROWS = 1024  # in one update
LEAST_UPDATES, MOST_UPDATES = 20, 200


def copy_log(stack: Policy, fit: Callable[..., Tags], plan: Plan, report: Report) -> Tags:
    """`fit` is a Copier's. Returns the tags of each member's figures on the held-out rows."""
    if stack.memory_size:  # that of a user's network shows only once it is built
        raise fault("bad-log", "a row of a log cannot hold what a memory has seen")
    codecs, tags = Codecs.of(plan.env, plan.settings.adapter.mask_key), Tags()
    logs = [read_log(policy, codecs) for policy in stack.members]
    learned, held_out = (np.flatnonzero(logs[0].is_held_out == each) for each in (False, True))
    stack.observations.add({member: log.flat[learned] for member, log in enumerate(logs)})
    rng = generator(stack.seed, Stream.IMITATION, stack.id)

    def rows_of(member: int, rows: np.ndarray) -> Batch:
        policy, log = stack.members[member], logs[member]
        buffer = RowBuffer(codecs.layouts[codecs.layout_of[policy.role]], NO_LAYOUT, 0, plan)
        columns = buffer.rows.arrays().items()
        batch = buffer.rows.with_arrays(
            {k: np.zeros((len(rows), *x.shape[1:]), x.dtype) for k, x in columns}
        )
        agents = [n for n, name in enumerate(plan.env.agents) if name in policy.agents] or [-1]
        batch.flat, batch.agent = log.flat[rows], rng.choice(agents, len(rows))
        batch.policy[:], batch.mask[:], batch.next[:] = stack.positions[member], True, TERMINAL
        batch.action = codecs.action[policy.role].unscale(log.action[rows], policy.stretches)
        batch.columns[TAUGHT.name] = batch.action
        return batch

    updates = int(np.clip(2 * len(learned) / MOST_ROWS, LEAST_UPDATES, MOST_UPDATES))
    for update in range(updates):
        rows = rng.choice(learned, min(len(learned), MOST_ROWS), replace=False)
        batch = Batch.join([rows_of(member, rows) for member in range(len(logs))])
        rate_share = float(np.interp(update / updates, (0.5, 1), (1, 0.1)))
        tags = fit(batch, Progress(iteration=update), rate_share, updates)
    for member, (policy, log) in enumerate(zip(stack.members, logs, strict=True)):
        codec, chosen = codecs.action[policy.role], _likeliest(stack, rows_of(member, held_out))
        figures, words = _agreement(
            codec.scale(chosen[member], policy.stretches), log.action[held_out], codec
        )
        name = Path(str(policy.settings.log)).name
        message = f"policy {policy.id} has copied {len(learned):,} rows of {name}"
        report(Finding("copied-log", f"{message}. On {len(held_out):,} others, {words}", "note"))
        tags |= {f"{tag}/{policy.id}": value for tag, value in figures.items()}
    return tags


@torch.no_grad()
def _likeliest(stack: Policy, rows: Batch) -> np.ndarray:
    """[members, rows, width]."""
    grid = np.tile(np.arange(len(rows)), (len(stack.members), 1))
    x = Tensors.of(
        [None if each is None else each[grid] for each in stack.columns(rows)], stack.device
    )
    with stack.blame():
        return stack.distribution(x, torch.zeros(0))[0].mode().cpu().numpy()


def _agreement(chosen: np.ndarray, logged: np.ndarray, codec: ActionCodec) -> tuple[Tags, str]:
    """The figures, and words that say what guessing would reach."""
    choices, figures, words = len(codec.layout.choices), Tags(), []
    if choices:
        figures[ACCURACY] = float((chosen == logged)[:, :choices].all(1).mean())
        commonest = np.unique(logged[:, :choices], axis=0, return_counts=True)[1].max() / len(
            logged
        )
        words.append(
            f"its accuracy is {figures[ACCURACY]:.1%} (the commonest choice: {commonest:.1%})"
        )
    if codec.layout.bounded:
        errors, variances = (
            np.square(chosen - logged)[:, choices:].mean(0),
            logged[:, choices:].var(0),
        )
        words.append(f"its root-mean-square error is {errors.mean() ** 0.5:.3g}")
        if variances.any():
            figures[EXPLAINED] = float(
                1 - (errors[variances > 0] / variances[variances > 0]).mean()
            )
            words.append(f"it explains {figures[EXPLAINED]:.1%} of the variance")
    return figures, " and ".join(words)
