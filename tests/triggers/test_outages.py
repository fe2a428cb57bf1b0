"""A real `wakeful serve` whose disk fills up, or whose database goes away."""

import contextlib
import os
from pathlib import Path

import httpx
import pytest

from support.home import HOOK, OWNER_TOKEN, WAKEFUL, Home, until
from support.model_server import finish
from support.postgres import Cluster


def listed(home, what):
    headers = {"Authorization": f"Bearer {OWNER_TOKEN}"}
    return httpx.get(f"{home.url}/api/{what}", headers=headers, trust_env=False).json()


async def lives_through(outage, home, model):
    """A run is at the model when it begins. A file comes during it, and a sender keeps trying."""
    home.agent(triggers=[HOOK, {"watch": "inbox/*", "settle": "50ms"}])
    model.script(finish().but(delay=1))
    model.respond = lambda request: finish()

    async def answered(status):
        answer = await home.post(headers={"Idempotency-Key": "during"})
        return answer.status_code == status and answer

    with home.process() as process:
        first = await home.post(headers={"Idempotency-Key": "before"})
        await until(lambda: model.requests)
        with outage(process):
            home.write("work/a/inbox/during.txt", "x")
            assert int((await answered(503)).headers["retry-after"]) > 0
            began = home.clock.now()
            while home.clock.now() < began + 2:
                assert await answered(503)
            assert len(model.requests) == 1
        await until(lambda: answered(202))
        again = await home.post(headers={"Idempotency-Key": "before"})
        assert (again.status_code, again.json()) == (200, first.json())
        await until(lambda: [run["status"] for run in listed(home, "runs")] == ["done"] * 3)
        assert [event["fate"] for event in listed(home, "events")] == ["accepted"] * 3
        assert len(model.requests) == 3


@pytest.mark.sandbox
async def test_a_full_disk_gives_503_and_recovers(tmp_path, model, clock, monkeypatch):
    home, state = Home(tmp_path, model, clock=clock), tmp_path / "state"
    state.mkdir()
    mounting = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=32m tmpfs "$0" && exec "$@"', str(state)]
    monkeypatch.setattr("support.home.WAKEFUL", mounting + WAKEFUL)

    @contextlib.contextmanager
    def full(process):
        ballast = Path(f"/proc/{process.pid}/root{state}/ballast")
        with pytest.raises(OSError, match="No space"):
            ballast.write_bytes(bytes(33 * 2**20))
        yield
        os.unlink(ballast)

    await lives_through(full, home, model)


@pytest.mark.postgres
async def test_a_database_that_is_away_gives_503_and_recovers(tmp_path, model, clock):
    with Cluster() as cluster:

        @contextlib.contextmanager
        def away(_process):
            cluster.stop()
            try:
                yield
            finally:
                cluster.start()

        await lives_through(away, Home(tmp_path, model, cluster.new_database(), clock), model)
