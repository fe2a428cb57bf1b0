"""The `files` of `finish`, from the workspace to the run's end."""

import base64
import gzip
import io
import json
import os
import zipfile

import pytest

from support.home import HOOK_SECRET
from support.model_server import call, finish
from support.office_files import text_pdf
from support.run_states import column
from wakeful.agents.loop import hand_in
from wakeful.agents.tools.subagents import tool_name
from wakeful.scheduler.reports import history
from wakeful.state.queue import admin


async def kept(home, run):
    names = [file["name"] for file in (await home.store.read(history.run, run.id))["files"]]
    return {name: await home.store.read(history.file_content, run.id, name) for name in names}


def zipped(content):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", content)
    return packed.getvalue()


async def test_each_file_is_kept_once_under_a_safe_name_of_its_own(home, model):
    home.agent()
    paths = ["a/Report.csv", "b/report.csv", ".profile", 'x\n"y\u202e.txt', "é" * 120 + ".csv"]
    for path in paths:
        home.write(f"work/a/{path}", path)
    model.script(finish(files=[*paths, "./a/../a/Report.csv"]))
    names = ["Report.csv", "report (2).csv", "profile", "x__y_.txt", "é" * 100 + ".csv"]
    assert await kept(home, await home.run()) == {name: path.encode() for name, path in zip(names, paths, strict=True)}


async def test_an_unfit_file_is_an_error_that_the_model_can_mend(home, model, monkeypatch):
    monkeypatch.setattr(hand_in, "MAX_FILE", 1000)
    monkeypatch.setattr(hand_in, "MAX_TOTAL", 1500)
    home.agent()
    for name, size in (("big", 1001), ("one", 1000), ("sub/two", 1000)):
        home.write(f"work/a/{name}", "x" * size)
    workspace = home.path / "work/a"
    (workspace / "link").symlink_to("../../.env")
    os.mkfifo(workspace / "pipe")
    refused = [
        (["../../.env"], "outside the workspace"),
        (["link"], "outside the workspace"),
        ([str(home.path / ".env")], "outside the workspace"),
        (["one", "gone.csv"], "no file gone.csv"),
        (["sub"], "is a folder"),
        (["pipe"], "not a file"),
        (["big"], "larger than 1 kB"),
        (["one", "sub/two"], "1.5 kB together"),
        ([{"path": "one"}], "list of paths"),
        (["one"] * 51, "at most 50"),
    ]
    model.script(*(finish(files=files) for files, _ in refused), finish(files="one"))
    assert list(await kept(home, await home.run())) == ["one"]
    for (_, cause), result in zip(refused, model.requests[-1].results, strict=True):
        assert cause in result


async def test_a_secret_is_redacted_from_text_and_refuses_any_other_file(home, model):
    home.agent()
    text = f"key = {HOOK_SECRET}\n"
    home.write("work/a/notes.txt", text)
    mail = b"From: a@example.org\nContent-Transfer-Encoding: base64\n\n" + base64.encodebytes(zipped(text))
    packed = [text.encode("utf-16"), mail, gzip.compress(zipped(text))]
    for number, content in enumerate([*packed, zipped("no key")]):
        (home.path / f"work/a/{number}").write_bytes(content)
    model.script(*(finish(files=[str(number)]) for number in range(3)), finish(files=["notes.txt", "3"]))
    files = await kept(home, await home.run())
    assert files == {"notes.txt": b"key = [secret HOOK_SECRET]\n", "3": (home.path / "work/a/3").read_bytes()}
    assert ["holds a secret" in result for result in model.requests[-1].results] == [True] * 3


@pytest.mark.slow
async def test_a_secret_that_only_a_pdfs_text_shows_is_found(home, model):
    home.agent()
    written = f"({HOOK_SECRET})".encode()
    pdf = text_pdf(HOOK_SECRET)
    assert written in pdf
    home.write("work/a/report.pdf", "").write_bytes(pdf.replace(written, b"<%b>" % HOOK_SECRET.encode().hex().encode()))
    model.script(finish(files=["report.pdf"]), finish())
    assert await kept(home, await home.run()) == {}
    assert "holds a secret" in model.requests[1].results[0]


async def test_only_an_agent_with_files_can_hand_any_in(home, model):
    home.agent(tools=["memory"])
    home.write("work/a/private.txt", "text")
    model.script(finish(files=["private.txt"]), finish())
    assert await kept(home, await home.run()) == {}
    assert "files" not in json.dumps(model.requests[0].body["tools"][-1])
    assert "not files" in model.requests[1].results[0]


async def test_files_that_the_verifier_refused_are_not_kept(home, model):
    home.agent(verify="cat > seen; grep -q right out.txt", sandbox="none")
    write = [call("write_file", path="out.txt", content=content) for content in ("wrong", "right")]
    model.script(write[0], finish(files=["out.txt"]), write[1], finish(files=["out.txt"]))
    assert await kept(home, await home.run()) == {"out.txt": b"right"}
    assert await column(home.store, "SELECT content FROM run_files") == [b"right"]
    assert json.loads((home.path / "work/a/seen").read_text())["files"] == ["out.txt"]


async def test_files_stay_as_they_were_through_an_approval_a_restart_and_a_resume(home, model):
    home.agent(then="rm -f work/a/out.txt; test -e open", approve=["then"])
    file = home.write("work/a/out.txt", "approved")
    model.script(finish(files=["out.txt"]))
    run = await home.run()
    assert (run.reason, await kept(home, run)) == ("approval", {})
    file.write_text("changed meanwhile")
    await home.restart()
    for status in ("failed", "done"):
        await home.store.write(admin.decide, run.id, "approved")
        assert ((await home.ended(run.id)).status, await kept(home, run)) == (status, {"out.txt": b"approved"})
        if status == "failed":
            home.write("open", "")
            await home.store.write(admin.resume, run.id)
            assert await kept(home, await home.settled(run.id)) == {}
    assert len(model.requests) == 1


async def test_a_resumed_run_ends_with_its_new_files(home, model):
    home.agent()
    file = home.write("work/a/log", "half")
    model.script(finish(outcome="failed", files=["log"]), finish(files=["log"]))
    run = await home.run()
    assert (run.status, await kept(home, run)) == ("failed", {"log": b"half"})
    file.write_text("whole")
    await home.store.write(admin.resume, run.id)
    assert await kept(home, await home.ended(run.id)) == {"log": b"whole"}


@pytest.mark.parametrize("options", [{"dry_run": True}, {"dry_run": True, "canned": {}}])
async def test_a_run_that_only_pretends_to_write_can_finish(home, model, options):
    home.agent()
    model.script(call("write_file", path="new", content="x"), finish(files=["../b"]), finish(files=["new"]))
    run = await home.run(**options)
    assert (run.status, run.steps, await kept(home, run)) == ("done", 3, {})


async def test_a_sub_agents_files_stay_with_its_own_run(home, model):
    home.agent(tools=["agent:b"])
    home.agent("b")
    home.write("work/b/part.csv", "1")
    model.script(call(tool_name("b"), task="Make it."), finish(files=["part.csv"]), finish())
    assert await kept(home, await home.ended(await home.send())) == {}
    assert "part.csv" in model.requests[-1].results[0]
    [child] = await home.store.read(history.runs, agent="b")
    assert await home.store.read(history.file_content, child["id"], "part.csv") == b"1"
