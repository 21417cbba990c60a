"""A short way for PettingZoo's parallel envs, while every agent acts on every step.

It tells such a step by comparing whole dicts, and hands any other result to the long way, which
costs several times as much as a cheap env does. Both ways give the same ticks.
"""

from __future__ import annotations

from typing import Any

from runner.adapters.dicts import DictAdapter
from runner.adapters.protocol import NOTHING, Step
from runner.process.watchdog import WATCHDOG
from runner.vector.serial import Game, Intake, PlainCopies

OVER = Step(NOTHING, NOTHING, NOTHING, NOTHING, (), NOTHING, True)
UNUSUAL = (TypeError, ValueError, RuntimeError)  # a wrong length, or an array where a flag belongs


class LockstepCopies(PlainCopies):
    """A game goes the short way while it has a `cast`. Its adapter is then not kept up to date."""

    ids: list[Any] = []  # of all agents, in their declared order

    def _enlist(self, game: Game) -> None:
        """After a reset by the long way."""
        adapter, seated = game.adapter, game.settled or not self.seats.guests[game.index]
        if not (isinstance(adapter, DictAdapter) and adapter.cast and seated):
            return
        if not self.ids:  # one set for all copies, so that it stays in the cache
            self.ids, self.silence = adapter.cast, adapter.silence
            self.nobody, self.everybody = (dict.fromkeys(self.ids, up) for up in (False, True))
            # Arrays that are let go at once come back from NumPy's own pool, which is small.
            self.waiting = Step.first(self.nobody, NOTHING, NOTHING)
            codec = self.codecs.observation[0]
            more = codec.space.nested or adapter.mask_method or self.state_codec
            self.only_codec = None if more or any(self.codecs.reader) else codec
        if list(game.last.observations) == self.ids:
            game.cast = game.due

    def _reset_all(self, games: list[Game], intake: Intake) -> None:
        for game in games:
            if not game.cast:
                self._reset(game, intake)
                self._enlist(game)
                continue
            WATCHDOG.beats += 1
            self._begin(game)
            adapter: Any = game.adapter
            result = adapter.call_reset(game.seed)
            try:
                seen, infos = result if type(result) is tuple else ()
                usual = type(seen) is dict and list(seen) == self.ids == list(adapter.env.agents)
                usual = usual and infos == self.silence
            except UNUSUAL:
                usual = False
            if usual:
                self._go_on(game, seen, intake)
            else:
                self._enter(game, adapter.after_reset(result), intake)
                self._enlist(game)

    def _play(self, game: Game, actions: dict[Any, Any], intake: Intake) -> None:
        if game.cast and game.steps == self.max_steps:
            self._part(game)
        if not game.cast:
            return super()._play(game, actions, intake)
        adapter: Any = game.adapter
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
            self._part(game)
            return self._receive(game, adapter.after_step(result, actions), intake)
        intake.paid += game.cast
        intake.rewards += rewards.values()
        if not left:
            game.last, game.due = OVER, []
            intake.terminated += game.cast
            intake.finished.append(game.index)
        elif silent:
            self._go_on(game, seen, intake)
        if not silent:
            own, shared = adapter.split_infos(infos or NOTHING, seen)
            game.last = Step(seen if left else NOTHING, own, shared, rewards, (), NOTHING, not left)
            self._show(game, intake)
        if not silent or self.metrics.attributes:
            self._measure(game, intake)

    def _go_on(self, game: Game, seen: dict[Any, Any], intake: Intake) -> None:
        """With everybody due, and no infos."""
        taken = self.only_codec and self.only_codec.take(list(seen.values()))
        game.last, game.due = self.waiting, game.cast
        if self.viewed or not taken:
            game.last = Step.first(seen, NOTHING, NOTHING)
        if taken:
            pile = intake.due[0]
            pile.takes.append(taken)
            pile.seats += game.cast
        else:
            self._show(game, intake)

    def _part(self, game: Game) -> None:
        """The rest of the episode goes the long way."""
        assert isinstance(game.adapter, DictAdapter)
        game.cast = []
        game.adapter.take_over(self.ids)
