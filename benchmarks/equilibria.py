"""Measure `policy=nash` and `exploit` against exact answers, for docs/equilibria.md.

    python benchmarks/equilibria.py GAME STEPS [OVERRIDE...] [--seeds 0 1 2] [--exploit]

GAME is one of OpenSpiel's, small enough for an exact best response, such as kuhn_poker. The
exploitability is NashConv over the number of players. With --exploit, it also prints the share of
NashConv that the command finds. Two runs go side by side, on one thread each.
"""

import argparse
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import mean

import measure
import numpy as np
import pyspiel
from open_spiel.python.algorithms.exploitability import nash_conv
from open_spiel.python.policy import TabularPolicy

import runner

RUNNER = [sys.executable, "-m", "runner"]


def train(game: str, steps: int, overrides: list[str], scratch: Path, seed: int) -> Path:
    run = scratch / str(seed)
    command = [*RUNNER, "env=openspiel", f"env.id='{game}'", "policy=nash", f"seed={seed}"]
    command += [f"train.total_steps={steps}", "resources.workers=0", "resources.threads=1"]
    measure.run([*command, *overrides, f"hydra.run.dir={run}"], scratch)
    return run


def exact_nash_conv(game: pyspiel.Game, run: Path) -> float:
    policies, table = runner.load(run), TabularPolicy(game)
    for row, state in enumerate(table.states):
        player = state.current_player()
        agent = f"agent_{player}"
        seen = {agent: np.float32(state.information_state_tensor(player))}
        infos = {agent: {"action_mask": np.int8(state.legal_actions_mask(player))}}
        table.action_probability_array[row] = policies.probabilities(seen, infos)[agent]
    return float(nash_conv(game, table, use_cpp_br=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("game")
    parser.add_argument("steps", type=int)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--exploit", action="store_true")
    args = parser.parse_intermixed_args()
    game, lines, exact = pyspiel.load_game(args.game), [], []
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
        one = partial(train, args.game, args.steps, args.overrides, Path(scratch))
        for seed, run in zip(args.seeds, list(pool.map(one, args.seeds)), strict=True):
            exact.append(total := exact_nash_conv(game, run))
            lines.append(f"seed {seed}: exploitability {total / game.num_players():.4f}")
            if args.exploit:
                found = runner.exploit(run)
                gain, (low, high) = found.metrics["exploit/total"], found.intervals["exploit/total"]
                lines[-1] += f"; exploit finds {gain:.3f} [{low:.3f}, {high:.3f}] of {total:.3f}"
                lines[-1] += f", which is {gain / total:.0%}"
    print(*lines, f"mean exploitability {mean(exact) / game.num_players():.4f}", sep="\n")


if __name__ == "__main__":
    main()
