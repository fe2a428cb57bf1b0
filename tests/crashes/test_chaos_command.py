import re
import shutil
import subprocess
import sys

import pytest

from benchmarks.chaos.faults import CLUSTER_FAULTS, KINDS

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture
def chaos(pytestconfig):
    def run(*arguments):
        command = [sys.executable, "-m", "benchmarks.chaos", *arguments]
        return subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)

    return run


def kinds_made(finished):
    return set(re.findall(r"\d ([a-z-]+),", re.search("(?m)^faults .*", finished.stdout)[0]))


def test_one_node_comes_through_every_kind_of_fault(chaos):
    finished = chaos("--faults", "50")
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert kinds_made(finished) == {"kill", *KINDS - CLUSTER_FAULTS.keys()}
    assert int(re.findall(r"(\d+) runs at work", finished.stdout)[0]) >= 15


def test_it_fails_without_the_intent_record(chaos):
    finished = chaos("--faults", "30", "--kinds", "kill", "--without-intents")
    assert finished.returncode == 1 and re.search(r"[1-9]\d* unsafe effects repeated", finished.stdout)
    shutil.rmtree(finished.stderr.split()[-1])


@pytest.mark.postgres
def test_three_nodes_come_through_every_kind_of_fault(chaos):
    finished = chaos("--faults", str(len(KINDS)), "--nodes", "3")
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert kinds_made(finished) == set(KINDS)
