"""What is computed along the decision table's links: advantages, and chunks of one trajectory."""

from __future__ import annotations

import numpy as np

TERMINAL, OPEN = -1, -2  # values of Batch.next


def successors(following: np.ndarray) -> np.ndarray:
    """Each row's next row that is trained on, or -1."""
    linked = (following >= 0) & (following != np.arange(len(following)))
    return np.where(linked & (following[following.clip(0)] != OPEN), following, -1)


def one_step_errors(
    reward: np.ndarray, value: np.ndarray, following: np.ndarray, gamma: float | np.ndarray
) -> np.ndarray:
    """The temporal-difference error of each row; 0 for an open one. `following` is Batch.next."""
    bootstrap = np.where(following >= 0, value[following.clip(0)], 0.0)
    return np.where(following != OPEN, reward + gamma * bootstrap - value, 0.0)


def gae(
    reward: np.ndarray,
    value: np.ndarray,
    following: np.ndarray,
    gamma: float | np.ndarray,
    lam: float | np.ndarray,
) -> np.ndarray:
    """Generalised advantage estimates (Schulman et al., 2016).

    `gamma` and `lam` may have a value for each row, which weighs all that comes after that row.
    """
    advantage = one_step_errors(reward, value, following, gamma)
    # Each pass doubles how far every row has summed, so n linked rows take log2(n) passes.
    ahead, discount = successors(following), np.full(len(following), gamma) * lam
    while len(rows := np.flatnonzero(ahead >= 0)):
        advantage[rows] += discount[rows] * advantage[ahead[rows]]
        discount[rows] *= discount[ahead[rows]]
        ahead[rows] = ahead[ahead[rows]]
    return advantage


def chunks(following: np.ndarray, length: int) -> np.ndarray:
    """[chunks, at most length]: runs of linked rows, padded with -1, with each trained row once."""
    starts = following != OPEN
    if length == 1:
        return np.flatnonzero(starts)[:, None]
    ahead = np.append(successors(following), -1)  # so that -1 leads to -1
    starts[ahead[ahead >= 0]] = False
    blocks, rows = [np.empty((0, length), int)], np.flatnonzero(starts)
    while len(rows):
        block = np.empty((len(rows), length), int)
        for column in block.T:
            column[:], rows = rows, ahead[rows]
        blocks.append(block)
        rows = rows[rows >= 0]
    table = np.concatenate(blocks)
    return table[:, : max(1, (table >= 0).any(0).sum())]
