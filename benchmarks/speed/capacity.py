"""What the daemon takes of a machine: asleep, crowded, and over time."""

import time
from functools import partial

from . import homes, sender
from .bench import Bench, Figures, cpu_seconds, end, megabytes, seconds, until
from .contenders import Wakeful

SOAK_MINUTES = 30


def idle(bench: Bench) -> Figures:
    """10,000 cron agents and 100,000 sleeping runs, watched for a minute; then starts and reloads."""
    home = homes.with_sleepers(bench, agents=10_000, runs=100_000)
    hooked = (home.path / "agents/bench.md").rename(home.path / "bench.md")
    home.start()
    time.sleep(5)
    before = cpu_seconds(home.process)
    time.sleep(60)
    figures = {"% of a core": (cpu_seconds(home.process) - before) / 60 * 100, "MB": megabytes(home.process)}

    def reload() -> None:
        home.agent("agent-0", description=f"Changed at {time.time()}")
        home.expect("reloaded")

    def restart() -> float:
        home.stop()
        return seconds(home.start)

    hooked.rename(home.path / "agents/bench.md")
    home.expect("reloaded")
    sender.send(home.port, "bench", 1)
    home.expect("run waiting")
    figures["MB after a model call"] = megabytes(home.process)
    return figures | {"reload, s": bench.median(partial(seconds, reload)), "start, s": bench.median(restart)}


def in_flight(bench: Bench) -> Figures:
    """Runs of five steps, all at once, on a model that takes ten seconds. The ideal is 50 s."""
    figures = {}
    for count in (2000, 5000):
        home = Wakeful(bench, "steps-5-wait-10", at_once=count).start()
        began, _ = sender.send(home.port, "bench", count)
        time.sleep(45)  # Conversations are longest during their last call.
        memory = megabytes(home.process)
        home.expect("run done", count)
        figures[f"{count:,} runs"] = {"% of the ideal rate": 50 / (time.time() - began) * 100, "MB": memory}
        home.stop()
    return figures


def recovery(bench: Bench) -> Figures:
    """Seconds from a start after `kill -9` until all the runs that were in flight have called the model again."""

    def recover(count: int) -> float:
        home = Wakeful(bench, "steps-5-wait-600", at_once=count).start()
        sender.send(home.port, "bench", count)
        _last_of_calls(bench, count)
        end(home.process)
        began = time.time()
        home.start()
        taken = _last_of_calls(bench, count) - began
        end(home.process)
        return taken

    return {f"{count} runs": bench.median(partial(recover, count)) for count in (64, 640)}


def _last_of_calls(bench: Bench, count: int) -> float:
    arrivals: list[float] = []
    until(lambda: arrivals.extend(bench.model_report()["arrivals"]) or len(arrivals) >= count, pause=0.1)
    return arrivals[-1]


def backlog(bench: Bench) -> Figures:
    """Runs a second at the front of a long queue."""
    figures = {}
    for queued in (10_000, 99_000):
        home = Wakeful(bench).start()
        home.run(1)
        home.command("pause", "bench")
        sender.send(home.port, "bench", queued)
        home.command("unpause", "bench")
        home.expect("run done", 300)
        figures[f"{queued:,} queued"] = 300 / bench.median(partial(seconds, home.expect, "run done", 300))
        end(home.process)
    return figures


def soak(bench: Bench) -> Figures:
    """Half an hour at ten runs a second, with a retention of two minutes."""
    home = Wakeful(bench)
    home.set("retention", "2m")
    home.start()
    began, figures = time.monotonic(), {}
    for second in range(1, SOAK_MINUTES * 60 + 1):
        home.run(10)
        bench.model_report()
        if second % 300 == 0:
            figures[f"minute {second // 60}"] = {
                "MB": megabytes(home.process),
                "descriptors": home.process.num_fds(),
                "WAL, MB": home.database.with_suffix(".db-wal").stat().st_size / 1e6,
                "database, MB": home.database.stat().st_size / 1e6,
            }
        time.sleep(max(began + second - time.monotonic(), 0))
    return figures
