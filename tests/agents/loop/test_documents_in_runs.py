"""Documents and pictures as a model gets them from events and tools."""

import base64
import io
import json
import re

import httpx
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from PIL import Image

from support.home import HOOK, HOOK_SECRET, until
from support.model_server import call, calls, fail, finish
from support.office_files import archive, docx, image, mail, scan, text_pdf
from wakeful.agents.models.attachments import MAX_FILES
from wakeful.state.queue import admin, inbox
from wakeful.state.queue.inbox import Arrival, event_data

SEES = 'attachments = ["image", "pdf"]'
CHEAP = {"usage": (1000, 10)}


async def drop(home, files):
    """Queue one run for these files, as a watch does."""

    def accept(tx):
        for name, content in files.items():
            data = event_data("watch", "test", tx.now, path=name, size=len(content), media_type="")
            run_id = inbox.accept(tx, Arrival("a", "test", data, content=content, debounce=(0.01, 1))).run_id
        return run_id

    await home.start()
    return await home.settled(await home.store.write(accept))


async def upload(home, **request):
    if not home.daemon:
        await home.start()
    headers = {"Authorization": f"Bearer {HOOK_SECRET}"} | request.pop("headers", {})
    async with httpx.AsyncClient(trust_env=False, verify=False) as client:
        response = await client.post(f"{home.url}/hooks/a", headers=headers, **request)
    return await home.ended(response.json()["run_id"])


def pictures(request):
    found = re.findall(rb"data:image/\w+;base64,([\w+/=]+)", request.raw)
    return [Image.open(io.BytesIO(base64.b64decode(data))) for data in found]


def pdfs(request):
    return request.raw.count(b"data:application/pdf")


def paths(text):
    return list(dict.fromkeys(re.findall(r'read_file\(path="(result:[^"]+)"', text)))


async def test_a_watched_photo_goes_upright_scaled_and_without_exif_also_after_a_restart(home, model):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "Maker"
    home.settings(tables=SEES)
    home.agent(tools=["ask"], triggers=[{"watch": "*.jpg", "settle": "0.05s"}])
    home.write("work/a/photo.jpg", "").write_bytes(image("JPEG", (4000, 2000), exif=exif))
    model.script(call("ask", question="Keep it?").but(**CHEAP), finish().but(**CHEAP))
    await home.start()
    run_id = await until(lambda: home.store.read(lambda tx: tx.value("SELECT id FROM runs WHERE status = 'waiting'")))
    await home.restart()
    await home.store.write(admin.decide, run_id, "answered", "Yes.")
    assert (await home.ended(run_id)).status == "done"
    before, after = model.requests
    [photo] = pictures(after)
    assert photo.size == (784, 1568) and not photo.getexif() and before.messages == after.messages[:2]


@pytest.mark.parametrize(("pages", "models", "attached"), [(1, SEES, 1), (13, SEES, 0), (1, "", 0)])
async def test_a_pdf_goes_as_text_and_where_that_is_cheap_as_itself(home, model, pages, models, attached):
    home.settings(tables=models, context=1_000_000)
    home.agent(budget={"usd": 0.08})
    model.script(finish())
    run = await drop(home, {"a.pdf": text_pdf(*(f"Total {n}" for n in range(1, pages + 1)))})
    [request] = model.requests
    assert run.status == "done" and f"Total {pages}" in request.text and pdfs(request) == attached


@pytest.mark.parametrize("word", ["total ", "合計 "])
async def test_a_file_whose_text_the_budget_cannot_reserve_is_cut(home, model, word):
    home.agent(budget={"usd": 0.03})
    model.script(finish())
    assert (await drop(home, {"a.txt": (word * 20_000).encode()})).status == "done"
    assert word * 500 in model.requests[0].text and paths(model.requests[0].text)


async def test_a_pdf_with_a_secret_goes_only_as_redacted_text(home, model):
    home.settings(tables=SEES)
    home.agent(triggers=[HOOK])
    model.script(finish())
    await upload(home, content=text_pdf(f"Key {HOOK_SECRET}"))
    assert "Key [secret HOOK_SECRET]" in model.requests[0].text and not pdfs(model.requests[0])


@pytest.mark.parametrize("refusal", [fail(400, {"error": {"message": "The PDF is not valid"}}), fail(404)])
async def test_a_model_that_refuses_a_pdf_or_a_fallback_that_takes_none_has_its_text(home, model, refusal):
    home.settings(tables=f'{SEES}\n[models."lab:blind"]\ninput_usd = 1\noutput_usd = 1')
    home.agent(model=["lab:small", "lab:blind"])
    model.script(refusal, finish())
    assert (await drop(home, {"a.pdf": text_pdf("Total 42")})).status == "done"
    assert [pdfs(request) for request in model.requests] == [1, 0] and "Total 42" in model.requests[1].text


