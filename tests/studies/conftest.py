import pickle

import pytest

from runner.studies.crossplay import matrix
from runner.studies.exploit import command


@pytest.fixture
def jobs_in_this_process(monkeypatch):
    """Spares each job of `exploit` and `crossplay` the seconds that a process takes to start."""

    def one_by_one(jobs, at_once):
        for key, job in jobs:
            yield key, pickle.loads(pickle.dumps(job.work()))

    for module in (command, matrix):
        monkeypatch.setattr(module, "results_side_by_side", one_by_one)
