"""What PettingZoo's AECEnv had while it kept one dict of `dones`."""

from __future__ import annotations

from typing import Any


def was_done_step(env: Any, action: Any) -> None:
    _as_today(env)._was_dead_step(action)


def dones_step_first(env: Any) -> Any:
    return _as_today(env)._deads_step_first()


def _as_today(env: Any) -> Any:
    """The env, with `dones` as its `terminations`, so that today's methods can do the work."""
    env.terminations, env.truncations = env.dones, dict.fromkeys(env.dones, False)
    return env
