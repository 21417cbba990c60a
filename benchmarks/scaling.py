"""What an iteration moves and costs, and from that how many workers one learner can feed.

    python benchmarks/scaling.py                             # transport through a pipe
    scripts/offline.sh python benchmarks/scaling.py --ray    # and through a local Ray instance

benchmarks/README.md gives the method.
"""

import argparse
import contextlib
import io
import pickle
import socket
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import cloudpickle
from workloads import BATCH, COPIES, EPOCHS, HIDDEN, MINIBATCHES

import runner
from runner.process.launcher import answer, request
from runner.process.remote import Link
from runner.rollout.workers.cluster import ray_links
from runner.rollout.workers.pool import Pool, local_links

JOBS = {"auction": "independent", "spread": "shared"}  # workloads, with their mappings
GIGABIT = 125e6  # bytes a second
WARM_UP = 2  # iterations that do not count


def overrides(job: str, batch: int, workers: int) -> list[str]:
    return [
        f"env._target_=workloads.{job}",
        f"mapping={JOBS[job]}",
        f"train.batch_size={batch}",
        f"policy.epochs={EPOCHS}",
        f"policy.minibatches={MINIBATCHES}",
        f"model.hidden={HIDDEN}",
        f"resources.workers={workers}",
        f"resources.envs_per_worker={COPIES}",
        "resources.threads=1",
        "eval.episodes=1",
    ]


def seconds(call: Callable[[], Any], repeats: int = 9) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def costs(job: str, batch: int, iterations: int) -> dict[str, float]:
    """From a real run with no workers, and the last request and batch that passed through it."""
    last, result = {}, Pool.result

    def recording(pool: Pool) -> Any:
        last["weights"] = pool.submitted
        (last["batch"],) = results = result(pool)
        return results

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(Pool, "result", recording):
        length = [f"hydra.run.dir={folder}", f"train.stop.iterations={WARM_UP + iterations}"]
        history = runner.train(overrides=overrides(job, batch, 0) + length).history[WARM_UP:]
    found = {
        "collect": statistics.median(row["time/env"] + row["time/acting"] for row in history),
        "update": statistics.median(row["time/update"] for row in history),
    }
    for name, message in last.items():

        def pickled(message: Any = message) -> bytes:
            return cloudpickle.dumps(message, pickle.HIGHEST_PROTOCOL)

        found[f"{name} bytes"] = len(pickled())
        found[f"{name} pickling"] = seconds(lambda pickled=pickled: pickle.loads(pickled()))
    return found


def transport(link: Link, found: dict[str, float]) -> tuple[float, float]:
    """Seconds for a request as large as the weights, and for a reply as large as the batch."""

    def round_trip(function: Any, argument: Any) -> None:
        link.send(request(function, argument))
        answer(link.receive())

    weights = seconds(lambda: round_trip(len, bytes(int(found["weights bytes"]))))
    return weights, seconds(lambda: round_trip(bytes, int(found["batch bytes"])))


def column(found: dict[str, float], routes: dict[str, tuple[float, float]]) -> dict[str, str]:
    cells = {
        "Collecting on one core, ms": f"{1e3 * found['collect']:,.0f}",
        "Update on one core, ms": f"{1e3 * found['update']:,.0f}",
    }
    for name in ("weights", "batch"):
        cells[f"{name.title()}, kB"] = f"{found[f'{name} bytes'] / 1e3:,.0f}"
        cells[f"{name.title()}: pickling, ms"] = f"{1e3 * found[f'{name} pickling']:.2f}"
    for route, (weights, batch) in routes.items():
        each, once = weights + found["weights pickling"], batch + found["batch pickling"]

        def learner(workers: int, each: float = each, once: float = once) -> float:
            return found["update"] + once + workers * each

        fed = max(n for n in range(10_000) if n * learner(n) <= found["collect"])
        fed = max(fed, 1)
        gain = (found["collect"] + found["update"]) / (found["collect"] / fed + learner(fed))
        cells[f"{route}: weights and batch, ms"] = f"{1e3 * weights:.2f} and {1e3 * batch:.2f}"
        cells[f"{route}: **workers fed** (speed-up)"] = f"**{fed}** ({gain:.1f})"
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--batch", type=int, default=BATCH, help="env steps in an iteration")
    parser.add_argument("--iterations", type=int, default=7, help="to take the median of")
    parser.add_argument("--ray", action="store_true", help="also time a local Ray instance")
    options = parser.parse_args()
    if options.ray and [name for _, name in socket.if_nameindex()] != ["lo"]:
        parser.error("--ray must run under scripts/offline.sh")
    with contextlib.redirect_stdout(io.StringIO()), contextlib.ExitStack() as cleanup:
        measured = {job: costs(job, options.batch, options.iterations) for job in JOBS}
        plan = runner.check(overrides=overrides("auction", options.batch, 1))
        links = {"Pipe": local_links(plan)()}
        cleanup.callback(links["Pipe"].join)
        if options.ray:
            links["Ray, one machine"] = cleanup.enter_context(ray_links(plan))()
        for link in links.values():  # until now it has been starting
            link.send(request(int))
            link.receive()
        columns = []
        for found in measured.values():
            routes = {route: transport(link, found) for route, link in links.items()}
            weights, batch = list(routes.values())[-1]
            routes["Plus 1 Gbit/s, computed"] = (
                weights + found["weights bytes"] / GIGABIT,
                batch + found["batch bytes"] / GIGABIT,
            )
            columns.append(column(found, routes))
    print(f"| An iteration of {options.batch:,} steps | {' | '.join(JOBS)} |")
    print("| --- |" + " ---: |" * len(JOBS))
    for row in columns[0]:
        print(f"| {row} | {' | '.join(cells[row] for cells in columns)} |")


if __name__ == "__main__":
    main()
