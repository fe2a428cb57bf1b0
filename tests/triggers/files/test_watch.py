import asyncio
import ctypes
import hashlib
import os
import shlex
import shutil
import sys
import threading
import time

import pytest

from support.home import until
from wakeful.state.common.secrets import Secrets
from wakeful.state.queue import journal
from wakeful.state.queue.entries import (
    IntentEntry,
    ReplyEntry,
    ResultEntry,
)
from wakeful.state.triggers import watched_files
from wakeful.triggers.backpressure import Backpressure
from wakeful.triggers.base import SourceContext
from wakeful.triggers.files import scans, source
from wakeful.triggers.files.patterns import Scope
from wakeful.triggers.roster import Roster

WATCH = {"watch": "inbox/**/*.txt", "settle": "50ms"}


@pytest.fixture
async def inbox(rig):
    await rig.start(rig.agent(WATCH))
    await asyncio.sleep(0.1)
    return rig.folder / "work/a/inbox"


def fired(events):
    return [(event.data["path"].removeprefix("inbox/"), bytes(event.content)) for event in events]


async def all_fired(rig, inbox):
    """What has fired by the time that a later file has."""
    await asyncio.sleep(0.15)
    marker = inbox / f"marker{time.monotonic_ns()}.txt"
    marker.write_text("marker")
    events = []
    while not any(marker.name in event.data["path"] for event in events):
        events = await rig.until_events(len(events) + 1)
    return [entry for entry in fired(rig.events()) if entry[1] != b"marker"]


async def test_a_file_fires_again_only_for_new_content_or_after_removal(rig, inbox):
    file = inbox / "a.txt"
    file.write_text("one")
    (event,) = await rig.until_events(1)
    assert event.data | {"path": "inbox/a.txt", "size": 3, "media_type": "text/plain", "kind": "watch"} == event.data
    file.write_text("one")
    file.chmod(0o600)
    assert await all_fired(rig, inbox) == [("a.txt", b"one")]
    file.write_text("two")
    await rig.until_events(3)
    file.unlink()
    file.write_text("two")
    assert await all_fired(rig, inbox) == [("a.txt", b"one"), ("a.txt", b"two"), ("a.txt", b"two")]


async def test_a_writer_that_pauses_longer_than_settle_fires_once_and_whole(rig, inbox):
    with open(inbox / "slow.txt", "w", buffering=1) as file:
        for line in ("1\n", "2\n"):
            await asyncio.sleep(0.25)
            file.write(line)
    assert await all_fired(rig, inbox) == [("slow.txt", b"1\n2\n")]


async def test_a_writer_that_no_notice_told_of_is_waited_for_too(rig, inbox):
    await rig.stop()
    with open(inbox / "slow.txt", "w", buffering=1) as file:
        file.write("1\n")
        await rig.start(rig.agent(WATCH))
        assert await all_fired(rig, inbox) == []
        file.write("2\n")
    assert await all_fired(rig, inbox) == [("slow.txt", b"1\n2\n")]


async def test_a_writer_that_never_closes_is_not_waited_for_forever(rig, inbox, monkeypatch):
    for module in ("scans", "watch"):
        monkeypatch.setattr(f"wakeful.triggers.files.{module}.OPEN_FILE_SETTLE", 0.3)
    with open(inbox / "log.txt", "w", buffering=1) as file:
        file.write("1\n")
        assert fired(await rig.until_events(1)) == [("log.txt", b"1\n")]


OVERFLOW = """
import os, sys
os.chdir(sys.argv[1])
open(".0", "w").close(), open(".1", "w").close()
for number in range(2 * int(open("/proc/sys/fs/inotify/max_queued_events").read())):
    os.utime(f".{number % 2}")
os.mkdir("new")
open("new/unheard.txt", "w").write("1")
"""


async def test_notices_that_the_kernel_drops_lose_no_file_and_no_folder(rig, monkeypatch):
    monkeypatch.setattr(source, "MIN_PAUSE", 600)
    inbox = rig.folder / "work/a/inbox"
    await rig.start(rig.agent(WATCH))
    await all_fired(rig, inbox)
    # This call keeps the interpreter's lock, so no thread empties the kernel's queue meanwhile.
    assert ctypes.PyDLL(None).system(shlex.join([sys.executable, "-c", OVERFLOW, str(inbox)]).encode()) == 0
    await rig.until_events(2)
    assert await all_fired(rig, inbox / "new") == [("new/unheard.txt", b"1")]


