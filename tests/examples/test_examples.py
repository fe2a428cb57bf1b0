import csv
import hmac
import json
import shutil

import httpx
import pytest

from support.home import until
from support.model_server import call, calls, fail, finish
from wakeful.scheduler.admin import actions
from wakeful.scheduler.reports import history

DAY = 86400
INVOICE = {"vendor": "Harbour Paper Ltd", "number": "HP-2041", "date": "2027-01-12", "total": 108, "currency": "EUR"}


async def nth_run(home, agent, number):
    """The agent's run with this number, from 1, once it has ended or waits."""

    async def listed():
        runs = await home.store.read(history.runs, agent=agent)
        return len(runs) >= number and runs[-number]

    return await home.settled((await until(listed))["id"])


async def after(home, seconds, agent, number):
    await home.stop()
    home.clock.advance(seconds)
    await home.start()
    return await nth_run(home, agent, number)


def feed(*titles):
    items = "".join(f"<item><title>{title}</title><link>http://news.test/{title}</link></item>" for title in titles)
    return 200, f"<rss><channel>{items}</channel></rss>"


def to_chat(agent, variable, site):
    return [(f"agents/{agent}.md", "# notify", "notify"), (".env", f"# {variable}=", f"{variable}={site.url}/chat")]


async def test_the_digest_never_repeats_an_item_and_loses_none(home, example, site, model):
    feeds = ("feeds.txt", "https://peps.python.org/peps.rss", f"{site.url}/rss\n{site.url}/atom")
    example("digest", [feeds, *to_chat("digest", "DIGEST_CHAT", site)])
    entry = '<entry><id>1</id><title>Otters</title><link href="http://news.test/otters"/></entry>'
    site.pages = {"/rss": feed("Comets"), "/atom": (200, f'<feed xmlns="http://www.w3.org/2005/Atom">{entry}</feed>')}
    model.script(finish("Comets and otters."), fail(400), finish("Tides."))
    await home.start()
    assert (await after(home, DAY, "digest", 1)).status == "done"
    assert "Comets http://news.test/Comets\nOtters http://news.test/otters" in model.requests[0].text
    assert (await until(lambda: site.posts))[0][2]["result"] == "Comets and otters."
    assert (await after(home, DAY, "digest", 2)).status == "skipped"
    site.pages["/rss"] = feed("Tides", "Comets")
    assert (await after(home, DAY, "digest", 3)).status == "failed"
    assert (await after(home, DAY, "digest", 4)).status == "done"
    assert "news.test/Tides" in model.requests[-1].text
    assert "news.test/Comets" not in model.requests[-1].text


async def test_the_watchdog_speaks_only_on_change(home, example, site, model):
    example("watchdog", [("sites.txt", "https://example.org", site.url), *to_chat("watchdog", "ALERT_CHAT", site)])
    model.script(finish("It is down."), finish("It is back."))
    await home.start()
    statuses = []
    for number, answer in enumerate((200, 503, 503, 200), 1):
        site.pages["/"] = answer, ""
        statuses.append((await after(home, 300, "watchdog", number)).status)
        await until(lambda: len(site.posts) == statuses.count("done"))
    assert statuses == ["skipped", "done", "skipped", "done"]
    assert [f"{site.url}/ answers 503" in request.text for request in model.requests] == [True, True]
    assert [post[2]["result"] for post in site.posts] == ["It is down.", "It is back."]


async def test_triage_labels_only_after_approval(home, example, site, model):
    token = (".env", "# GITHUB_TOKEN=", "GITHUB_TOKEN=not-a-real-token")
    example("triage", [("tools/github.py", "https://api.github.com", site.url), token])
    model.script(call("label_issue", label="question"), call("label_issue", label="bug"), finish())
    await home.start()
    for action in ("closed", "opened"):
        issue = {"id": 901, "number": 7, "title": "It crashes"}
        body = json.dumps({"action": action, "issue": issue, "repository": {"full_name": "shop/site"}}).encode()
        signature = hmac.new(home.daemon.home.secrets.get("GITHUB_SECRET").encode(), body, "sha256").hexdigest()
        headers = {"Content-Type": "application/json", "X-Hub-Signature-256": f"sha256={signature}"}
        async with httpx.AsyncClient() as client:
            (await client.post(f"{home.url}/hooks/triage", content=body, headers=headers)).raise_for_status()
    run = await nth_run(home, "triage", 1)
    await home.store.write(actions.deny, home.daemon.home.secrets, run.id, "Crashes are bugs")
    await until(lambda: len(model.requests) == 2)
    assert ((await home.settled(run.id)).reason, site.posts) == ("approval", [])
    await home.store.write(actions.approve, run.id)
    assert (await home.ended(run.id)).status == "done"
    assert site.posts == [("/repos/shop/site/issues/7/labels", "Bearer not-a-real-token", {"labels": ["bug"]})]
    assert len(await home.store.read(history.runs)) == 1


