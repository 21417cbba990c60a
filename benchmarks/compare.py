"""Give marl-runner and other trainers the same work, and print their speed and memory.

    python benchmarks/compare.py
    python benchmarks/compare.py runner sb3 --only auction-shared spread
    python benchmarks/compare.py --goal

README.md, beside this file, gives the method.
"""

import argparse
import compileall
import functools
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import measure
from peers import REACHED
from workloads import (
    BATCH,
    COPIES,
    EPOCHS,
    HIDDEN,
    JAX_SPREAD,
    MINIBATCHES,
    NAVIGATION,
    NAVIGATION_STEPS,
)

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
TORCH = "torch==2.13.0"
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Trainer:
    title: str
    imports: str  # loaded once before any timing, so that nobody is timed on a cold disk
    workers: tuple[int | None, ...]  # the counts to try; None is the trainer's own choice


@dataclass(frozen=True)
class Job:
    workload: str
    mapping: str
    peers: tuple[str, ...] = ()
    batch: int = BATCH
    workers: int | None = None  # the runner's
    copies: int | None = None  # everybody's, of a batched env
    goal: float | None = None  # an agent's mean return, about half way to the best known
    most_batches: int = 100  # in which to reach that


TRAINERS = {
    "runner": Trainer("marl-runner", "runner, torch", (None,)),
    "env": Trainer("env alone", "workloads", (0, CORES)),
    "sb3": Trainer("Stable-Baselines3", "stable_baselines3, supersuit", (0, CORES)),
    "sbx": Trainer("SBX", "sbx, supersuit", (0, CORES)),
    "rllib": Trainer("RLlib", "ray.rllib, torch", (0, CORES)),
    "benchmarl": Trainer("BenchMARL", "benchmarl, vmas", (0,)),
    "jaxmarl": Trainer("JaxMARL's IPPO", "jaxmarl", (0,)),
    "gru": Trainer("marl-runner, model=gru", "runner", (None,)),
}
JOBS = {
    "auction": Job("auction", "independent", ("rllib",)),
    "auction-shared": Job("auction", "shared", ("env", "sb3", "sbx", "rllib")),
    "spread": Job("spread", "shared", ("env", "gru", "sb3", "sbx", "rllib"), goal=-21),
    "uneven": Job("uneven", "shared", ("env",)),
    "pendulum": Job("pendulum", "shared", ("gru",)),
    "crowd": Job("crowd", "independent", ("env",)),
    "crowd-320": Job("throng", "independent"),
    "auction-batch-x10": Job("auction", "independent", batch=10 * BATCH),
    "auction-no-workers": Job("auction", "independent", workers=0),
    "vmas": Job("navigation", "shared", ("env", "benchmarl"), 32_768, copies=1024, goal=0.5),
    "jaxmarl-16": Job(
        JAX_SPREAD, "shared", ("jaxmarl",), 2048, copies=16, goal=-21, most_batches=500
    ),
    "jaxmarl-256": Job(JAX_SPREAD, "shared", ("jaxmarl",), 32_768, copies=256),
}
COLUMNS = (
    *("Job", "Trainer", "Workers", "Env steps a second", "marl-runner's ratio", "Range"),
    *("One batch, s", "Peak memory, MiB", "Largest process, MiB"),
)


@functools.cache
def python_of(trainer: str) -> str:
    """The trainer's interpreter, ready to be timed."""
    requirements = HERE / "requirements" / f"{trainer}.txt"
    python = install(trainer, requirements) if requirements.exists() else sys.executable
    if trainer == "runner":  # as pip has done for the peers; Python may be set not to
        for folder in ("runner", "envs"):
            compileall.compile_dir(ROOT / folder, quiet=1)
    imports = f"import {TRAINERS[trainer].imports}"
    measure.run([*guard(trainer), python, "-c", imports], HERE)
    return python