async def test_a_file_that_was_seen_to_be_gone_fires_when_it_is_put_back_during_downtime(rig, inbox):
    (inbox / "a.txt").write_text("1")
    await rig.until_events(1)
    await rig.stop()
    (inbox / "a.txt").unlink()
    await rig.start(rig.agent(WATCH))
    await all_fired(rig, inbox)
    await rig.stop()
    (inbox / "a.txt").write_text("1")
    await rig.start(rig.agent(WATCH))
    assert await all_fired(rig, inbox) == [("a.txt", b"1")] * 2


async def test_renames_of_rsync_and_editors(rig, inbox):
    (inbox / ".a.txt.Xy12").write_text("synced")
    (inbox / ".a.txt.Xy12").rename(inbox / "a.txt")
    await rig.until_events(1)
    (inbox / "a.txt").rename(inbox / "a.txt~")
    (inbox / "a.txt").write_text("synced")
    (inbox / "a.txt~").unlink()
    os.link(inbox / "a.txt", inbox / "linked.txt")
    assert await all_fired(rig, inbox) == [("a.txt", b"synced"), ("linked.txt", b"synced")]


async def test_a_folder_moved_in_and_a_root_made_anew(rig, inbox):
    (rig.folder / "out/deep").mkdir(parents=True)
    (rig.folder / "out/deep/a.txt").write_text("1")
    (rig.folder / "out").rename(inbox / "in")
    await rig.until_events(1, timeout=2)
    shutil.rmtree(rig.folder / "work")
    await asyncio.sleep(0.15)
    (inbox / "in/deep").mkdir(parents=True)
    (inbox / "in/deep/a.txt").write_text("1")
    await rig.until_events(2, timeout=2)
    assert await all_fired(rig, inbox) == [("in/deep/a.txt", b"1")] * 2


async def test_a_root_that_was_away_fires_nothing_again(rig, inbox):
    (inbox / "a.txt").write_text("1")
    await rig.until_events(1)
    inbox.rename(rig.folder / "away")
    await asyncio.sleep(0.2)
    (rig.folder / "away").rename(inbox)
    assert await all_fired(rig, inbox) == [("a.txt", b"1")]


async def test_files_come_back_with_a_folder_that_was_moved_out_and_in_a_root_that_was_swapped(rig, inbox):
    (inbox / "batch").mkdir()
    (inbox / "batch/a.txt").write_text("1")
    await rig.until_events(1)
    (inbox / "batch").rename(rig.folder / "done")
    await all_fired(rig, inbox)
    (rig.folder / "done").rename(inbox / "batch")
    assert await all_fired(rig, inbox) == [("batch/a.txt", b"1")] * 2
    shutil.copytree(inbox / "batch", rig.folder / "next/batch")
    inbox.rename(rig.folder / "yesterday")
    (rig.folder / "next").rename(inbox)
    assert await all_fired(rig, inbox) == [("batch/a.txt", b"1")] * 3


async def test_an_unreadable_folder_is_reported_and_is_not_an_empty_one(rig, inbox):
    await rig.hear_problems()
    (inbox / "a.txt").write_text("1")
    await rig.until_events(1)
    await rig.stop()
    inbox.rename(rig.folder / "away")
    inbox.symlink_to("x" * 300)  # Unlike permissions, this stops root too.
    await rig.start(rig.agent(WATCH))
    assert "cannot read inbox" in (await until(rig.problems))[0].detail
    (rig.folder / "away/a.txt").touch()
    inbox.unlink()
    (rig.folder / "away").rename(inbox)
    assert await all_fired(rig, inbox) == [("a.txt", b"1")]


async def test_files_from_before_the_start_and_from_downtime_fire_once(rig):
    inbox = rig.folder / "work/a/inbox"
    inbox.mkdir(parents=True)
    (inbox / "before.txt").write_text("1")
    await rig.start(rig.agent(WATCH))
    await rig.until_events(1)
    await rig.stop()
    (inbox / "during.txt").write_text("2")
    await rig.start(rig.agent(WATCH))
    assert await all_fired(rig, inbox) == [("before.txt", b"1"), ("during.txt", b"2")]


