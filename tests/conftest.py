import gc
import os
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # or idle threads spin on the other test's core
gc.set_threshold(20_000, 20, 20)  # a full pass over all that the tests import is slow

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def jobs_in_this_process(monkeypatch):
    """Spares each job of a study the seconds that a process takes to start."""
    from runner.core.findings import Fault  # only now, after the variables above are set
    from runner.process.serve import DONE, USERS_FAULT

    def one_by_one(jobs, at_once):
        for key, job in jobs:
            status = USERS_FAULT
            with suppress(Fault):
                job.work()
                status = DONE
            yield key, status

    for module in ("sweeps.side_by_side", "tune.trials"):
        monkeypatch.setattr(f"runner.studies.{module}.run_side_by_side", one_by_one)
