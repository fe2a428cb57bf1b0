"""The reader's speed: `python -m benchmarks.documents [MEASURE ...]`."""

import argparse

from benchmarks.speed.bench import Bench, show

from . import speed

USUAL = [speed.reading, speed.paging, speed.daemon]
MEASURES = {measure.__name__: measure for measure in (*USUAL, speed.install)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.documents")
    parser.add_argument("measures", nargs="*", help=f"of {', '.join(MEASURES)}; by default all but the install")
    options = parser.parse_args()
    if unknown := set(options.measures) - MEASURES.keys():
        parser.error(f"no such measure: {', '.join(unknown)}")
    with Bench(rounds=3) as bench:
        files = speed.samples(bench)
        for measure in [MEASURES[name] for name in options.measures] or USUAL:
            print(f"{measure.__name__}: {measure.__doc__}", flush=True)
            show(measure(bench, files))


main()