def install(trainer: str, requirements: Path) -> str:
    venv = ROOT / f".venv-{trainer}"
    python = str(venv / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))
    # Written last, so that an interrupted install or a changed pin is installed again.
    receipt, wanted = venv / "installed.txt", TORCH.encode() + b"\n" + requirements.read_bytes()
    if not receipt.exists() or receipt.read_bytes() != wanted:
        print(f"installing {TRAINERS[trainer].title} in {venv}", file=sys.stderr)
        pip = [python, "-m", "pip", "install", "--quiet", TORCH]
        create = [sys.executable, "-m", "venv", str(venv)]
        for step in (create, pip, [*pip, "-r", str(requirements)]):
            subprocess.run(step, check=True, cwd=ROOT, stdout=sys.stderr)
        receipt.write_bytes(wanted)
    return python


def guard(trainer: str) -> list[str]:
    return [str(ROOT / "scripts" / "offline.sh")] if trainer == "rllib" else []


def runner_arguments(job: Job, workers: int | None, batches: int, folder: Path) -> list[str]:
    settings: dict[str, object] = {"env": "custom", "env._target_": f"workloads.{job.workload}"}
    if job.workload == "navigation":
        settings = {
            "env": "vmas",
            "env.scenario": "navigation",
            "env.max_steps": NAVIGATION_STEPS,
            **{f"+env.{option}": value for option, value in NAVIGATION.items()},
        }
    if job.workload == JAX_SPREAD:
        settings = {"env": "jaxmarl", "env.id": JAX_SPREAD}
    if job.copies:
        settings["resources.envs_per_worker"] = job.copies
    if workers is not None:
        settings["resources.workers"] = workers
    settings |= {
        "hydra.run.dir": f'"{folder.as_posix()}"',
        "mapping": job.mapping,
        "train.total_steps": batches * job.batch,
        "train.batch_size": job.batch,
        "policy.epochs": EPOCHS,
        "policy.minibatches": MINIBATCHES,
        "policy.target_kl": "null",
        "model.hidden": str(HIDDEN).replace(" ", ""),
        "model.activation": "tanh",
        "eval.episodes": 1,
    }
    return ["-m", "runner", *(f"{key}={value}" for key, value in settings.items())]


def train(
    trainer: str, job: Job, workers: int | None, batches: int, goal: float | None = None
) -> measure.Usage:
    """With a `goal`, what it has said tells whether it got there."""
    python = python_of("jaxmarl" if job.workload == JAX_SPREAD else trainer)
    with tempfile.TemporaryDirectory() as scratch:
        if trainer not in ("runner", "gru"):
            arguments = ["peers.py", trainer, job.workload, f"--mapping={job.mapping}"]
            arguments += [f"--batches={batches}", f"--workers={workers}", f"--cores={CORES}"]
            arguments += [f"--batch={job.batch}", f"--copies={job.copies or COPIES}"]
            arguments += [f"--goal={goal}"] * (goal is not None)
            return measure.run([*guard(trainer), python, *arguments], HERE)
        arguments = runner_arguments(job, workers, batches, folder := Path(scratch, "run"))
        arguments += ["model=gru"] * (trainer == "gru")
        if goal is not None:
            arguments += ["train.stop.metric=episode/return", f"train.stop.at_least={goal}"]
        usage = measure.run([python, *arguments], HERE)
        reason = json.loads((folder / "summary.json").read_bytes())["reason"]
        usage.said += REACHED * (reason == "train.stop.metric")
        return usage


def print_times_to_goals(plan: dict[str, list[str]]) -> None:
    print_row("Job", "Return", "Trainer", "Seconds")
    print_row("---", "---:", "---", "---:")
    for name, trainers in plan.items():
        job = JOBS[name]
        for trainer in (t for t in trainers if job.goal is not None and t not in ("env", "gru")):
            usage = train(trainer, job, TRAINERS[trainer].workers[-1], job.most_batches, job.goal)
            seconds = f"{'' if REACHED in usage.said else 'not in '}{usage.seconds:.0f}"
            print_row(name, f"{job.goal:g}", TRAINERS[trainer].title, seconds)


