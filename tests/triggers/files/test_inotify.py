"""What we assume of `watchdog.observers.inotify_c`, which is not public. Scans would hide it if that broke."""

import inspect
import queue
import sys
import threading

import pytest

from wakeful.triggers.files import inotify

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="inotify is part of Linux")


@pytest.fixture
def watched(tmp_path):
    """The `WatchedFolders` of one folder, and the queue of what it reports."""
    changes, shared = queue.SimpleQueue(), inotify.Inotify()
    folders = inotify.WatchedFolders(shared, lambda path, change: changes.put((path, change)))
    folders.add(str(tmp_path))
    yield folders, changes
    shared.close()


def test_each_kind_of_change_is_reported(watched, tmp_path):
    def expect(*expected):
        assert [watched[1].get(timeout=10) for _ in expected] == [(str(path), change) for path, change in expected]

    file, backup, folder = tmp_path / "a.txt", tmp_path / "a.txt~", tmp_path / "folder"
    file.write_text("text")
    expect((file, "created"), (file, "writing"), (file, "closed"))
    file.chmod(0o600)
    expect((file, "touched"))
    file.rename(backup)
    expect((file, "removed"), (file, "set aside"), (backup, "closed"))
    backup.unlink()
    expect((backup, "removed"))
    folder.mkdir()
    folder.rename(tmp_path / "moved")
    expect((folder, "folder"), (folder, "folder left"), (tmp_path / "moved", "folder"))


def test_more_folders_take_no_more_threads(watched, tmp_path):
    (tmp_path / "first").mkdir()
    watched[1].get(timeout=10)  # Both of watchdog's threads are running by now.
    threads = set(threading.enumerate())
    for number in range(20):
        (tmp_path / str(number)).mkdir()
        watched[0].add(str(tmp_path / str(number)))
    assert set(threading.enumerate()) <= threads


def test_our_callback_has_every_method_that_watchdog_calls():
    from watchdog.observers.inotify_c import WatchCallback

    def methods(owner):
        return {
            name: list(inspect.signature(value).parameters) for name, value in vars(owner).items() if name[:3] == "on_"
        }

    assert methods(inotify._FolderCallback) == methods(WatchCallback)