async def test_each_invoice_is_booked_once(home, example, model):
    example("invoices", [("agents/invoices.md", "inbox/**/*", "inbox/**/*\n    settle: 50ms")])
    home.clock = None
    model.script(finish(output=INVOICE | {"date": "12 January"}), finish(output=INVOICE), finish(output=INVOICE))
    model.script(finish(output=INVOICE | {"vendor": "=1+1"}))
    await home.start()
    (inbox := home.path / "work/invoices/inbox").mkdir(parents=True, exist_ok=True)
    for number in (1, 2, 3):
        shutil.copy(home.path / "sample.txt", inbox / f"{number}.txt")
        assert (await nth_run(home, "invoices", number)).status == "done"
    assert "Invoice HP-2041" in model.requests[0].text
    rest = ["HP-2041", "2027-01-12", "108", "EUR"]
    ledger = list(csv.reader((home.path / "work/invoices/ledger.csv").read_text().splitlines()))
    assert ledger == [list(INVOICE), ["Harbour Paper Ltd", *rest], ["'=1+1", *rest]]
    model.script(call("read_file", path="ledger.csv"), finish("Two invoices.", files=["ledger.csv"]))
    report = await home.run("report")
    assert "Harbour Paper Ltd" in model.requests[-1].results[0]
    assert [file["name"] for file in (await home.store.read(history.run, report.id))["files"]] == ["ledger.csv"]


@pytest.mark.sandbox
async def test_the_upgrade_rests_and_is_done_only_when_its_tests_pass(home, example, model):
    def aware(module, function):
        source = f"from datetime import UTC, datetime\n{function}\n"
        return call("write_file", path=f"shop/{module}.py", content=source)

    example("upgrade")
    model.script(aware("orders", "def placed_at(): return datetime.now(UTC)"))
    model.script(call("shell", command="echo > tests/test_times.py"), finish("All done."))
    model.script(*(call("set_state", key="todo", value=step) for step in range(22)))
    model.script(aware("payments", "def paid_at(t): return datetime.fromtimestamp(t, UTC)"), finish("Now it is."))
    run = await home.run("upgrade")
    assert (run.status, run.reason, run.steps) == ("waiting", "rest", 25)
    await home.stop()
    home.clock.advance(6 * 3600 + 1)
    await home.start()
    run = await home.ended(run.id)
    assert (run.status, run.result) == ("done", "Now it is.")
    refused, passed = await home.journal(run, "verdict")
    assert "FAIL: test_payments" in refused.text
    assert "Ran 2 tests" in passed.text


async def test_the_coordinator_needs_its_workers_and_its_critic(home, example, site, model):
    example("research", [("agents/worker.md", "[en.wikipedia.org]", f'["127.0.0.1:{site.port}"]')])
    site.pages = {"/baltic": (200, "A few centimetres."), "/north": (200, "Several metres.")}

    def respond(request):
        if "Accept the report" in request.system:
            return finish("Good.") if "Sources:" in request.text else finish("Name the sources.", outcome="failed")
        if "http" in request.tools:
            sea = "baltic" if "baltic" in request.text else "north"
            return finish(request.results[0]) if request.results else call("http", url=f"{site.url}/{sea}")
        if not request.results:
            return calls(*((request.tools[0], {"task": sea}) for sea in ("baltic", "north")))
        return finish(" ".join(request.results[:2]) + " Sources: both pages." * ("Name the sources" in request.text))

    model.respond = respond
    run = await home.ended(await home.send("coordinator", "How do the tides differ?"))
    assert run.status == "done"
    assert all(part in run.result for part in ("A few centimetres.", "Several metres.", "Sources:"))
    runs = await home.store.read(history.runs)
    assert sorted(found["agent"] for found in runs) == ["coordinator", "critic", "critic", "worker", "worker"]
