"""What the bridge to another language adds to a step, on the Java example. It needs a JDK."""

import timeit
from pathlib import Path

from runner.environments.external import External

STEPS = 20_000

if __name__ == "__main__":
    env = External(["java", str(Path(__file__).parents[1] / "examples" / "Shop.java")])
    env.reset(seed=0)
    seconds = timeit.repeat(lambda: env.step({"north": 2, "south": 3}), number=STEPS, repeat=5)
    env.close()
    print(f"{min(seconds) / STEPS * 1e6:.0f} microseconds a step, with the program's own work")
