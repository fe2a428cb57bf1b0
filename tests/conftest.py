import os
import signal

import pytest
import structlog

from support.clock import MovableClock
from support.model_server import ModelServer
from support.postgres import Cluster
from wakeful.state.db.engine import Database
from wakeful.state.db.store import Store

# A shell's background job ignores SIGINT, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch):
    for name in os.environ:
        if name.startswith("WAKEFUL_") and name != "WAKEFUL_MODEL_CACHE":
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def _default_logging():
    """A daemon configures logging for the whole process, which would hide a later test's log lines."""
    yield
    structlog.reset_defaults()


@pytest.fixture(scope="session")
def cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def database_url(request):
    """Runs a test once for each database. None means SQLite."""
    return request.getfixturevalue("cluster").new_database() if request.param == "postgres" else None


@pytest.fixture
def clock():
    return MovableClock()


@pytest.fixture
async def store(tmp_path, database_url, clock):
    database = Database(tmp_path / "state", database_url)
    database.migrate()
    store = Store(database, clock)
    yield store
    await store.close()


@pytest.fixture
def model():
    """The scripted model server. A malformed conversation fails the test."""
    with ModelServer() as server:
        yield server
    assert not server.refusals


@pytest.fixture
async def home(tmp_path, model, database_url, clock):
    from support.home import Home

    home = Home(tmp_path / "home", model, database_url, clock)
    yield home
    await home.stop()
