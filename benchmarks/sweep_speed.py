"""Time one sweep of 2 settings by 3 seeds with the basic launcher and with joblib.

    python benchmarks/sweep_speed.py --steps 1000000

Jobs have no workers and one thread. It fails if the launchers' metrics differ.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import measure

SWEEP = ["env=auction", "policy.lr=0.001,0.0003", "seed=0,1,2"]
SWEEP += ["resources.workers=0", "resources.threads=1"]
JOBS = 6


def metrics(sweep: Path) -> dict[str, list[dict[str, float]]]:
    """Each job's history, without what depends on the clock."""
    return {
        file.parent.name: [
            {tag: value for tag, value in json.loads(line).items() if not tag.startswith("time/")}
            for line in file.read_text(encoding="utf-8").splitlines()
        ]
        for file in sweep.glob("*/metrics.jsonl")
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=1_000_000, help="env steps of each job")
    steps = parser.parse_args().steps
    seconds, histories = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for launcher in ("basic", "joblib"):
            own = [f"hydra/launcher={launcher}", f"hydra.sweep.dir={launcher}"]
            command = [sys.executable, "-m", "runner", "-m", *SWEEP, f"train.total_steps={steps}"]
            seconds[launcher] = measure.run(command + own, Path(folder)).seconds
            histories[launcher] = metrics(Path(folder, launcher))
    print(f"| Launcher | {JOBS} jobs of {steps:,} steps, s | Speed-up |\n| --- | ---: | ---: |")
    for launcher, spent in seconds.items():
        print(f"| {launcher} | {spent:.1f} | {seconds['basic'] / spent:.2f} |")
    if len(histories["basic"]) != JOBS or histories["basic"] != histories["joblib"]:
        sys.exit("the launchers' metrics differ")
    print("\nThe metrics are equal.")


if __name__ == "__main__":
    main()
