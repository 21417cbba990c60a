"""Single episodes in full: as a film, or step by step."""

from __future__ import annotations

import io
from typing import Any

import numpy as np

from runner.adapters.layers import find
from runner.collection.collector import Collector
from runner.data.findings import Fault, Finding, Report
from runner.data.plan import Plan, name_of
from runner.data.progress import Progress
from runner.evaluation.result import arena
from runner.policies.policy_set import PolicySet
from runner.spaces.values import numbers
from runner.vector.base import Tick

MOST_FRAMES, LONGEST_SIDE = 300, 640
ONE = np.arange(1)


def film(plan: Plan, team: PolicySet, progress: Progress, report: Report) -> bytes | None:
    """A GIF of one episode, or None if the env does not draw."""
    from PIL import Image

    frames: list[Image.Image] = []

    def shoot(collector: Collector) -> bool:
        env = collector.vector.env_copy(0).wrapped.env
        with collector.vector.blame("render"):
            picture = numbers(env.render()) if callable(getattr(env, "render", None)) else None
        if picture is not None and picture.shape[2:] == (1,):
            picture = picture[..., 0]
        if picture is None or picture.ndim < 2 or picture.shape[2:] not in ((), (3,), (4,)):
            return False
        unit = picture.dtype.kind == "f" and picture.max() <= 1
        frames.append(
            Image.fromarray((picture * (255 if unit else 1)).astype(np.uint8)).convert("RGB")
        )
        frames[-1].thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        return True

    why = "render() gives no image array"
    try:
        with arena(plan, team, progress, 1, render=True) as collector:
            rate = (find(collector.vector.env_copy(0).wrapped.env, "metadata") or {}).get(
                "render_fps"
            ) or 5
            collector.begin(ONE)
            over = False
            while shoot(collector) and not over and len(frames) < MOST_FRAMES:
                over = bool(len(collector.advance()))
    except Fault as refusal:  # a picture is not worth a run
        why = refusal.findings[0].message
    if not frames:
        help = 'take `render_mode`, and for "rgb_array" return [height, width, 3] bytes'
        report(Finding("no-film", f"there is no GIF: {why}", "note", help=help))
        return None
    gif = io.BytesIO()
    frames[0].save(
        gif, "GIF", save_all=True, append_images=frames[1:], duration=max(20, 1000 // rate), loop=0
    )
    return gif.getvalue()


def trace(plan: Plan, team: PolicySet, progress: Progress, episodes: int) -> list[dict[str, Any]]:
    """For each step: what those who acted saw and did, and what anybody was paid."""
    steps: list[dict[str, Any]] = []
    with arena(plan, team, progress, 1) as collector:
        vector, seats = collector.vector, collector.vector.seats
        shown: dict[int, Any] = {}

        def watch(tick: Tick, actions: np.ndarray | None) -> None:
            if actions is not None:
                rows = zip(shown, actions[:, None], strict=True)
                done = {s: next(vector.codecs.action[seats.role[s]].unpack(r)) for s, r in rows}
                paid = dict(zip(tick.paid.tolist(), tick.rewards, strict=True))
                parts = {"observations": shown, "actions": done, "rewards": paid}
                named = {
                    k: {name_of(seats.ids[s]): _plain(v) for s, v in part.items()}
                    for k, part in parts.items()
                }
                steps.append(
                    {"episode": collector.begun - 1, "step": vector.env_copy(0).steps, **named}
                )
            shown.clear()
            if not len(tick.finished):
                shown.update({seat: _plain(vector.view(seat)[0]) for seat in vector.due().tolist()})

        collector.watch = watch
        for _ in range(episodes):
            collector.begin(ONE)
            while not len(collector.advance()):
                pass
    return steps


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, tuple) or (array := numbers(value)) is None:
        return [_plain(item) for item in value]
    return array.tolist() if array.size <= 10_000 else f"an array of shape {array.shape}"
