"""Speed, beside the peers: `python -m benchmarks.speed [MEASURE ...] [--rounds N] [--record]`."""

import argparse
import compileall
import json
import resource

from . import capacity, chart, everyday, races
from .bench import HERE, Bench, Figures, show

RECORD = HERE / "figures.json"
USUAL = [
    *(races.main, races.ten_tools, races.fifty_steps, races.postgres, races.wake, races.webhooks, races.disk),
    *(capacity.idle, capacity.in_flight, capacity.recovery, capacity.backlog),
    *(everyday.everyday, everyday.files, everyday.pruning),
]
MEASURES = {measure.__name__: measure for measure in (*USUAL, capacity.soak)}


def record(name: str, figures: Figures) -> None:
    recorded = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    recorded[name] = json.loads(json.dumps(figures), parse_float=lambda number: float(f"{float(number):.4g}"))
    RECORD.write_text(json.dumps(recorded, indent=2) + "\n")
    (HERE.parents[1] / "docs/speed.svg").write_text(chart.draw(recorded))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed")
    parser.add_argument("measures", nargs="*", help=f"of {', '.join(MEASURES)}; by default all but the soak")
    parser.add_argument("--rounds", type=int, default=5, help="how many samples a median has")
    parser.add_argument("--record", action="store_true", help=f"update {RECORD.name} and the chart in docs/")
    options = parser.parse_args()
    if unknown := set(options.measures) - MEASURES.keys():
        parser.error(f"no such measure: {', '.join(unknown)}; choose from {', '.join(MEASURES)}")
    for folder in ("agents", "scheduler", "state", "triggers"):  # As installing a wheel does.
        compileall.compile_dir(HERE.parents[1] / folder, quiet=1)
    # The model server holds a connection for each run in flight.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for measure in [MEASURES[name] for name in options.measures] or USUAL:
        print(f"{measure.__name__}: {measure.__doc__}", flush=True)
        with Bench(options.rounds) as bench:
            figures = measure(bench)
        show(figures)
        if options.record:
            record(measure.__name__, figures)


main()
