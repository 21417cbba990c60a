"""A GRU and an LSTM through time in NumPy, forwards and backwards.

On a few rows, each of torch's operations costs several times NumPy's, and a chunk takes hundreds.
recurrent.py has the same cells in torch, for other devices and for export. Arrays here are
[steps, members, chunks, width], and `weight` is [members, gates, width].
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Unrolled(NamedTuple):
    """A cell's run through some steps."""

    states: np.ndarray  # the first is the one that it was given
    memory: np.ndarray  # after the last step
    # From the gradient by each later state, those by the input's and the state's shares.
    backward: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def gru(shares: np.ndarray, memory: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> Unrolled:
    """`shares` are the input's, in the gates of each step."""
    width, transposed = memory.shape[-1], weight.swapaxes(1, 2)
    states = np.empty((len(shares) + 1, *memory.shape), memory.dtype)
    states[0], of_state = memory, np.empty(shares.shape, memory.dtype)
    gates, new = shares[..., : 2 * width].copy(), shares[..., 2 * width :].copy()
    reset, keep, recalled = gates[..., :width], gates[..., width:], of_state[..., 2 * width :]
    for t in range(len(shares)):
        np.add(states[t] @ transposed, bias, out=of_state[t])
        gates[t] = _sigmoid(gates[t] + of_state[t, ..., : 2 * width])
        np.tanh(new[t] + reset[t] * recalled[t], out=new[t])
        np.add(new[t], keep[t] * (states[t] - new[t]), out=states[t + 1])

    def backward(by_states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        of_new = (1 - keep) * (1 - new * new)
        of_reset, of_keep = of_new * recalled * _slope(reset), (states[:-1] - new) * _slope(keep)
        by_gates, by_state = np.stack([of_reset, of_keep, of_new * reset], -2), 0
        for t in reversed(range(len(shares))):
            by_state = by_state + by_states[t]
            by_gates[t] *= by_state[..., None, :]
            of_new[t] *= by_state
            by_state = by_state * keep[t] + by_gates[t].reshape(shares.shape[1:]) @ weight
        by_gates = by_gates.reshape(shares.shape)
        return np.concatenate([by_gates[..., : 2 * width], of_new], -1), by_gates

    return Unrolled(states, states[-1], backward)


def lstm(shares: np.ndarray, memory: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> Unrolled:
    """Its memory is its state, and then its cell."""
    width, transposed = memory.shape[-1] // 2, weight.swapaxes(1, 2)
    states, cells = np.empty((2, len(shares) + 1, *memory.shape[:-1], width), memory.dtype)
    states[0], cells[0], gates = memory[..., :width], memory[..., width:], shares + bias
    write, keep, new, read = np.split(gates, 4, -1)
    for t in range(len(shares)):
        summed = gates[t] + states[t] @ transposed
        gates[t] = _sigmoid(summed)
        np.tanh(summed[..., 2 * width : 3 * width], out=new[t])
        np.add(keep[t] * cells[t], write[t] * new[t], out=cells[t + 1])
        np.multiply(read[t], np.tanh(cells[t + 1]), out=states[t + 1])

    def backward(by_states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shown = np.tanh(cells[1:])
        of_cell, by_state, by_cell = read * (1 - shown * shown), 0, 0
        of_gates = new * _slope(write), cells[:-1] * _slope(keep), write * (1 - new * new)
        by_gates = np.stack([*of_gates, shown * _slope(read)], -2)
        for t in reversed(range(len(shares))):
            by_state = by_state + by_states[t]
            by_cell = by_cell + by_state * of_cell[t]
            by_gates[t, ..., :3, :] *= by_cell[..., None, :]
            by_gates[t, ..., 3, :] *= by_state
            by_state, by_cell = by_gates[t].reshape(shares.shape[1:]) @ weight, by_cell * keep[t]
        return by_gates.reshape(shares.shape), by_gates.reshape(shares.shape)

    return Unrolled(states, np.concatenate([states[-1], cells[-1]], -1), backward)


CELLS = {"gru": gru, "lstm": lstm}


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * x))


def _slope(sigmoid: np.ndarray) -> np.ndarray:
    return np.asarray(sigmoid * (1 - sigmoid))
