import re
import shutil
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture
def chaos(pytestconfig):
    def run(*arguments):
        command = [sys.executable, "-m", "benchmarks.chaos", *arguments]
        return subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)

    return run


def test_kills_at_random_moments_lose_and_repeat_nothing(chaos):
    finished = chaos("--faults", "30")
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert int(re.findall(r"(\d+) runs at work", finished.stdout)[0]) >= 15


def test_it_fails_without_the_intent_record(chaos):
    finished = chaos("--faults", "30", "--without-intents")
    assert finished.returncode == 1 and re.search(r"[1-9]\d* unsafe effects repeated", finished.stdout)
    shutil.rmtree(finished.stderr.split()[-1])


@pytest.mark.postgres
def test_three_nodes_come_through_every_kind_of_fault(chaos):
    finished = chaos("--faults", "10", "--nodes", "3")
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert all(kind in finished.stdout for kind in ("kill", "long freeze", "cut", "silence", "database restart"))
