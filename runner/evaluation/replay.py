"""The `replay` command: the episode that failed, in this process, with no deadline."""

from __future__ import annotations

from typing import Any

import numpy as np

from runner.data.findings import Fault, Finding
from runner.data.settings import Settings
from runner.process.console import Screen
from runner.spaces.codecs import Codecs
from runner.vector.create import copies_for
from runner.vector.factory import Factory
from runner.vector.seats import Roster


def replay(settings: Settings, episode: dict[str, Any], screen: Screen) -> None:
    """Raises the fault again, if it comes again."""

    def report(finding: Finding) -> None:
        if finding.level == "error":
            raise Fault(finding)

    factory = Factory(settings)
    roster = Roster(episode["api"], Codecs([], False, settings.adapter.mask_key))
    count, stream = episode["count"] if factory.batched else 1, tuple(episode["stream"])
    screen.say(f"replaying {episode['steps']:,} steps from reset(seed={episode['seed']})")
    copies = copies_for(factory)(factory, roster, count, stream, report, first=episode["index"])
    actions = np.array(episode["actions"], float, ndmin=2)
    try:
        for _ in copies.replay([{**episode, "actions": actions}]):
            copies.check_spaces(0)
    finally:
        copies.close()
    screen.say(
        "no fault this time: either it is fixed, or it depends on more than this episode's seed and"
        " actions,\nsuch as earlier episodes or a global random generator. To meet it again in one"
        " process, train with resources=debug"
    )
