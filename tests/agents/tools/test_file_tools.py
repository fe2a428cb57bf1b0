import asyncio
import hashlib
import os
import re
import threading

import pytest

from support.office_files import text_pdf
from support.tool_calls import Files
from wakeful.agents import ToolError
from wakeful.agents.tools.files import replaced


@pytest.fixture
def files(tmp_path):
    (tmp_path / ".env").write_text("PRIVATE=1")
    return Files(tmp_path)


async def test_each_write_is_announced_before_it_happens(files):
    await files("write", path="a/b.txt", content="one\n")
    await files("write", path="a/b.txt", content="two\n", append=True)
    await files("edit", path="a/b.txt", old_text="one", new_text="1")
    await files("move", source="a", destination="done/")
    assert await files("read", path="done/a/b.txt") == "1\ntwo\n"
    steps = [
        ("a/b.txt", b"one\n", None),
        ("a/b.txt", b"one\ntwo\n", b"one\n"),
        ("a/b.txt", b"1\ntwo\n", b"one\ntwo\n"),
        ("done/a/b.txt", b"1\ntwo\n", None),
    ]
    assert files.harness.announced == [
        (files.root / at, hashlib.sha256(new).hexdigest(), old) for at, new, old in steps
    ]
    assert [files.tools["write"].effect_of({"append": append}) for append in (False, True)] == ["idempotent", "local"]


@pytest.mark.parametrize(
    "path", ["../../.env", "{home}/.env", "link", "up/.env", "x/../../../.env", "../ab/x", "loose"]
)
async def test_nothing_outside_is_reached(files, path):
    files.put("mine", "x")
    (files.root / "link").symlink_to(files.home / ".env")
    (files.root / "loose").symlink_to(files.home / "new")
    (files.root / "up").symlink_to(files.home)
    path = path.format(home=files.home)
    for name, arguments in [
        ("read", {"path": path}),
        ("list", {"path": path}),
        ("search", {"path": path, "pattern": "."}),
        ("write", {"path": path, "content": "x"}),
        ("write", {"path": path, "content": "x", "append": True}),
        ("edit", {"path": path, "old_text": "1", "new_text": "2"}),
        ("move", {"source": "mine", "destination": path}),
    ]:
        with pytest.raises(ToolError, match="outside the workspace"):
            await files(name, **arguments)
    assert await files("search", pattern="PRIVATE") == "[No line matches.]"
    assert (files.home / ".env").read_text() == "PRIVATE=1"


async def test_a_link_swapped_in_during_a_call_leads_nowhere(files):
    files.put("real/.env", "harmless")
    (files.root / "link").symlink_to(files.home)
    stop = threading.Event()

    def swap():
        while not stop.is_set():
            for name in ("real", "link"):
                os.rename(files.root / name, files.root / "door")
                os.rename(files.root / "door", files.root / name)

    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        seen = await asyncio.gather(*(files("read", path="door/.env") for _ in range(500)), return_exceptions=True)
    finally:
        stop.set()
        swapper.join()
    assert all(result == "harmless" or isinstance(result, ToolError) for result in seen)


async def test_protected_paths_and_skills_are_read_only(files):
    files.put("tests/test_a.py", "kept")
    files.put("sub/uv.lock", "kept")
    files.put("mine", "x")
    files.put("../../skills/s/SKILL.md", "kept")
    files.put(".git/config", "kept")
    (files.root / "alias").symlink_to("tests")
    for path in (
        ".git/config",
        "tests/test_a.py",
        "alias/test_a.py",
        "sub/uv.lock",
        str(files.home / "skills/s/SKILL.md"),
    ):
        assert await files("read", path=path) == "kept"
        with pytest.raises(ToolError, match=r"protected|outside"):
            await files("write", path=path, content="x")
    for source, destination in [("tests", "t"), ("sub", "other"), ("mine", "tests/conftest.py"), ("mine", "new.lock")]:
        with pytest.raises(ToolError, match="protected"):
            await files("move", source=source, destination=destination)


