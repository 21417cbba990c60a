"""The time of one update on the CPU and on a GPU: python benchmarks/devices.py [cuda|mps]"""

import contextlib
import io
import statistics
import sys
import tempfile

import runner

BATCH, UPDATES, WARM_UP = 2048, 6, 2
JOBS = {
    "`plant`": ["env=plant"],
    "`plant`, two layers of 1,024": ["env=plant", "model.hidden=[1024,1024]"],
    "`dispatch` with `model=gru`": ["env=dispatch", "model=gru"],
    "`dispatch` with `model=cnn`": ["env=dispatch", "model=cnn"],
    "`job_list`, about 7 items": ["env=job_list"],
    "`job_list`, about 120 items": ["env=job_list", "env.slots=200", "env.arrival_rate=10"],
}


def update_seconds(overrides: list[str], device: str) -> float:
    """The median, after the first few."""
    budget = [f"train.batch_size={BATCH}", f"train.stop.iterations={UPDATES}", "eval.episodes=1"]
    resources = [f"resources.device={device}", "resources.workers=0"]
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        run = runner.train(None, [*overrides, *budget, *resources, f"hydra.run.dir={folder}/run"])
        return statistics.median(line["time/update"] for line in run.history[WARM_UP:])


def main(gpu: str = "cuda") -> None:
    print(f"| Job | `cpu`, ms | `{gpu}`, ms |\n| --- | ---: | ---: |")
    for name, overrides in JOBS.items():
        times = (f"{1000 * update_seconds(overrides, device):,.0f}" for device in ("cpu", gpu))
        print("|", " | ".join([name, *times]), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
