"""Time a report on 20 runs and on 200, and find its peak memory.

    python benchmarks/report_size.py

The runs are copies of one short training of `plant`, with other seeds and settings.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import measure
import yaml

RUNNER = [sys.executable, "-m", "runner"]
TRAIN = ["env=plant", "train.total_steps=38400", "train.batch_size=256", "hydra.run.dir=original"]
SHAPES = [(4, 5), (4, 50), (40, 5)]  # settings, and seeds of each


def copy_runs(original: Path, folder: Path, settings: int, seeds: int) -> None:
    config = yaml.safe_load((original / "config.yaml").read_text(encoding="utf-8"))
    for setting in range(settings):
        for seed in range(seeds):
            run = folder / f"{setting}_{seed}"
            shutil.copytree(original, run, ignore=shutil.ignore_patterns("checkpoints", "events.*"))
            config["seed"], config["name"] = seed, f"method-{setting % 2}"
            config["env"]["days"] = 10 + setting // 2
            (run / "config.yaml").write_text(yaml.safe_dump(config), encoding="utf-8")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        place = Path(scratch)
        measure.run([*RUNNER, *TRAIN], place)
        for settings, seeds in SHAPES:
            name = f"{settings}x{seeds}"
            copy_runs(place / "original", place / name, settings, seeds)
            report = ["report", name, "--x", "env.days", "--baseline", "method-0"]
            usage = measure.run([*RUNNER, *report], place)
            figures = f"{usage.seconds:.1f} s, {usage.largest_bytes / 1e6:.0f} MB"
            print(f"{settings} settings of {seeds} seeds: {figures}", flush=True)


if __name__ == "__main__":
    main()
