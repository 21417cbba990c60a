"""Train each task on default settings, and score it as docs/measurements.md does.

    python benchmarks/learning.py [TASK...] [--seeds 0 1 2] [--held-out] [--sb3] [OVERRIDE...]

Two runs go side by side, on one thread each. With --sb3, Stable-Baselines3's PPO trains instead.
"""

import argparse
import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean

import measure
from compare import install
from learning_tasks import HELD_OUT, TUNING, Task

HERE = Path(__file__).resolve().parent


def ours(task: Task, seed: int, overrides: list[str]) -> tuple[float, float]:
    """The return in the final evaluation, and the seconds of the whole command."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "runner", *task.overrides, f"hydra.run.dir={folder}/run"]
        command += [f"seed={seed}", f"train.total_steps={task.steps}"]
        command += [f"eval.episodes={task.episodes}", "resources.workers=0", "resources.threads=1"]
        usage = measure.run([*command, *overrides], HERE)
        summary = json.loads(Path(folder, "run", "summary.json").read_text(encoding="utf-8"))
    return summary["metrics"]["eval/episode/return"], usage.seconds


def theirs(task: Task, seed: int, python: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "return")
        arguments = [task.gymnasium_id, task.steps, task.episodes, seed, result]
        usage = measure.run([python, "learning_sb3.py", *map(str, arguments)], HERE)
        return float(result.read_text(encoding="utf-8")), usage.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", metavar="TASK or OVERRIDE")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--held-out", action="store_true", help="the tasks kept out of the tuning")
    parser.add_argument("--sb3", action="store_true", help="on the tasks that it can run")
    args = parser.parse_intermixed_args()
    overrides = [word for word in args.words if "=" in word]
    names = [word for word in args.words if "=" not in word]
    tasks = {name: (TUNING | HELD_OUT)[name] for name in names}
    tasks = tasks or (HELD_OUT if args.held_out else TUNING)
    train, last_argument, scores = ours, overrides, []
    if args.sb3:
        train, last_argument = theirs, install("sb3", HERE / "requirements" / "sb3.txt")
        tasks = {name: task for name, task in tasks.items() if task.gymnasium_id}

    print("| Task | Score | Returns | Seconds |")
    with ThreadPoolExecutor(2) as pool:
        runs = {
            name: [pool.submit(train, task, seed, last_argument) for seed in args.seeds]
            for name, task in tasks.items()
        }
        for name, task in tasks.items():
            returns, seconds = zip(*(run.result() for run in runs[name]), strict=True)
            shares = ((x - task.random) / (task.reference - task.random) for x in returns)
            scores.append(mean(min(max(share, 0), 1) for share in shares))
            each = ", ".join(f"{x:.4g}" for x in returns)
            print(f"| {name} | {scores[-1]:.2f} | {each} | {mean(seconds):.0f} |", flush=True)
    print(f"mean score {mean(scores):.2f}, lowest {min(scores):.2f}")


if __name__ == "__main__":
    main()
