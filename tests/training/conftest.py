import contextlib
import shutil

import pytest
from run_envs import Cue
from support import LONGER, train

from runner.training.logs import Logs
from runner.training.session import Session


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The folder of a run that was left alone."""
    return train(tmp_path_factory.mktemp("whole"), Cue, *LONGER).dir


@pytest.fixture
def finished(whole, tmp_path):
    """A copy of it, which a test may change."""
    return shutil.copytree(whole, tmp_path / "moved")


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
