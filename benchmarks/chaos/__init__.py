"""Faults against the real daemon, checked against records that are kept outside it."""

import sys
from pathlib import Path

# The scripted model, the home and the PostgreSQL cluster are the tests' own.
sys.path.append(str(Path(__file__).parents[2] / "tests"))
