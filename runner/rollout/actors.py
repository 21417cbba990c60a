"""Actors: the part of an algorithm that workers run, on the choices of its networks. No torch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from runner.core.batch import Batch
from runner.environments.spaces.actions import ActionLayout


class AskScript(Protocol):
    def __call__(self, decision: int, plays: bool) -> np.ndarray:
        """The action of the policy's script. If it `plays`, the env gets that one instead."""


@dataclass
class Decisions:
    """Some decisions of one step, which a network has just made. All have the same spaces."""

    batch: Batch  # the one being filled. Until it is decided, a row holds the previous action
    rows: np.ndarray  # their indices in it
    action: np.ndarray  # [rows, width], which an actor may write over
    layout: ActionLayout
    ask_script: AskScript


@dataclass(frozen=True)
class Actor(ABC):
    """Changes some policies' choices, or fills in columns. Each request brings a new one."""

    policies: tuple[int, ...]  # their positions in the plan
    agents: tuple[int, ...] = field(default=(), kw_only=True)  # if any, it acts only for these

    @property
    def assists(self) -> bool:
        """Whether a script plays for them, so that their returns say nothing about the networks."""
        return False

    @abstractmethod
    def act(self, decisions: Decisions, rng: np.random.Generator) -> None:
        """Draw only from `rng`, so that a run repeats and resumes."""


@dataclass(frozen=True)
class AtRandom(Actor):
    """Random play as a baseline, whose real actions are spread evenly over their bounds."""

    def act(self, decisions: Decisions, rng: np.random.Generator) -> None:
        decisions.action[:] = decisions.layout.random(decisions.batch.mask[decisions.rows], rng)


@dataclass(frozen=True)
class Scripted(Actor):
    """Lets each policy's script play."""

    def act(self, decisions: Decisions, rng: np.random.Generator) -> None:
        for decision in range(len(decisions.rows)):
            decisions.ask_script(decision, plays=True)


@dataclass(frozen=True)
class Baseline(Scripted):
    """Lets the script of `eval.baseline` play in those policies' place."""
