"""Measures whether runs can be trusted: exact resume after SIGKILL, and flat memory.

    python benchmarks/trust.py [auction] [self_play] [recurrent] [memory] [--kills 20]

Exits with 1 if a figure misses its mark. docs/runs.md holds the latest results.
"""

from __future__ import annotations

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

BATCH, ITERATIONS = 128, 200
SMALL = [f"train.batch_size={BATCH}", "policy.epochs=2", "policy.minibatches=2", "eval.episodes=8"]
SMALL += ["model.hidden=[16]", "resources.threads=1", "resources.envs_per_worker=8"]
RUNS = {
    "auction": ["env=auction", "env.rounds=5", "resources.workers=0"],
    "self_play": [
        *("env=pettingzoo", "env.id=classic/tictactoe-v3", "resources.workers=0"),
        *("mapping=self_play", "mapping.versions=3", f"mapping.every={9 * BATCH}"),
    ],
    "recurrent": ["env=plant", "model=gru", "model.memory=8", "resources.workers=2"],
}
MEMORY_ITERATIONS, SETTLED, MOST_GROWTH = 2000, 100, 0.05


def start(*arguments: str) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "runner", *arguments]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


def finish(process: subprocess.Popen[bytes]) -> None:
    if status := process.wait():
        raise SystemExit(f"{process.args!r} ended with status {status}")


def logged(folder: Path) -> int:
    file = folder / "metrics.jsonl"
    return file.read_bytes().count(b"\n") if file.exists() else 0


def history(folder: Path) -> list[dict[str, float]]:
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_bytes().splitlines()]


def untimed(folder: Path) -> list[dict[str, float]]:
    return [{k: v for k, v in row.items() if not k.startswith("time/")} for row in history(folder)]


def bits(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: bits(item) for key, item in value.items()}
    return np.asarray(value).tobytes()


def weights(folder: Path) -> Any:
    """With the optimisers and statistics."""
    latest = max(folder.glob("checkpoints/step_*.pt"))
    return bits(torch.load(latest, weights_only=True)["policies"])


def killed(name: str, scratch: Path, kills: int, rng: random.Random) -> bool:
    own = [*SMALL, *RUNS[name], f"train.stop.iterations={ITERATIONS}"]
    own += [f"checkpoint.every={3 * BATCH}", f"eval.every={7 * BATCH}"]
    whole, broken = scratch / f"{name}_whole", scratch / f"{name}_killed"
    finish(start(*own, f"hydra.run.dir={whole}"))
    iteration = float(np.median([BATCH / row["time/steps_per_second"] for row in history(whole)]))
    process, landed, outlived = start(*own, f"hydra.run.dir={broken}"), 0, 0
    for moment in sorted(rng.sample(range(1, ITERATIONS - 2 * kills), kills)):
        moment = max(moment, logged(broken) + 1)  # a new line shows that this process trains
        while logged(broken) < moment and process.poll() is None:
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 2 * iteration))
        if process.poll() is not None:
            break
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        process.wait()
        landed += 1
        outlived += sum(map(running, psutil.wait_procs(children, timeout=5)[1]))
        process = start("resume", str(broken))
    finish(process)
    same = weights(whole) == weights(broken), untimed(whole) == untimed(broken)
    print(
        f"{name}: {landed} kills in {ITERATIONS} iterations; same weights: {same[0]};"
        f" same metrics: {same[1]}; processes that outlived a kill: {outlived}",
        flush=True,
    )
    return all(same) and landed == kills and not outlived


def running(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def memory(scratch: Path) -> bool:
    folder = scratch / "memory"
    process = start(
        *SMALL,
        *("env=auction", "env.rounds=5", "env.private_values=true", "resources.workers=0"),
        *("mapping=random", "mapping.pool=[a,b,c]", f"train.stop.iterations={MEMORY_ITERATIONS}"),
        *(f"eval.every={10 * BATCH}", f"checkpoint.every={50 * BATCH}", f"hydra.run.dir={folder}"),
    )
    watched, sizes = psutil.Process(process.pid), []
    while process.poll() is None:
        size = sum(p.memory_info().rss for p in (watched, *watched.children(recursive=True)))
        if SETTLED <= logged(folder) < MEMORY_ITERATIONS:
            sizes.append(size)
        time.sleep(0.25)
    finish(process)
    growth = max(sizes) / sizes[0] - 1
    print(
        f"memory: {sizes[0] / 1e6:.1f} MB after {SETTLED} iterations, at most"
        f" {max(sizes) / 1e6:.1f} MB until {MEMORY_ITERATIONS:,}: {growth:+.2%}",
        flush=True,
    )
    return growth < MOST_GROWTH


def main() -> int:
    parser = argparse.ArgumentParser(description="Exact resume after SIGKILL, and flat memory.")
    parser.add_argument("names", nargs="*", help=f"of {', '.join(RUNS)} and memory; default all")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    args = parser.parse_args()
    if unknown := set(args.names) - {*RUNS, "memory"}:
        parser.error(f"there is no measurement {unknown.pop()}")
    rng = random.Random(args.seed)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        held = [
            memory(scratch) if name == "memory" else killed(name, scratch, args.kills, rng)
            for name in args.names or [*RUNS, "memory"]
        ]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
