"""Train the presets and the bundled envs, and print the tables of docs/measurements.md.

    python benchmarks/presets.py [NAME...] [--seeds 0 1 2] [--defaults] [OVERRIDE...]

Runs go to outputs/presets/. Finished ones are reused and unfinished ones resumed, so the work can
be spread over several starts; delete the folder to start afresh.
"""

import argparse
import contextlib
import json
import statistics
import sys
import time
from pathlib import Path

import yaml

import runner

ROOT = Path(__file__).resolve().parent.parent
RETURN, GAP, LOSSES = "eval/episode/return", "eval/env/squared_gap", "eval/self_play/losses"
PRESETS = {
    "cartpole": RETURN,
    "acrobot": RETURN,
    "first_price": GAP,
    "second_price": GAP,
    "tictactoe": LOSSES,
    "foraging": RETURN,
    "spread": RETURN,
}
ENVS = ("plant", "dispatch", "job_queue")


def trained(label, overrides):
    """The run's folder, its final metrics, and the CPU and wall seconds since its last start."""
    folder = ROOT / "outputs" / "presets" / label
    record = folder / "measured.json"
    if not record.exists():
        wall, cpu = time.perf_counter(), time.process_time()
        with contextlib.redirect_stdout(sys.stderr):
            if (folder / "plan.json").exists():
                run = runner.resume(folder)
            else:
                run = runner.train(overrides=[*overrides, f"hydra.run.dir={folder}"])
        seconds = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
        record.write_text(json.dumps({**seconds, **run.metrics}), encoding="utf-8")
    return folder, json.loads(record.read_text(encoding="utf-8"))


def figures(name, folder, metrics):
    if name != "tictactoe":
        value = metrics[PRESETS[name]]
        return {"": value**0.5 if PRESETS[name] == GAP else value}
    found = {}
    for opponent in ("random", "perfect"):
        for seat in ("player_1", "player_2"):
            overrides = [f"eval.opponent={opponent}", f"mapping.seat={seat}", "eval.episodes=2000"]
            with contextlib.redirect_stdout(sys.stderr):
                result = runner.evaluate(folder, overrides)
            found[f", as {seat} against {opponent}"] = result.metrics[LOSSES]
    return found


def default_settings(name):
    """Overrides that take back what the preset tunes."""
    preset, base = (
        yaml.safe_load((ROOT / "conf" / file).read_text(encoding="utf-8"))
        for file in (f"experiment/{name}.yaml", "config.yaml")
    )
    tuned = [
        (group, key) for group in ("policy", "model", "train") for key in preset.get(group, {})
    ]
    return [f"{g}.{k}={json.dumps(base[g][k])}" for g, k in tuned if k != "total_steps"]


def preset_rows(name, seeds, defaults, overrides):
    own = [f"experiment={name}", *overrides]
    untrained = figures(name, *trained(f"{name}_untrained", [*own, "train.total_steps=0"]))
    runs = [trained(f"{name}_{seed}", [*own, f"seed={seed}"]) for seed in seeds]
    results, untuned = [figures(name, *run) for run in runs], {}
    if defaults and default_settings(name):
        untuned = figures(name, *trained(f"{name}_defaults", [*own, *default_settings(name)]))
    seconds = statistics.mean(metrics["cpu"] for _, metrics in runs)
    for part, before in untrained.items():
        values = [result[part] for result in results]
        each = ", ".join(f"{value:.4g}" for value in values)
        plain = f"{untuned[part]:.4g}" if untuned else "-"
        mean = statistics.mean(values)
        yield f"| {name}{part} | {before:.4g} | {mean:.4g} | {each} | {plain} | {seconds:.0f} |"


def env_row(name, overrides):
    own = [f"env={name}", "eval.episodes=500", *overrides]
    scripts = {"random": "random", "heuristic": f"runner.envs.{name}.heuristic"}
    low, high = (
        trained(f"{name}_{label}", [*own, f"policy.script={script}", "train.total_steps=0"])[1][
            RETURN
        ]
        for label, script in scripts.items()
    )
    metrics = trained(name, own)[1]
    closed = (metrics[RETURN] - low) / (high - low)
    cells = f"{low:.4g} | {high:.4g} | {metrics[RETURN]:.4g} | {closed:.0%}"
    return f"| {name} | {cells} | {metrics['wall']:.0f} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", metavar="NAME or OVERRIDE")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--defaults", action="store_true", help="also one seed, untuned")
    args = parser.parse_intermixed_args()
    overrides = [word for word in args.words if "=" in word]
    names = [word for word in args.words if "=" not in word] or [*PRESETS, *ENVS]
    if presets := [name for name in names if name not in ENVS]:
        print("| Preset | Untrained | Mean | Seeds | Defaults | CPU seconds, main process |")
        for name in presets:
            print(*preset_rows(name, args.seeds, args.defaults, overrides), sep="\n", flush=True)
    if envs := [name for name in names if name in ENVS]:
        print("| Env | Random | Heuristic | Trained | Gap closed | Seconds |")
        for name in envs:
            print(env_row(name, overrides), flush=True)


if __name__ == "__main__":
    main()
