"""How much faster workers collect when each step of the env waits, as for a simulator.

    python benchmarks/waiting.py --workers 8 --wait 0.02

The rate is a batch's steps divided by the median time to collect one.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import measure

from runner.envs.auction import Auction

BATCH, ITERATIONS = 256, 6
COLLECTING = ("time/env", "time/acting", "time/waiting")


class Waiting(Auction):
    def __init__(self, wait: float) -> None:
        super().__init__()
        self.wait = wait

    def step(self, actions):
        time.sleep(self.wait)
        return super().step(actions)


def steps_a_second(workers: int, wait: float) -> float:
    command = [sys.executable, "-m", "runner", "env=custom", "hydra.run.dir=run", "eval.episodes=1"]
    command += [f"env._target_={Path(__file__).resolve()}:Waiting", f"+env.wait={wait}"]
    command += [f"train.batch_size={BATCH}", f"train.stop.iterations={ITERATIONS}"]
    with tempfile.TemporaryDirectory() as folder:
        measure.run([*command, f"resources.workers={workers}"], Path(folder))
        lines = Path(folder, "run", "metrics.jsonl").read_text(encoding="utf-8").splitlines()
    rows = [row for row in map(json.loads, lines) if COLLECTING[0] in row]
    return BATCH / statistics.median(sum(row[tag] for tag in COLLECTING) for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--wait", type=float, default=0.02, help="seconds in each step")
    asked = parser.parse_args()
    rates = {workers: steps_a_second(workers, asked.wait) for workers in (1, asked.workers)}
    print("| Workers | Steps a second | Speed-up |\n| ---: | ---: | ---: |")
    for workers, rate in rates.items():
        print(f"| {workers} | {rate:.0f} | {rate / rates[1]:.2f} |")


if __name__ == "__main__":
    main()
