"""The vector env for `resources.skip_episodes`, which gives up an episode instead of the run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any

import numpy as np

from runner.core.batch import Inputs
from runner.core.findings import Fault, Finding
from runner.environments.vector.env_copy import OVER, AdaptedCopy
from runner.environments.vector.lockstep import LockstepVectorEnv
from runner.environments.vector.timestep import ObsGroup, TimeStep
from runner.environments.vector.timestep_builder import TimeStepBuilder
from runner.usercode.imports import explain_play


class SkippingVectorEnv(LockstepVectorEnv):
    """A serial vector env that ends an episode at its error, while `may_skip` lasts.

    Nothing of the failed call reaches the timestep. The episode is cut, and is in `skipped`.
    """

    def _build(self, first_copy: int) -> None:
        self.spoiled: set[int] = set()  # the copies that have had an error in this timestep
        super()._build(first_copy)

    def say(self, finding: Finding, seat: int | None = None) -> None:
        if seat is not None:
            finding = self.about_seat(finding, seat)
        if finding.level != "error" or not self._skips(finding):
            super().say(finding)

    def _reset_copy(self, env_copy: AdaptedCopy, builder: TimeStepBuilder) -> None:
        with self._skipping_at_an_exception():
            super()._reset_copy(env_copy, builder)

    def _step_copy(
        self, env_copy: AdaptedCopy, actions: dict[Any, Any], builder: TimeStepBuilder
    ) -> None:
        with self._skipping_at_an_exception():
            super()._step_copy(env_copy, actions, builder)

    @contextmanager
    def _skipping_at_an_exception(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            cause = error.findings[0] if isinstance(error, Fault) else explain_play(error)
            if not self._skips(cause):
                raise

    def _skips(self, cause: Finding) -> bool:
        """Whether the current copy's episode is given up for that error."""
        if self.current is None or self.current.index in self.spoiled:
            return self.current is not None
        if self.may_skip < 1:
            return False
        self.may_skip -= 1
        self.spoiled.add(self.current.index)
        super().say(
            replace(
                cause,
                code="skipped-episode",
                level="warning",
                message=f"an episode is skipped, for error[{cause.code}]",
                got=cause.message,
                note="the tags episode/skipped and eval/episode/skipped count them. Means leave"
                " them out, and so are biased if the error goes with good or bad play",
                help="",
            )
        )
        return True

    def _finish_timestep(
        self, builder: TimeStepBuilder, copies: np.ndarray, after_reset: bool
    ) -> TimeStep:
        timestep = super()._finish_timestep(builder, copies, after_reset)
        if not self.spoiled:
            return timestep
        skipped, self.spoiled = np.array(sorted(self.spoiled)), set()
        for env_copy in map(self.env_copy, skipped.tolist()):
            env_copy.last, env_copy.due, env_copy.lockstep_seats = OVER, [], []
            # The error may have broken it for good. A peeled copy is only part of an env.
            if not self.factory.peeled:
                self._rebuild(env_copy)

        def sound(seats: np.ndarray) -> np.ndarray:
            return ~np.isin(self.seats.copy[seats], skipped)

        def sound_groups(groups: list[ObsGroup]) -> list[ObsGroup]:
            return [
                _select(group, sound(group.seats)) for group in groups if sound(group.seats).any()
            ]

        return replace(
            timestep,
            due=sound_groups(timestep.due),
            final=sound_groups(timestep.final),
            unobserved=np.union1d(timestep.unobserved, self.seats.of(skipped)),
            terminated=timestep.terminated[sound(timestep.terminated)],
            paid=timestep.paid[sound(timestep.paid)],
            rewards=timestep.rewards[sound(timestep.paid)],
            finished=np.union1d(timestep.finished, skipped),
            cut=np.union1d(timestep.cut, skipped),
            skipped=skipped,
        )


def _select(group: ObsGroup, kept: np.ndarray) -> ObsGroup:
    columns = (getattr(group.inputs, column.name) for column in fields(Inputs))
    # Without a central critic, the column of states has no rows.
    inputs = Inputs(*(column[kept] if len(column) else column for column in columns))
    return replace(
        group, seats=group.seats[kept], inputs=inputs, state_lists=group.state_lists[kept]
    )
