import signal
import subprocess
import time
from pathlib import Path

import pytest

from support.home import HOOK, WAKEFUL


@pytest.mark.parametrize(("trigger", "loaded"), [(HOOK, True), ({"every": "1h"}, False)])
def test_model_libraries_load_at_start_only_for_webhooks(home, trigger, loaded):
    home.agent(triggers=[trigger])
    with home.process() as process:
        assert ("aiohttp" in Path(f"/proc/{process.pid}/maps").read_text()) == loaded
    assert not home.model.requests


def start_until_it_catches_hangups(home):
    """Return a `wakeful serve` that has only just begun to run Wakeful's code."""
    process = subprocess.Popen([*WAKEFUL, "--home", str(home.path), "serve"], stderr=subprocess.PIPE, text=True)
    while not int(Path(f"/proc/{process.pid}/status").read_text().split("SigCgt:")[1].split()[0], 16) & 1:
        time.sleep(0.002)
    return process


@pytest.mark.parametrize("database_url", [None])
def test_hangups_all_through_the_start_do_no_harm(home):
    home.agent(triggers=[HOOK])
    with start_until_it_catches_hangups(home) as process:
        try:
            assert not (home.path / "state").exists()
            while not home._is_ready():
                process.send_signal(signal.SIGHUP)
                time.sleep(0.05)
                assert process.poll() is None
        finally:
            process.terminate()
        assert ("Traceback" in process.stderr.read(), process.wait()) == (False, 0)


@pytest.mark.parametrize("database_url", [None])
@pytest.mark.parametrize("awaited", [".env", "state/wakeful.db"])
def test_a_stop_during_the_start_is_a_clean_one(home, awaited):
    home.agent(triggers=[HOOK])
    with start_until_it_catches_hangups(home) as process:
        while not (home.path / awaited).exists():
            time.sleep(0.002)
        process.terminate()
        assert ("Traceback" in process.stderr.read(), process.wait()) == (False, 0)