async def test_pictures_that_the_budget_cannot_reserve_are_named_and_stay_out_after_a_restart(home, model):
    home.settings(tables=SEES)
    home.agent(tools=["ask"], budget={"usd": 0.035})
    model.script(call("ask", question="Enough?").but(**CHEAP), finish().but(**CHEAP))
    run = await drop(home, {"scan.pdf": scan(4)})
    await home.restart()
    await home.store.write(admin.decide, run.id, "answered", "Yes.")
    assert (await home.ended(run.id)).status == "done"
    for request in model.requests:
        assert len(pictures(request)) == 2 and request.text.count("budget cannot pay") == 2
    assert "page 3" in (await home.journal(run, "warning"))[0].text


@pytest.mark.slow
async def test_each_file_of_a_batch_is_labelled_or_named_and_readable(home, model, monkeypatch):
    monkeypatch.setattr("wakeful.agents.prompt.event_files.MAX_FILES_SHOWN", 25)
    home.settings(tables=SEES)
    home.agent(tools=[])
    model.respond = lambda request: finish() if request.results else call("read_file", path=paths(request.text)[-1])
    await drop(home, {f"{n}.pdf": text_pdf(f"Total {n};") for n in range(30)})
    first, second = model.requests
    labels = re.findall(r"\[The file '(\d+)\.pdf' \(application/pdf\):\]", first.text)
    assert labels == [str(n) for n in range(MAX_FILES)] and pdfs(first) == MAX_FILES
    assert all(f"Total {n};" in first.text for n in range(25)) and first.text.count("It is left out here") == 5
    assert "Total 29;" in second.results[0]


@pytest.mark.slow
async def test_a_long_run_keeps_its_newest_pictures_within_what_a_request_carries(home, model):
    home.settings(tables=SEES, context=1_000_000)
    home.agent()
    home.write("work/a/scan.pdf", "").write_bytes(scan(30))
    reads = [call("read_file", path="scan.pdf", pages=f"{n}-{n + 4}") for n in range(1, 30, 5)]
    model.script(*(step.but(**CHEAP) for step in (*reads, finish())))
    assert (await home.run()).status == "done"
    assert [len(pictures(request)) for request in model.requests] == [0, 5, 10, 15, 20, 10, 15]
    last = model.requests[-1].text
    assert last.count("newer files have taken its place") == 15 and "page 30' (image/png):]" in last


async def test_a_posted_mail_is_read_and_so_is_its_attachment(home, model):
    home.settings(tables=SEES)
    home.agent(tools=[], triggers=[HOOK | {"filter": "contains(body, 'Subject: Invoice')"}])
    raw = mail("Please pay.", {"bill.pdf": text_pdf("Total 42"), "scan.pdf": scan(6)})

    def respond(request):
        read = call("read_file", path=paths(request.text)[0], part="scan.pdf", pages="6")
        return (finish() if request.results else read).but(**CHEAP)

    model.respond = respond
    assert (await upload(home, content=raw)).status == "done"
    first, second = model.requests
    assert "Please pay." in first.text and "Total 42" in first.text and "JVBERi" not in first.text
    assert (len(pictures(first)), len(pictures(second))) == (5, 6)


@pytest.mark.parametrize("fields", ["Received: 3 January", "Message-ID: 17", "Received: from the bank"])
async def test_a_posted_note_with_the_field_names_of_a_mail_keeps_all_its_fields(home, model, fields):
    home.agent(triggers=[HOOK])
    model.script(finish())
    await upload(home, content=f"From: Acme\n{fields}\nAmount: 400\n", headers={"content-type": "text/plain"})
    assert "Amount: 400" in model.requests[0].text


@pytest.mark.parametrize("name", ["bill.eml", "bill.txt"])
async def test_a_mail_that_is_labelled_as_plain_text_is_read_as_a_mail(home, model, name):
    home.agent(triggers=[HOOK])
    model.script(finish())
    await upload(home, files={"file": (name, mail("Please pay.", {"bill.pdf": text_pdf("Total 42")}), "text/plain")})
    assert "Total 42" in model.requests[0].text


async def test_each_upload_of_a_form_is_read(home, model):
    home.settings(tables=SEES)
    home.agent(tools=[], triggers=[HOOK])
    uploads = {"a.docx": docx("Offer 7"), "b.png": image(), "c.zip": archive({"d.txt": "Inside"})}

    def respond(request):
        return finish() if request.results else call("read_file", path=paths(request.text)[2], part="d.txt")

    model.respond = respond
    await upload(home, data={"note": "Urgent"}, files=[("file", pair) for pair in uploads.items()])
    first, second = model.requests
    assert "Urgent" in first.text and "Offer 7" in first.text and len(pictures(first)) == 1
    assert second.results == ["Inside"]


