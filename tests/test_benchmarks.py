import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_a_speed_measure_runs_by_name():
    command = [sys.executable, "-m", "benchmarks.speed", "recovery", "--rounds", "1"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "640 runs" in done.stdout
