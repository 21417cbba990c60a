"""The check of scenarios: that the env can begin each, and reads what they say."""

from __future__ import annotations

import re
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from itertools import islice
from typing import Any

from runner.core.findings import Fault, Finding, brief, nearest, some
from runner.environments.adapters.layers import layers
from runner.environments.vector.base import VectorEnv
from runner.environments.vector.random_play import play
from runner.process.events import Activity, tell
from runner.resolver.probe.unread_keys import QUOTED, WORD, env_source, intended
from runner.usercode.config_dict import EVERY_KEY, WatchedContext

KEYS_FOR_PEOPLE = ("name", "id", "label", "description", "comment", "note", "notes")


class _WatchedOptions(WatchedContext):
    """Options that note which keys are asked for, in their deep copies too."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self.holding(deepcopy(dict(dict.items(self)), memo))


def check_scenarios(vector: VectorEnv) -> Iterator[Finding]:
    """Resets the env with each scenario, and plays on in those that bring a new key."""
    settings, watched = vector.factory.settings, _WatchedOptions()
    scenarios, keys = settings.train.scenarios, dict[str, None]()
    for number, scenario in enumerate(scenarios):
        tell(Activity("playing", f"scenario {number + 1:,} of {len(scenarios):,}"))
        timesteps = 1 if keys.keys() >= scenario.keys() else settings.check.steps
        keys |= dict.fromkeys(scenario)
        try:
            for timestep in islice(play(vector, 0, options=[watched.holding(scenario)]), timesteps):
                if len(timestep.finished):
                    break
            vector.check_spaces(0)
        except Fault as failure:
            where = f"in the scenario {brief(scenario, 200)}"
            failure.amend(failure.findings[0].with_context(where))
            if failure.episode:  # which is stored, and so must be plain
                log = replace(failure.episode.log, reset_options=scenario)
                failure.episode = replace(failure.episode, log=log)
            raise
    yield from _unread(vector, list(keys), watched.asked)


def _unread(vector: VectorEnv, keys: list[str], asked: set[Any]) -> Iterator[Finding]:
    wrapped = vector.env_copy(0).wrapped
    where = wrapped.where("reset")
    source = env_source(vector.factory.call.target, wrapped.env)
    keys = [key for key in keys if key not in KEYS_FOR_PEOPLE]
    held = (
        value for layer in layers(wrapped.env) for value in getattr(layer, "__dict__", {}).values()
    )
    may_read_later = any(isinstance(value, _WatchedOptions) for value in held)
    if keys and not asked and not may_read_later:
        message = "the env ignores reset's options, so all scenarios are the same"
        help = f'in reset, read options["{keys[0]}"]; a wrapper must pass `options` on'
        yield Finding("ignored-options", message, where=where, got=some(keys), help=help)
        return
    # Of options that were copied or walked through, only the source tells what is read.
    is_watched, quoted = EVERY_KEY not in asked, set(re.findall(QUOTED, source))
    named = quoted if is_watched else set(re.findall(WORD, source))
    known = sorted(key for key in asked if isinstance(key, str)) if is_watched else sorted(quoted)
    for key in (key for key in keys if key not in asked and key not in named):
        similar = intended(key, known)
        if similar and is_watched:
            message = f"a scenario has the key {key}, which the env never reads"
            yield Finding("unknown-key", message, where=where, help=nearest(key, known))
        elif similar or is_watched:
            message = f"the env never reads the scenarios' key {key}, so it has no effect"
            help = nearest(key, similar or known)
            yield Finding("ignored-options", message, where=where, help=help)
