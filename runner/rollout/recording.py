"""Recorders, which keep single episodes in full: step by step, or as a GIF."""

from __future__ import annotations

import io
from typing import Any, Protocol

import numpy as np

from runner.core.facts import name_of
from runner.core.findings import Fault, Finding
from runner.environments.adapters.layers import find
from runner.environments.spaces.values import numbers
from runner.environments.vector.base import VectorEnv
from runner.environments.vector.timestep import TimeStep
from runner.rollout.decisions import DecisionTable
from runner.rollout.move_recorder import MoveRecorder
from runner.rollout.request import Episodes, Keep, PlayRequest, PlayResult
from runner.rollout.seating import Seating

MOST_FRAMES, LONGEST_SIDE = 300, 640
MOST_NUMBERS = 10_000  # of one array in a trace


class Recorder(Protocol):
    """Sees every timestep of a request's play."""

    full: bool  # whether it wants no more, which ends the play

    def observe(self, timestep: TimeStep, actions: np.ndarray | None) -> None:
        """`actions` led to the timestep; there are none before a reset."""

    def add_to(self, result: PlayResult) -> None: ...


def recorders_for(
    request: PlayRequest, seating: Seating, decisions: DecisionTable
) -> list[Recorder]:
    keep, vector = request.keep, seating.vector
    recorders: list[Recorder] = []
    if Keep.MOVES in keep and isinstance(until := request.until, Episodes):
        recorders.append(MoveRecorder(seating, decisions, until.round * until.copies + until.count))
    if Keep.TRACE in keep:
        recorders.append(TraceRecorder(vector))
    if Keep.GIF in keep:
        recorders.append(GifRecorder(vector))
    return recorders


class TraceRecorder:
    """Notes for each step what those who acted saw and did, and what anybody was paid."""

    full = False

    def __init__(self, vector: VectorEnv) -> None:
        self.vector, self.episode = vector, -1
        self.shown: dict[int, Any] = {}  # by seat, for those who are due
        self.steps: list[dict[str, Any]] = []

    def observe(self, timestep: TimeStep, actions: np.ndarray | None) -> None:
        vector = self.vector
        if actions is None:
            self.episode += 1
        else:
            taken = {
                seat: next(vector.codecs.action[vector.seats.role[seat]].unpack(row[None]))
                for seat, row in zip(self.shown, actions, strict=True)
            }
            step = {
                "episode": self.episode,
                "step": vector.env_copy(0).steps,
                "observations": self._by_agent(self.shown),
                "actions": self._by_agent(taken),
                "rewards": self._by_agent(
                    dict(zip(timestep.paid.tolist(), timestep.rewards, strict=True))
                ),
            }
            self.steps.append(step)
        due = [] if len(timestep.finished) else vector.due().tolist()
        self.shown = {seat: _as_json(vector.view(seat)[0]) for seat in due}

    def _by_agent(self, by_seat: dict[int, Any]) -> dict[str, Any]:
        return {name_of(self.vector.seats.ids[seat]): _as_json(x) for seat, x in by_seat.items()}

    def add_to(self, result: PlayResult) -> None:
        result.trace = self.steps


def _as_json(value: Any) -> Any:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, dict):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, tuple) or (array := numbers(value)) is None:
        return [_as_json(item) for item in value]
    return array.tolist() if array.size <= MOST_NUMBERS else f"an array of shape {array.shape}"


def no_gif(why: str) -> Finding:
    help = 'take `render_mode`, and for "rgb_array" return [height, width, 3] bytes'
    return Finding("no-film", f"there is no GIF: {why}", "note", help=help)


class GifRecorder:
    """Renders the first copy after every timestep, for as long as that gives an image."""

    def __init__(self, vector: VectorEnv) -> None:
        self.vector, self.env = vector, vector.env_copy(0).wrapped.env
        self.frames: list[Any] = []
        self.full, self.why = False, "render() gives no image array"

    def observe(self, timestep: TimeStep, actions: np.ndarray | None) -> None:
        from PIL import Image

        pixels = self._render()
        if pixels is not None:
            self.frames.append(Image.fromarray(pixels).convert("RGB"))
            self.frames[-1].thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        self.full = pixels is None or len(self.frames) >= MOST_FRAMES

    def _render(self) -> np.ndarray | None:
        render = getattr(self.env, "render", None)
        try:
            with self.vector.blame("render"):
                image = numbers(render()) if callable(render) else None
        except Fault as refusal:  # a picture is not worth a run
            self.why = refusal.findings[0].message
            return None
        if image is not None and image.shape[2:] == (1,):
            image = image[..., 0]
        if image is None or image.ndim < 2 or image.shape[2:] not in ((), (3,), (4,)):
            return None
        from_0_to_1 = image.dtype.kind == "f" and image.max() <= 1
        return (image * 255 if from_0_to_1 else image).astype(np.uint8)

    def add_to(self, result: PlayResult) -> None:
        if not self.frames:
            result.findings.append(no_gif(self.why))
            return
        rate = (find(self.env, "metadata") or {}).get("render_fps") or 5
        first, *others = self.frames
        options = {"append_images": others, "duration": max(20, 1000 // rate), "loop": 0}
        first.save(gif := io.BytesIO(), "GIF", save_all=True, **options)
        result.gif = gif.getvalue()