async def test_an_agent_with_only_http_pages_a_cut_result_and_sees_a_page_of_a_pdf(home, model):
    bodies = {"/long": "".join(f"line {n}\n" for n in range(9000)).encode(), "/a": text_pdf("One", "Two")}

    async def serve(request):
        return web.Response(body=bodies[request.path])

    def respond(request):
        if not request.results:
            return calls(*(("http", {"url": str(server.make_url(path))}) for path in bodies))
        long, pdf = paths(request.text)[:2]
        reads = [{"path": long, "offset": 5000, "limit": 1}, {"path": pdf, "pages": "2"}, {"path": "private.txt"}]
        return finish() if len(request.results) > 2 else calls(*(("read_file", read) for read in reads))

    home.settings(tables=SEES)
    home.write("work/a/private.txt", "private")
    model.respond = respond
    async with RawTestServer(serve, host="127.0.0.1") as server:
        home.agent(tools=["http"], network=[f"127.0.0.1:{server.port}"])
        assert (await home.run()).status == "done"
    _, pdf, line, _, refused = model.requests[-1].results
    assert [request.tools for request in model.requests[:2]] == [["http", "finish"], ["http", "finish", "read_file"]]
    assert "Two" in pdf and line.startswith("line 499") and "only `result:` paths" in refused
    assert len(pictures(model.requests[-1])) == 1


async def test_an_agent_without_tools_pages_a_long_file(home, model):
    home.agent(tools=[])
    model.respond = lambda request: (
        finish() if request.results else call("read_file", path=paths(request.text)[0], offset=5001, limit=1)
    )
    await drop(home, {"a.csv": "".join(f"row {n};Größe\n" for n in range(9000)).encode("utf-16")})
    assert "row 5000;" not in model.requests[0].text and model.requests[1].results[0].startswith("row 5000;Größe\n")


async def test_a_long_web_page_is_cut_at_its_end_and_says_where_it_goes_on(home, model):
    async def serve(request):
        return web.Response(text="".join(f"<p>Paragraph {n}.</p>" for n in range(2000)), content_type="text/html")

    def respond(request):
        if len(request.results) == 1:
            return call("read_file", path=paths(request.text)[0], offset=re.search(r"offset=(\d+)", request.text)[1])
        return finish() if request.results else call("http", url=str(server.make_url("/")))

    model.respond = respond
    async with RawTestServer(serve, host="127.0.0.1") as server:
        home.agent(tools=["http"], network=[f"127.0.0.1:{server.port}"])
        await home.run()
    first, second = model.requests[-1].results
    assert "Paragraph 900." in first and "Paragraph 1999." not in first
    assert all(f"Paragraph {n}." in first + second for n in range(1500))


async def test_a_file_that_comes_as_an_answer_can_be_read(home, model):
    home.agent(tools=["ask"], history="keep", triggers=[HOOK])
    model.script(call("ask", question="Which offer?"))
    model.respond = lambda request: finish() if request.results[1:] else call("read_file", path=paths(request.text)[0])
    await home.start()
    await home.settled((await home.post()).json()["run_id"])
    await upload(home, content=docx("Offer 7"))
    assert "Offer 7" in model.requests[-1].results[1]


async def test_a_pdf_that_an_earlier_release_attached_is_sent_as_it_was(home, model):
    def as_it_was(tx):
        body = json.loads(tx.value("SELECT body FROM journal WHERE kind = 'prompt'"))
        del body["attachments"][0]["pages"]
        tx.execute("UPDATE journal SET body = :body WHERE kind = 'prompt'", body=json.dumps(body))

    home.settings(tables=SEES)
    home.agent(tools=["ask"])
    model.script(call("ask", question="Book it?"), finish())
    run = await drop(home, {"a.pdf": text_pdf("Total 42")})
    await home.store.write(as_it_was)
    await home.store.write(admin.decide, run.id, "answered", "Yes.")
    await home.ended(run.id)
    assert pdfs(model.requests[1]) == 1 and "[The file" not in model.requests[1].text


async def test_a_fetched_document_is_readable_only_in_its_own_thread(home, model):
    async def serve(request):
        return web.Response(body=text_pdf("Total 42"))

    async with RawTestServer(serve, host="127.0.0.1") as server:
        home.agent(tools=["http", "read_file"], network=[f"127.0.0.1:{server.port}"])
        model.script(call("http", url=str(server.make_url("/"))), finish())
        await home.run()
    [path] = paths(model.requests[-1].text)
    for thread, expected in (("main", "Total 42"), ("other", "no stored")):
        model.script(call("read_file", path=path), finish())
        await home.run(thread=thread)
        assert expected in model.requests[-1].results[0]
