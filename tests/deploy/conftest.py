import socket
from pathlib import Path

import pytest


@pytest.fixture
def deploy():
    return Path(__file__).parents[2] / "deploy"


@pytest.fixture
def manager(tmp_path_factory, monkeypatch):
    """The socket on which systemd would listen."""
    path = str(tmp_path_factory.mktemp("systemd") / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(path)
        listener.settimeout(60)
        monkeypatch.setenv("NOTIFY_SOCKET", path)
        yield listener
