"""The Callback seam: code that sees a run after each episode, update and evaluation."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from runner.core.findings import brief, fault
from runner.core.progress import Progress
from runner.core.snapshots import snapshot
from runner.core.totals import EpisodeRecord


@dataclass
class RunState:
    """A run as its callbacks see it, and all that they can do to it."""

    dir: Path  # its folder
    progress: Progress
    tags: dict[str, float] = field(default_factory=dict)  # this iteration's, which will be logged
    steps_before: int = 0  # this iteration
    limit: str | None = None  # the key of what ends the run after this iteration
    will_evaluate: bool = False  # after this iteration, because of `eval.every`
    caller: str = ""  # the key of the callback that is being called

    @property
    def steps(self) -> int:
        """Env steps so far, over all copies."""
        return self.progress.steps

    @property
    def metrics(self) -> Mapping[str, float]:
        """Each tag's latest value. One of episodes is missing until the first has ended."""
        return self.progress.metrics

    def log(self, tag: str, value: Any) -> None:
        """Adds a number to this iteration's line in metrics.jsonl and in TensorBoard."""
        number = float(value.item() if hasattr(value, "item") else value)
        if tag == "steps" or not isinstance(tag, str):
            raise fault(
                "bad-callback", f"{self.caller} cannot log under the tag {brief(repr(tag))}"
            )
        if np.isfinite(number):
            self.tags[tag] = self.progress.metrics[tag] = number

    def set_env(self, attribute: str, value: Any) -> None:
        """Sets an attribute, or a dotted path, in every env copy from the next step on.

        It holds for evaluation too, unless `eval.env` names it.
        """
        try:
            plain = json.loads(json.dumps(value.item() if isinstance(value, np.generic) else value))
        except TypeError:
            message = f"{self.caller} sets {attribute} to a {type(value).__name__}"
            expected = "numbers, flags or texts, or lists of them, which a resume can set again"
            raise fault("bad-callback", message, expected=expected) from None
        entry = self.caller, snapshot(plain, self.caller)
        self.progress.attributes = self.progress.attributes | {attribute: entry}

    def stop(self) -> None:
        """Ends the run after this iteration, with its final evaluation and checkpoint."""
        self.limit = self.progress.stopped_by = self.limit or self.caller


class Callback:
    """Override any of the hooks. Its constructor gets the keys beside `callbacks.NAME._target_`.

    The attributes that change after the constructor are stored with each checkpoint, and are set
    again on a resume. To store something else, write `state` and `load_state`.
    """

    # What it logs, so that a setting such as checkpoint.best can name it.
    tags: ClassVar[tuple[str, ...]] = ()

    def before_training(self, run: RunState) -> None:
        """Before the first batch, and again after each resume."""

    def after_episode(self, run: RunState, episode: EpisodeRecord) -> None:
        """For each episode of training that has ended in the batch, before `after_update`."""

    def after_update(self, run: RunState) -> None:
        """At the end of each iteration."""

    def after_evaluation(self, run: RunState) -> None:
        """Its tags, such as eval/episode/return, are then in `run.tags`."""

    def state(self) -> dict[str, Any] | None:
        """What a checkpoint must hold for it. None stands for the attributes that have changed."""
        return None

    def load_state(self, state: dict[str, Any]) -> None:
        """The inverse of `state`."""
        for name, value in state.items():
            if isinstance(value, dict) and isinstance(present := vars(self).get(name), dict):
                present.clear()
                present.update(value)
            else:
                setattr(self, name, value)
