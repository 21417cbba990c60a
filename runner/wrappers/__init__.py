"""The wrappers behind the presets `pad_and_mask` and `black_death`."""

from runner.wrappers.finished_agents import black_death
from runner.wrappers.padding import pad_and_mask

__all__ = ["black_death", "pad_and_mask"]
