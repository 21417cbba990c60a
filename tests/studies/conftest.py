import pytest

from runner.process.serve import DONE
from runner.studies.sweeps import side_by_side


@pytest.fixture
def jobs_in_this_process(monkeypatch):
    """Spares each job of a command on stored runs the seconds that a process takes to start."""

    def one_by_one(jobs, at_once):
        for key, job in jobs:
            job.work()
            yield key, DONE

    monkeypatch.setattr(side_by_side, "run_side_by_side", one_by_one)
