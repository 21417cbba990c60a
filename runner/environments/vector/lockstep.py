"""The fast path for PettingZoo's parallel envs, while every agent acts on every step.

It recognises such a step by comparing whole dicts, and hands any other result to the general path
of serial.py, which costs several times as much as a cheap env does. Both give the same timesteps.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from runner.environments.adapters.dicts import DictAdapter
from runner.environments.adapters.protocol import NOTHING, Step
from runner.environments.spaces.observations import ObservationCodec
from runner.environments.vector.env_copy import OVER, AdaptedCopy
from runner.environments.vector.serial import SerialVectorEnv
from runner.environments.vector.timestep_builder import TimeStepBuilder

UNUSUAL = (TypeError, ValueError, RuntimeError)  # a wrong length, or an array where a flag belongs


@dataclass(frozen=True, slots=True)
class UsualResult:
    """The parts of a result in which all agents are in lockstep, to compare real results with."""

    ids: list[Any]  # of all agents, in their declared order
    empty_infos: dict[Any, Any]
    all_false: dict[Any, bool]
    all_true: dict[Any, bool]
    # A step that names the due agents but holds no observations. Arrays that are let go at once
    # come back from NumPy's small pool, which is faster than allocating new ones.
    all_due: Step
    codec: ObservationCodec | None  # if one reads every agent, and there are no masks or states


class LockstepVectorEnv(SerialVectorEnv):
    """A serial vector env with a fast path for the steps on which every agent acts.

    A copy is on the fast path while it has `lockstep_seats`. Its adapter is then bypassed, and is
    brought up to date when the copy leaves the path.
    """

    usual: UsualResult | None = None  # one for all copies, so that it stays in the CPU's cache

    def _try_fast_path(self, env_copy: AdaptedCopy) -> None:
        """After a reset on the general path, move the copy to the fast one if it qualifies."""
        adapter = env_copy.adapter
        seats_last = env_copy.keeps_seats or not self.seats.dynamic_seats[env_copy.index]
        if not (isinstance(adapter, DictAdapter) and adapter.fixed_agents and seats_last):
            return
        if self.usual is None:
            self.usual = self._usual_result(adapter)
        if list(env_copy.last.observations) == self.usual.ids:
            env_copy.lockstep_seats = env_copy.due

    def _leave_fast_path(self, env_copy: AdaptedCopy) -> None:
        """Hand the rest of the copy's episode to the general path."""
        assert self.usual and isinstance(env_copy.adapter, DictAdapter)
        env_copy.lockstep_seats = []
        env_copy.adapter.take_over(self.usual.ids)

    def _usual_result(self, adapter: DictAdapter) -> UsualResult:
        ids, codec = adapter.fixed_agents, self.codecs.observation[0]
        may_have_masks = codec.space.nested or adapter.mask_method
        needs_more = may_have_masks or self.central_state.codec or any(self.codecs.reader)
        return UsualResult(
            ids=ids,
            empty_infos=adapter.empty_infos,
            all_false=dict.fromkeys(ids, False),
            all_true=dict.fromkeys(ids, True),
            all_due=Step.first(dict.fromkeys(ids), NOTHING, NOTHING),
            codec=None if needs_more else codec,
        )

    def _reset_copy(self, env_copy: AdaptedCopy, builder: TimeStepBuilder) -> None:
        usual = self.usual
        if usual is None or not env_copy.lockstep_seats:
            super()._reset_copy(env_copy, builder)
            return self._try_fast_path(env_copy)

        adapter: Any = env_copy.adapter  # a DictAdapter; checking that would take time
        result = adapter.call_reset(env_copy.seed, env_copy.reset_options)
        try:
            observations, infos = result if type(result) is tuple else ()
            is_usual = (
                type(observations) is dict
                and list(observations) == usual.ids == list(adapter.env.agents)
                and infos == usual.empty_infos
            )
        except UNUSUAL:
            is_usual = False
        if is_usual:
            return self._buffer_all_due(env_copy, observations, usual, builder)
        self._after_reset(env_copy, adapter.after_reset(result), builder)
        self._try_fast_path(env_copy)

    def _step_copy(
        self, env_copy: AdaptedCopy, actions: dict[Any, Any], builder: TimeStepBuilder
    ) -> None:
        if env_copy.lockstep_seats and env_copy.steps == self.max_steps:
            self._leave_fast_path(env_copy)
        usual = self.usual
        if usual is None or not env_copy.lockstep_seats:
            return super()._step_copy(env_copy, actions, builder)

        adapter: Any = env_copy.adapter
        result = adapter.env.step(actions)
        try:
            observations, rewards, terminated, truncated, infos = (
                result if type(result) is tuple else ()
            )
            is_usual = (
                type(observations) is type(terminated) is type(truncated) is dict
                and isinstance(rewards, dict)
                and truncated == usual.all_false
                and list(rewards) == usual.ids
            )
            # Either all agents go on, or all terminate.
            if remaining := list(adapter.env.agents):
                is_usual = (
                    is_usual
                    and terminated == usual.all_false
                    and list(observations) == usual.ids == remaining
                )
            else:
                is_usual = is_usual and terminated == usual.all_true
            no_infos = infos == usual.empty_infos
        except UNUSUAL:
            is_usual = False
        if not is_usual:
            self._leave_fast_path(env_copy)
            return self._after_step(env_copy, adapter.after_step(result, actions), builder)

        builder.paid += env_copy.lockstep_seats
        builder.rewards += rewards.values()
        if not remaining:
            env_copy.last, env_copy.due = OVER, []
            builder.terminated += env_copy.lockstep_seats
            builder.finished.append(env_copy.index)
        elif no_infos:
            self._buffer_all_due(env_copy, observations, usual, builder)
        if not no_infos:
            by_agent, shared = adapter.split_infos(infos or NOTHING, observations)
            due = observations if remaining else NOTHING
            env_copy.last = Step(due, by_agent, shared, rewards, (), NOTHING, not remaining)
            self._buffer_due(env_copy, builder)
        if not no_infos or self.metrics.attributes:
            self._buffer_metrics(env_copy, builder)

    def _buffer_all_due(
        self,
        env_copy: AdaptedCopy,
        observations: dict[Any, Any],
        usual: UsualResult,
        builder: TimeStepBuilder,
    ) -> None:
        """Buffer a result in which every agent is due, and none has an info."""
        block = usual.codec and usual.codec.take(list(observations.values()))
        env_copy.last, env_copy.due = usual.all_due, env_copy.lockstep_seats
        if self.options.keep_views or not block:
            env_copy.last = Step.first(observations, NOTHING, NOTHING)
        if block:
            buffer = builder.due[0]
            buffer.blocks.append(block)
            buffer.seats += env_copy.lockstep_seats
        else:
            self._buffer_due(env_copy, builder)