async def test_a_change_that_nothing_announces_is_swept_up(rig, monkeypatch):
    monkeypatch.setattr(source, "MIN_PAUSE", 0.1)
    (rig.folder / "work/a/inbox").mkdir(parents=True)
    (rig.folder / "other-name").write_text("1")
    os.link(rig.folder / "other-name", rig.folder / "work/a/inbox/a.txt")
    await rig.start(rig.agent(WATCH))
    await rig.until_events(1)
    (rig.folder / "other-name").write_text("2")
    assert fired(await rig.until_events(2)) == [("a.txt", b"1"), ("a.txt", b"2")]


async def test_odd_names_and_special_files(rig, inbox):
    os.mkfifo(inbox / "pipe.txt")
    (inbox / "dangling.txt").symlink_to("nowhere")
    long = inbox.joinpath(*["d" * 200] * 15)
    long.mkdir(parents=True)
    for path in (
        inbox / os.fsdecode(b"\xff.txt"),
        inbox / os.fsdecode(b"\xfe.txt"),
        inbox / "a\nb.TXT",
        long / "a.txt",
    ):
        path.write_text("x")
    await rig.until_events(4)
    await rig.start(rig.agent(WATCH))
    assert len(await all_fired(rig, inbox)) == 4


async def test_a_link_does_not_lead_out_of_the_workspace(rig, inbox):
    await rig.hear_problems()
    (rig.folder / "private").write_text("not for agents")
    (inbox / "link.txt").symlink_to(rig.folder / "private")
    (event,) = await rig.until_events(1)
    assert (event.fate, event.content) == ("skipped", None)
    assert rig.problems()[0].cause == "link"


async def test_a_large_file_goes_by_path(rig, inbox):
    with open(inbox / "large.txt", "wb") as file:
        file.truncate(scans.MAX_CONTENT + 1)
    (event,) = await rig.until_events(1)
    assert (event.fate, event.content, event.data["size"]) == ("accepted", None, scans.MAX_CONTENT + 1)


async def test_own_writes_fire_only_for_others_and_only_that_once(rig):
    inbox = rig.folder / "work/a/inbox"
    await rig.start(rig.agent(WATCH), rig.agent(WATCH | {"watch": f"{inbox}/*.txt"}, name="b"))
    await rig.store.write(
        watched_files.record_agent_write, "a", str(inbox / "a.txt"), hashlib.sha256(b"own").hexdigest(), 3
    )
    (inbox / "a.txt").write_text("own")
    (event,) = await rig.until_events(1)
    await asyncio.sleep(0.3)
    assert [(run.agent, run.depth) for run in rig.runs()] == [("b", 4)]
    assert event.data["path"] == str(inbox / "a.txt")
    (inbox / "a.txt").unlink()
    (inbox / "a.txt").write_text("own")
    await rig.until_events(3)
    assert sorted((run.agent, run.depth) for run in rig.runs()[1:]) == [("a", 0), ("b", 0)]


async def work_next_run(rig, command, seconds, write):
    """Journal a shell call of this length, in which the file is written."""
    run = await rig.claim()
    await rig.store.write(
        journal.append, run, ReplyEntry(stop="complete", calls=[["1", "shell", f'{{"command": "{command}"}}']])
    )
    await rig.store.write(journal.append, run, IntentEntry(call="0.0", tool="shell", effect="local"))
    began = time.monotonic()
    write()
    ms = round(1000 * (time.monotonic() - began + seconds))
    await rig.store.write(journal.append, run, ResultEntry(call="0.0", text="", ms=ms + 100))
    await rig.end(run.id)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "seconds", "name", "loops"),
    [
        ("./make-another", 0, lambda step: f"n{step}.txt", True),
        ("sleep 5; date >> inbox/seed.txt", 5, lambda step: "seed.txt", True),
        ("./convert", 5, lambda step: "seed" + ".out" * (step + 1) + ".txt", True),
        ("wc inbox/*; sleep 5", 5, lambda step: f"order{step}.txt", False),
        ("cat inbox/seed.txt; sleep 5", 5, lambda step: "seed.txt", False),
    ],
)
async def test_loops_through_commands_stop_and_streams_from_outside_do_not(rig, inbox, command, seconds, name, loops):
    (inbox / "seed.txt").write_text("seed")
    for step in range(11):
        await rig.until_events(step + 1)
        await work_next_run(rig, command, seconds, lambda step=step: (inbox / name(step)).write_text(str(step)))
    events = await rig.until_events(12)
    assert [event.fate for event in events] == ["accepted"] * 11 + ["skipped" if loops else "accepted"]
    assert [run.depth for run in rig.runs()] == (list(range(11)) if loops else [0] * 12)


