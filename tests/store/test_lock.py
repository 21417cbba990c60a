"""The lease that stands in for the lock on a file system that has none."""

import errno

import pytest

from runner.core.findings import Fault
from runner.store import lock
from runner.store.folder import RunFolder


@pytest.fixture(autouse=True, params=[errno.ENOLCK, errno.ENOSYS])
def no_locks(monkeypatch, request):
    def refuse(file, held):
        raise OSError(request.param, "No locks available")

    monkeypatch.setattr(lock, "_set_lock", refuse)
    monkeypatch.setattr(lock, "BEAT", 0.05)


def test_a_second_writer_is_refused_until_the_first_is_done(tmp_path):
    folder = RunFolder(tmp_path)
    with lock.FolderLock(folder), pytest.raises(Fault, match="run-in-use"), lock.FolderLock(folder):
        pass
    assert not (tmp_path / lock.LEASE).exists()
    with lock.FolderLock(folder) as second:
        assert second.folder == folder


def test_the_lease_of_a_killed_process_lapses(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "SILENCE", 0.2)
    (tmp_path / lock.LEASE).write_text("elsewhere 1.0", encoding="ascii")
    with lock.FolderLock(RunFolder(tmp_path)) as ours:
        assert ours.folder.path == tmp_path


def test_a_writer_that_was_taken_for_dead_stops(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "BEAT", 600)  # as if it were suspended
    with lock.FolderLock(RunFolder(tmp_path)) as ours:
        (tmp_path / lock.LEASE).write_text("elsewhere 1.0", encoding="ascii")
        with pytest.raises(Fault, match="folder-lost"):
            _ = ours.folder
    assert (tmp_path / lock.LEASE).exists()
