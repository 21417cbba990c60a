"""The user's callbacks, as one: built from the config, blamed for their errors, and stored."""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import cloudpickle

from runner.core.callback import Callback, RunState
from runner.core.seeds import Stream, derive
from runner.core.settings import Settings
from runner.core.snapshots import restored, snapshot
from runner.core.totals import EpisodeRecord
from runner.process.generators import PrivateGenerators
from runner.usercode.calls import invoke
from runner.usercode.extensions import blaming


class UsersCallbacks(Callback):
    """Calls each in the order of the config. They may draw from the global generators."""

    def __init__(self, settings: Settings) -> None:
        self.seed = settings.seed
        with PrivateGenerators(derive(self.seed, Stream.CALLBACKS)).in_use():
            self.each = {call.key: invoke(call) for call in settings.callbacks.values()}
        self.at_first = {key: _fingerprints(callback) for key, callback in self.each.items()}
        hooks = (type(callback).after_episode for callback in self.each.values())
        self.read_episodes = any(hook is not Callback.after_episode for hook in hooks)

    def _call(self, hook: str, run: RunState, calls: list[tuple[Any, ...]]) -> None:
        for key, callback in self.each.items():
            run.caller, seed = key, derive(self.seed, Stream.CALLBACKS, key, hook, run.steps)
            with PrivateGenerators(seed).in_use(), blaming(key):
                for arguments in calls:
                    getattr(callback, hook)(run, *arguments)

    def before_training(self, run: RunState) -> None:
        # There is no iteration yet, in whose line a number could be logged.
        self._call("before_training", aside := replace(run, tags={}), [()])
        run.limit = aside.limit

    def after_episodes(self, run: RunState, episodes: list[EpisodeRecord]) -> None:
        self._call("after_episode", run, [(episode,) for episode in episodes])

    def after_update(self, run: RunState) -> None:
        self._call("after_update", run, [()])

    def after_evaluation(self, run: RunState) -> None:
        self._call("after_evaluation", run, [()])

    def state(self) -> dict[str, Any]:
        states = {}
        for key, callback in self.each.items():
            with blaming(key):
                state = callback.state()
            if state is None:  # what has not changed follows the config, which a resume may edit
                now, at_first = _fingerprints(callback), self.at_first[key]
                state = {n: x for n, x in vars(callback).items() if now[n] != at_first.get(n)}
                # `load_state` fills these again, so a Counter or a defaultdict keeps its kind.
                state |= {
                    n: dict(x) for n, x in state.items() if isinstance(x, dict) and n in at_first
                }
            states[key] = snapshot(state, key)
        return states

    def load_state(self, state: Mapping[str, Any]) -> None:
        for key, callback in self.each.items():
            if key in state:
                with blaming(key):
                    callback.load_state(restored(state[key]))


def _fingerprints(callback: Callback) -> dict[str, object]:
    """For each attribute, something that changes with it. An open file counts as constant."""
    found: dict[str, object] = {}
    for name, value in vars(callback).items():
        try:
            found[name] = cloudpickle.dumps(value)
        except (TypeError, AttributeError, pickle.PicklingError):
            found[name] = type(value)
    return found