@pytest.mark.parametrize(
    "text", ["".join(f"line {n}\n" for n in range(900)), "a\n" + "é0123456" * 900 + "\nb", "x" * 1840 + "\n" * 3000]
)
@pytest.mark.parametrize("path", ["big", "result:1"])
async def test_following_the_footers_gives_the_whole_text(files, text, path):
    files.put("big", text)
    files.harness.stored["result:1"] = text
    whole, onward = "", {}
    while True:
        page = await files("read", path=path, **onward)
        assert len(page) <= files.harness.page_size
        footer = re.search(r"(\n\[Line \d+ goes on|\[Lines \d+ to \d+)\. Read on with (.*)\.\]$", page)
        whole += page[: footer.start()] if footer else page
        if not footer:
            break
        onward = dict(pair.split("=") for pair in footer[2].split(", "))
    assert whole == text


async def test_a_window_of_lines_and_no_part_of_a_secret(files):
    files.put("a", "1\n2\n3\nkey hunter2-hunter2")
    assert await files("read", path="a", offset=2, limit=2) == "2\n3\n[Lines 2 to 3. Read on with offset=4.]"
    assert "hunter" not in await files("read", path="a", offset=4, column=6)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
async def test_a_file_keeps_its_encoding_and_line_endings(files, encoding):
    files.put("a.csv", "name;Größe\r\nMüller;12 €\r\n".encode(encoding))
    (files.root / "a.csv").chmod(0o750)
    *notes, first, second = (await files("read", path="a.csv")).splitlines(keepends=True)
    assert first + second == "name;Größe\nMüller;12 €\n" and len(notes) == (encoding == "cp1252")
    assert await files("search", pattern="müller") == "a.csv:2: Müller;12 €"
    await files("edit", path="a.csv", old_text="Größe\nMüller", new_text="Größe\nJäger")
    await files("write", path="a.csv", content="Öz;3\n", append=True)
    assert (files.root / "a.csv").read_bytes() == "name;Größe\r\nJäger;12 €\r\nÖz;3\r\n".encode(encoding)
    assert (files.root / "a.csv").stat().st_mode & 0o777 == 0o750


async def test_a_pdf_is_read_as_its_text(files):
    files.put("a.pdf", text_pdf("Total 42", ""))
    assert "[Page 1]\nTotal 42\n[Page 2]\n[No text" in await files("read", path="a.pdf")
    files.put("b.pdf", "%PDF-1.4\n")
    with pytest.raises(ToolError, match="damaged"):
        await files("read", path="b.pdf")


