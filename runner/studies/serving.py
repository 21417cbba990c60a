"""The `serve` command: a run's policies on our side of the protocol of `env=external`."""

from __future__ import annotations

import json
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, field
from typing import IO, Any

from runner.core.findings import Fault, brief
from runner.core.secrets import concealed
from runner.environments.external import ANSWER, PROTOCOL, encode, space_of
from runner.training.evaluation.loaded import LoadedPolicies

KEYS = ANSWER | {"episode", "action_spaces"}
MOST_EPISODES = 10_000  # that are open at once


@dataclass
class Episode:
    """An open one: policies with its memories, and the agents that have yet to end."""

    policies: LoadedPolicies
    playing: set[str] = field(default_factory=set)


class Server:
    """Answers the lines of a program. Those that name an `episode` may be interleaved."""

    def __init__(self, policies: LoadedPolicies, greedy: bool | None) -> None:
        self.policies, self.greedy, self.resets = policies, greedy, 0
        self.episodes: dict[str, Episode] = {}

    def answer(self, line: dict[str, Any]) -> dict[str, Any]:
        key = encode(line.get("episode"))
        if line.get("protocol", PROTOCOL) != PROTOCOL:
            raise ValueError(f"this is protocol {PROTOCOL}")
        if "protocol" in line or "reset" in line:
            return self._reset(key)
        if unknown := sorted(line.keys() - KEYS):
            raise ValueError(f"the key {unknown[0]} is none of {', '.join(sorted(KEYS))}")
        if not isinstance(observations := line.get("observations"), dict):
            raise ValueError("a line must hold observations, in an object by agent")
        episode = self.episodes.get(key) or self._begin()
        flags = [line.get(name) or {} for name in ("terminated", "truncated")]
        flags = [each if isinstance(each, dict) else {"__all__": each} for each in flags]
        if any(flag not in (True, False) for each in flags for flag in each.values()):
            raise ValueError("terminated and truncated must be true or false, or those by agent")
        ended = {agent for each in flags for agent, flag in each.items() if flag}
        playing = (episode.playing | observations.keys()) - ended
        if "__all__" in ended or (ended and not playing):
            return self._reset(key)
        due = {agent: seen for agent, seen in observations.items() if agent not in ended}
        spaces = {agent: space_of(x) for agent, x in line.get("action_spaces", {}).items()}
        actions = episode.policies.act(due, self._infos(line, due), self.greedy, spaces)
        for agent in ended:
            episode.policies.reset(agent)
        self.episodes[key] = Episode(episode.policies, playing)
        return {"step": actions}

    def _begin(self) -> Episode:
        if len(self.episodes) >= MOST_EPISODES:
            raise ValueError(f"{MOST_EPISODES:,} episodes are open; end each with `terminated`")
        self.policies.reset()  # which gives it new memories, and leaves those of earlier copies
        return Episode(copy(self.policies))

    def _reset(self, key: str) -> dict[str, Any]:
        self.episodes.pop(key, None)
        self.resets += 1
        return {"reset": {"seed": self.resets, "options": {}}}

    def _infos(self, line: dict[str, Any], agents: Iterable[str]) -> dict[str, Any]:
        info, masks = line.get("info") or {}, line.get("masks") or {}
        if not isinstance(masks, dict) or not isinstance(info, dict):
            raise ValueError("masks and info must be objects, and masks go by agent")
        infos = {agent: info | info.get(agent, {}) for agent in agents}
        for agent in infos.keys() & masks.keys():
            infos[agent][self.policies.mask_key] = masks[agent]
        return infos


def serve_lines(
    policies: LoadedPolicies, lines: Iterable[bytes], answers: IO[str], greedy: bool | None
) -> None:
    """One answer for each line, until they end or nobody listens."""
    server = Server(policies, greedy)
    for text in lines:
        named = {}
        try:
            if not isinstance(line := json.loads(text), dict):
                raise ValueError("a line must be a JSON object")
            named = {"episode": line["episode"]} if "episode" in line else {}
            answer = server.answer(line)
        except Fault as refusal:
            answer = {"error": str(refusal)}
        except Exception as error:  # whatever a line holds, the next one is served
            answer = {"error": concealed(f"{type(error).__name__}: {brief(error, 300)}")}
        try:
            print(encode(answer | named), file=answers, flush=True)
        except OSError:
            return
