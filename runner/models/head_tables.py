"""Which distribution each column of an action has, as tables. No torch."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from runner.core.settings import ModelSettings
from runner.environments.spaces.actions import ActionLayout
from runner.models.sizes import beta_columns


class HeadTables(NamedTuple):
    """An actor's outputs are logits, then the Betas' alphas and betas, then Gaussians' means."""

    categorical: np.ndarray  # the columns of the action that have each kind of distribution
    beta: np.ndarray
    gaussian: np.ndarray
    order: np.ndarray  # where each column lies among those three, end to end
    padded: np.ndarray  # each option's logit, with choices padded to the largest by one more logit
    centre: np.ndarray  # of each Gaussian: a bounded one starts in the middle of (0, 1)
    reach: np.ndarray  # how far an output of 1 moves its mean

    @classmethod
    def of(cls, actions: ActionLayout, model: ModelSettings) -> HeadTables:
        is_beta, first_real = np.array(beta_columns(actions, model), bool), len(actions.choices)
        categorical = np.arange(first_real)
        beta, gaussian = first_real + np.flatnonzero(is_beta), first_real + np.flatnonzero(~is_beta)
        order = np.argsort(np.concatenate([categorical, beta, gaussian]))
        options = np.arange(max(actions.choices, default=0))
        exists = options < np.array(actions.choices)[:, None]
        padded = np.where(exists, actions.offsets[:, None] + options, actions.flags)
        centre = 0.5 * np.array(actions.bounded, np.float32)[~is_beta]
        padded = padded.astype(np.int64).ravel()
        return cls(categorical, beta, gaussian, order, padded, centre, reach=1 - centre)
