"""A short way for PettingZoo's parallel envs, while every agent acts on every step.

It tells such a step by comparing whole dicts, and hands any other result to the long way, which
costs several times as much as a cheap env does. Both ways give the same ticks.
"""

from __future__ import annotations

from typing import Any

from runner.adapters.dicts import DictAdapter
from runner.adapters.protocol import NOTHING, Step
from runner.process.watchdog import WATCHDOG
from runner.vector.serial import AdaptedCopy, SerialVectorEnv
from runner.vector.tick_builder import TickBuilder

OVER = Step(NOTHING, NOTHING, NOTHING, NOTHING, (), NOTHING, True)
UNUSUAL = (TypeError, ValueError, RuntimeError)  # a wrong length, or an array where a flag belongs


class LockstepVectorEnv(SerialVectorEnv):
    """A copy goes the short way while it has `lockstep_seats`. Its adapter then lags behind."""

    ids: list[Any] = []  # of all agents, in their declared order

    def _enlist(self, env_copy: AdaptedCopy) -> None:
        """After a reset by the long way."""
        adapter, seated = (
            env_copy.adapter,
            env_copy.settled or not self.seats.dynamic_seats[env_copy.index],
        )
        if not (isinstance(adapter, DictAdapter) and adapter.fixed_agents and seated):
            return
        if not self.ids:  # one set for all copies, so that it stays in the cache
            self.ids, self.silence = adapter.fixed_agents, adapter.silence
            self.nobody, self.everybody = (dict.fromkeys(self.ids, up) for up in (False, True))
            # Arrays that are let go at once come back from NumPy's own pool, which is small.
            self.waiting = Step.first(self.nobody, NOTHING, NOTHING)
            codec = self.codecs.observation[0]
            more = codec.space.nested or adapter.mask_method or self.central_state.codec
            self.only_codec = None if more or any(self.codecs.reader) else codec
        if list(env_copy.last.observations) == self.ids:
            env_copy.lockstep_seats = env_copy.due

    def _reset_all(self, env_copies: list[AdaptedCopy], builder: TickBuilder) -> None:
        for env_copy in env_copies:
            if not env_copy.lockstep_seats:
                self._reset(env_copy, builder)
                self._enlist(env_copy)
                continue
            WATCHDOG.beats += 1
            self._begin(env_copy)
            adapter: Any = env_copy.adapter
            result = adapter.call_reset(env_copy.seed, env_copy.reset_options)
            try:
                seen, infos = result if type(result) is tuple else ()
                usual = type(seen) is dict and list(seen) == self.ids == list(adapter.env.agents)
                usual = usual and infos == self.silence
            except UNUSUAL:
                usual = False
            if usual:
                self._go_on(env_copy, seen, builder)
            else:
                self._enter(env_copy, adapter.after_reset(result), builder)
                self._enlist(env_copy)

    def _play(self, env_copy: AdaptedCopy, actions: dict[Any, Any], builder: TickBuilder) -> None:
        if env_copy.lockstep_seats and env_copy.steps == self.max_steps:
            self._part(env_copy)
        if not env_copy.lockstep_seats:
            return super()._play(env_copy, actions, builder)
        adapter: Any = env_copy.adapter
        result = adapter.env.step(actions)
        try:
            seen, rewards, ends, cuts, infos = result if type(result) is tuple else ()
            usual = type(seen) is type(ends) is type(cuts) is dict and isinstance(rewards, dict)
            usual = usual and cuts == self.nobody and list(rewards) == self.ids
            if left := list(adapter.env.agents):
                usual = usual and ends == self.nobody and list(seen) == self.ids == left
            else:
                usual = usual and ends == self.everybody
            silent = infos == self.silence
        except UNUSUAL:
            usual = False
        if not usual:
            self._part(env_copy)
            return self._receive(env_copy, adapter.after_step(result, actions), builder)
        builder.paid += env_copy.lockstep_seats
        builder.rewards += rewards.values()
        if not left:
            env_copy.last, env_copy.due = OVER, []
            builder.terminated += env_copy.lockstep_seats
            builder.finished.append(env_copy.index)
        elif silent:
            self._go_on(env_copy, seen, builder)
        if not silent:
            own, shared = adapter.split_infos(infos or NOTHING, seen)
            env_copy.last = Step(
                seen if left else NOTHING, own, shared, rewards, (), NOTHING, not left
            )
            self._show(env_copy, builder)
        if not silent or self.metrics.attributes:
            self._measure(env_copy, builder)

    def _go_on(self, env_copy: AdaptedCopy, seen: dict[Any, Any], builder: TickBuilder) -> None:
        """With everybody due, and no infos."""
        taken = self.only_codec and self.only_codec.take(list(seen.values()))
        env_copy.last, env_copy.due = self.waiting, env_copy.lockstep_seats
        if self.options.keep_views or not taken:
            env_copy.last = Step.first(seen, NOTHING, NOTHING)
        if taken:
            buffer = builder.due[0]
            buffer.takes.append(taken)
            buffer.seats += env_copy.lockstep_seats
        else:
            self._show(env_copy, builder)

    def _part(self, env_copy: AdaptedCopy) -> None:
        """The rest of the episode goes the long way."""
        assert isinstance(env_copy.adapter, DictAdapter)
        env_copy.lockstep_seats = []
        env_copy.adapter.take_over(self.ids)