Row = tuple[str, str, int | None]  # a job's name, a trainer and its workers


def measure_all(
    plan: dict[str, list[str]], seconds: float, rounds: int
) -> dict[Row, measure.Speed | None]:
    """Rows take turns, since a shared machine's speed drifts. None stands for a failure."""
    rows: dict[Row, measure.Speed | None] = {}
    for name, trainers in plan.items():
        for trainer in trainers:
            for count in TRAINERS[trainer].workers[: 1 if JOBS[name].copies else None]:
                workers = JOBS[name].workers if count is None else count
                run = functools.partial(train, trainer, JOBS[name], workers)
                rows[name, trainer, workers] = measure.Speed(run, seconds)
    for number in range(1, rounds + 1):
        for row, speed in rows.items():
            if speed:
                print(f"round {number} of {rounds}:", *title(row), file=sys.stderr)
                try:
                    speed.add_round()
                except measure.RunFailedError as error:  # the other rows are still worth having
                    print(error, file=sys.stderr)
                    rows[row] = None
    return rows


def title(row: Row) -> tuple[str, ...]:
    name, trainer, workers = row
    return name, TRAINERS[trainer].title, "auto" if workers is None else str(workers)


def print_table(rows: dict[Row, measure.Speed | None]) -> None:
    print_row(*COLUMNS)
    print_row("---", "---", *["---:"] * (len(COLUMNS) - 2))
    ours: dict[str, list[float]] = {}
    for row, speed in rows.items():
        name, trainer, _ = row
        if speed is None:
            print_row(*title(row), "failed", *[""] * (len(COLUMNS) - 4))
            continue
        rates, ratio = [rate * JOBS[name].batch for rate in speed.batches_a_second], ["", ""]
        if trainer == "runner":
            ours[name] = rates
        elif name in ours:
            ratios = [own / rate for own, rate in zip(ours[name], rates, strict=True)]
            ratio = [f"{median(ratios):.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}"]
        print_row(
            *title(row),
            f"{median(rates):,.0f}",
            *ratio,
            f"{median(run.seconds for run in speed.short):.1f}",
            f"{max(run.total_bytes for run in speed.long) / 2**20:,.0f}",
            f"{max(run.largest_bytes for run in speed.long) / 2**20:,.0f}",
        )


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("trainers", nargs="*", help=f"of {', '.join(TRAINERS)} (default: all)")
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS), help="these jobs")
    parser.add_argument(
        "--seconds",
        type=float,
        default=12,
        help="the least difference in time between a trainer's two runs (default: %(default)s)",
    )
    parser.add_argument(
        "--rounds", type=int, default=3, help="how often each is timed (default: %(default)s)"
    )
    parser.add_argument("--goal", action="store_true", help="time the way to a fixed return")
    options = parser.parse_args()
    chosen = set(options.trainers or TRAINERS)
    if unknown := chosen - set(TRAINERS):
        parser.error(f"no trainer {min(unknown)}; the choices are {', '.join(TRAINERS)}")
    if not (options.seconds > 0 and options.rounds > 0):
        parser.error("--seconds and --rounds must be above 0")
    plan = {job: [t for t in ("runner", *JOBS[job].peers) if t in chosen] for job in options.only}
    if "JAXMARL" not in os.environ and any("jaxmarl" in trainers for trainers in plan.values()):
        parser.error("set JAXMARL to a clone of JaxMARL's repository, or name other trainers")
    if not any(plan.values()):
        parser.error("none of these trainers runs any of these jobs")

    try:  # before any timing, so that a failed install costs no measurements
        for trainer in sorted({trainer for trainers in plan.values() for trainer in trainers}):
            python_of(trainer)
    except (measure.RunFailedError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
    if options.goal:
        return print_times_to_goals(plan)
    rows = measure_all(plan, options.seconds, options.rounds)
    print_table(rows)
    sys.exit(0 if all(rows.values()) else 1)


if __name__ == "__main__":
    main()