async def test_two_nodes_fire_each_file_once(rig, other_node, inbox):
    await other_node.start(rig.agent(WATCH))
    for number in range(300):
        (inbox / f"{number}.txt").write_text(str(number))
    await rig.until_events(300)
    assert sorted(await all_fired(rig, inbox)) == sorted((f"{n}.txt", str(n).encode()) for n in range(300))


async def test_files_stay_outside_a_full_queue(rig, monkeypatch):
    monkeypatch.setattr("wakeful.triggers.files.watch.RETRY_DELAY", 0.1)
    monkeypatch.setattr("wakeful.triggers.backpressure.RECOUNT_INTERVAL", 0.05)
    backpressure = Backpressure(rig.store, max_queued=2)
    service = source.WatchSource(SourceContext(rig.store, Secrets({}), backpressure, (), Roster(rig.store)))
    await service.configure({"a": rig.agent(WATCH)})
    for number in range(3):
        (rig.folder / f"work/a/inbox/{number}.txt").write_text("x")
    await rig.until_events(2)
    await asyncio.sleep(0.3)
    assert len(rig.events()) == 2
    await rig.end(rig.runs()[0].id)
    await rig.until_events(3)
    await service.close()


async def test_many_watches_take_few_threads_and_descriptors(rig):
    threads, descriptors = threading.active_count(), len(os.listdir("/proc/self/fd"))
    await rig.start(*(rig.agent(WATCH, name=f"a{number}") for number in range(200)))
    (rig.folder / "work/a199/inbox/a.txt").write_text("x")
    assert [event.agent for event in await rig.until_events(1)] == ["a199"]
    assert threading.active_count() - threads < 20
    assert len(os.listdir("/proc/self/fd")) - descriptors < 30


TREE = ["a.pdf", "in/a.pdf", "in/B.PDF", "in/c.png", "in/x/d.pdf", "in/old/e.pdf", "in/.hid/f.pdf", "in/.g.pdf"]
TREE += ["in/~$h.pdf", "in/i.pdf.part", "in/j.pdf~"]


@pytest.mark.parametrize(
    ("trigger", "expected"),
    [
        ({"watch": "*.pdf"}, "a.pdf"),
        ({"watch": "./in/*.pdf"}, "in/B.PDF in/a.pdf"),
        ({"watch": "in/*"}, "in/B.PDF in/a.pdf in/c.png"),
        ({"watch": "in/*.{png,part}"}, "in/c.png in/i.pdf.part"),
        ({"watch": ["in/c.png", "in/x", "in/old/"]}, "in/c.png in/old/e.pdf in/x/d.pdf"),
        ({"watch": "in/*/*.pdf"}, "in/old/e.pdf in/x/d.pdf"),
        ({"watch": "**/*.pdf", "ignore": ["in/old/**", "a.*"]}, "in/B.PDF in/x/d.pdf"),
        ({"watch": "in/**", "ignore": ["old", "in/x/", "*.png"]}, "in/B.PDF in/a.pdf"),
    ],
)
async def test_what_patterns_mean(rig, trigger, expected):
    agent = rig.agent(trigger, name="odd[name]")
    for name in TREE:
        (agent.workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (agent.workspace / name).touch()
    scope = Scope(agent.workspace, agent.triggers[0])
    assert sorted(map(scope.shown, scans.scan(scope).files)) == expected.split()
    assert sorted(name for name in TREE if scope.wants_file(str(agent.workspace / name))) == expected.split()
