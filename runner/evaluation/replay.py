"""The `replay` command: the episode that failed, in this process, with no deadline."""

from __future__ import annotations

from typing import Any

import numpy as np

from runner.data.findings import Fault, Finding
from runner.data.settings import Settings
from runner.process.console import Console
from runner.spaces.codecs import Codecs
from runner.vector.create import vector_class
from runner.vector.factory import EnvFactory
from runner.vector.seats import AgentSpaces


def replay(settings: Settings, episode: dict[str, Any], console: Console) -> None:
    """Raises the fault again, if it comes again."""

    def report(finding: Finding) -> None:
        if finding.level == "error":
            raise Fault(finding)

    factory = EnvFactory(settings)
    agent_spaces = AgentSpaces(episode["api"], Codecs([], False, settings.adapter.mask_key))
    count, stream = episode["count"] if factory.batched else 1, tuple(episode["stream"])
    console.say(f"replaying {episode['steps']:,} steps from reset(seed={episode['seed']})")
    vector = vector_class(factory)(
        factory, agent_spaces, count, stream, report, first=episode["index"]
    )
    actions = np.array(episode["actions"], float, ndmin=2)
    try:
        for _ in vector.replay([{**episode, "actions": actions}]):
            vector.check_spaces(0)
    finally:
        vector.close()
    console.say(
        "no fault this time: either it is fixed, or it depends on more than this episode's seed and"
        " actions,\nsuch as earlier episodes or a global random generator. To meet it again in one"
        " process, train with resources=debug"
    )
