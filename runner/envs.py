"""Makes the checkout's `envs/` importable as `runner.envs`. The wheel holds the folder itself."""

from pathlib import Path

__path__ = [str(Path(__file__).resolve().parent.parent / "envs")]
