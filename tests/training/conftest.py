import contextlib

import pytest

from runner.training.logs import Logs
from runner.training.session import Session


@pytest.fixture
def stopped_at():
    """Stops the run inside once it has logged `steps`. If `killed`, it gets no last words."""

    @contextlib.contextmanager
    def stopping(steps, killed=False):
        log = Logs.scalars

        def scalars(self, at, tags):
            log(self, at, tags)
            if at >= steps:
                raise KeyboardInterrupt

        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Logs, "scalars", scalars)
            if killed:
                patch.setattr(Session, "_fail", lambda self, error: None)
            yield

    return stopping