@pytest.mark.parametrize("text", ["€5", "✓✓ →→ ░░", "# coding: latin1\né"])
async def test_valid_utf8_is_never_guessed_at(files, text):
    files.put("a", text)
    assert await files("read", path="a") == text


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("read", {"path": "missing"}, "does not exist"),
        ("read", {"path": "pipe"}, "pipe"),
        ("read", {"path": "image"}, "damaged"),
        ("read", {"path": "."}, "folder"),
        ("read", {"path": "a\0"}, "NUL"),
        ("read", {"path": "text", "offset": 9}, "past the end"),
        ("read", {"path": "result:9"}, "no stored"),
        ("write", {"path": "pipe", "content": "x", "append": True}, "pipe"),
        ("write", {"path": "text/x", "content": "x"}, "Not a directory"),
        ("edit", {"path": "text", "old_text": "a", "new_text": "b"}, "2 times"),
        ("edit", {"path": "text", "old_text": "z", "new_text": "b"}, "not in"),
        ("move", {"source": "image", "destination": "text"}, "already exists"),
        ("search", {"pattern": "("}, "regular expression"),
        ("search", {"pattern": "((a{999}){999}){999}"}, "regular expression"),
    ],
)
async def test_a_refusal_names_its_cause_and_loses_nothing(files, name, arguments, cause):
    files.put("text", "a a")
    files.put("image", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1" + bytes(range(256)) * 4)
    os.mkfifo(files.root / "pipe")
    with pytest.raises(ToolError, match=cause):
        await files(name, **arguments)
    assert sorted(os.listdir(files.root)) == ["image", "pipe", "text"]
    assert (files.root / "text").read_text() == "a a"


async def test_edits_at_the_same_time_all_count(files):
    files.put("a", "".join(f"<{n}>" for n in range(20)))
    await asyncio.gather(*(files("edit", path="a", old_text=f"<{n}>", new_text="x") for n in range(20)))
    assert await files("read", path="a") == "x" * 20


async def test_listing_and_searching_are_bounded(files):
    assert await files("list") == "[No files.]"
    for number in range(200):
        files.put(f"in/{number:03}.txt", "a" * 5000 + "! needle")
    files.put(".git/x.txt", "needle")
    assert await files("list") == ".git/\nin/"
    first = await files("list", pattern="*.txt")
    offset = int(re.search(r"offset=(\d+)", first)[1])
    assert (await files("list", pattern="*.txt", offset=offset)).startswith(f"in/{offset - 1:03}.txt (5,008 bytes)")
    assert await files("search", pattern="^(a+)+$") == "[No line matches.]"
    found = await files("search", pattern="needle", glob="*.{txt,md}")
    assert re.match(r"in/000.txt:1: \[from column \d+\] a+! needle", found)
    assert found.endswith("narrow the search.]")
    assert len(found) <= files.harness.page_size


def copy_path(result):
    return re.search(r'path="(.+?)"', result)[1]


@pytest.mark.parametrize("reading", [None, {"limit": 1}, {"offset": 2}, "before a change"])
async def test_content_that_the_run_has_not_seen_is_kept_when_it_is_replaced(files, reading):
    if reading == "before a change":
        files.put("a.md", "one\n")
        await files("read", path="a.md")
    files.put("a.md", "one\ntwo\n")
    if isinstance(reading, dict):
        await files("read", path="a.md", **reading)
    result = await files("write", path="a.md", content="new")
    assert "overwrote 8 bytes" in result and "one\ntwo" in files.harness.recorded
    assert await files("read", path=copy_path(result)) == "one\ntwo\n"
    # This is the attempt after a crash that came between the write and its result.
    assert await Files(files.home)("write", path="a.md", content="new") == result


async def test_content_that_the_run_has_read_or_written_is_replaced_without_remark(files):
    files.put("a.md", "one")
    await files("read", path="a.md")
    await files("edit", path="a.md", old_text="one", new_text="1")
    for content in ("two", "six"):
        assert await files("write", path="a.md", content=content) == "Wrote 3 characters to a.md."
    assert not (files.home / "state").exists()


async def test_an_unseen_file_that_is_too_large_to_keep_is_not_replaced(files):
    files.put("big", b"x" * (replaced.MAX_KEPT + 1))
    with pytest.raises(ToolError, match="was not replaced"):
        await files("write", path="big", content="new")
    assert (files.root / "big").stat().st_size > replaced.MAX_KEPT


async def test_the_path_of_a_copy_leads_nowhere_else(files):
    with pytest.raises(ToolError, match="does not exist"):
        await files("read", path="result:replaced/../../.env")


async def test_a_move_does_not_replace_a_file_that_appears_meanwhile(files):
    async def announce_write(path, digest):
        files.put("b", "theirs")

    files.put("a", "ours")
    files.harness.announce_write = announce_write
    with pytest.raises(ToolError, match="already exists"):
        await files("move", source="a", destination="b")
    assert (files.root / "b").read_text() == "theirs"


async def test_a_glob_with_a_million_combinations_is_refused(files):
    with pytest.raises(ToolError, match="combinations"):
        await files("list", pattern="{a,b}" * 20)
