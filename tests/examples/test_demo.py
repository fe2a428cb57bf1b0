import json
import os
import pty
import re
import signal
import subprocess
from pathlib import Path

import httpx
import pytest

from support.home import WAKEFUL
from support.model_server import call, fail, finish


@pytest.fixture
def scripted(model, monkeypatch):
    def respond(request):
        event = request.text.removeprefix(request.system)
        if "remember" not in request.tools:
            return finish(output={"lines": re.findall(r"Noted \w+", event)})
        name = re.findall("Maple|Harbour|Elm", event)[-1]
        if not request.results:
            return call("remember", title=f"Noted {name}", text="It came.")
        fields = {"customer": name, "item": "teapot", "quantity": 2, "vendor": name, "total": "1", "currency": "EUR"}
        return finish(output=fields)

    model.respond = respond
    monkeypatch.setenv("WAKEFUL_MODEL", "lab:small")
    monkeypatch.setenv("WAKEFUL_PROVIDERS__LAB__BASE_URL", model.url)


def demo(*words):
    return subprocess.run([*WAKEFUL, "demo", *words], capture_output=True, text=True, stdin=subprocess.DEVNULL)


def test_the_digest_reports_both_after_a_restart(scripted, monkeypatch, tmp_path):
    monkeypatch.setenv("WAKEFUL_DATABASE", f"sqlite:///{tmp_path}/the-users.db")
    ended = demo()
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert len(set(re.findall(r"as process (\d+)", ended.stdout))) == 2
    digest = ended.stdout.partition("of digest")[2]
    assert all(part in digest for part in ("Noted Maple", "Noted Harbour", "tokens", "$0"))
    assert not Path(re.search(r"temporary home (\S+)", ended.stdout)[1]).exists()
    assert list(tmp_path.iterdir()) == []


def test_a_run_that_is_not_done_fails_the_demo(scripted, model):
    model.script(fail(400))
    ended = demo("--json")
    assert ended.returncode == 1
    assert [(run["agent"], run["status"]) for run in json.loads(ended.stdout)] == [("orders", "failed")]


def test_a_missing_key_is_one_line(monkeypatch):
    monkeypatch.setenv("WAKEFUL_MODEL", "anthropic:claude-sonnet-5-6")
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    ended = demo()
    [line] = ended.stderr.splitlines()
    assert ended.returncode == 2
    assert "ANTHROPIC_API_KEY" in line


@pytest.mark.slow
def test_on_a_terminal_it_stays_up_for_more(scripted):
    ours, theirs = pty.openpty()
    with open(ours) as screen, subprocess.Popen([*WAKEFUL, "demo"], stdin=theirs, stdout=theirs) as process:
        os.close(theirs)

        def line_with(text):
            return next(line for line in screen if text in line)

        try:
            drop = line_with("echo 'INVOICE")
            with httpx.Client(trust_env=False, follow_redirects=True) as browser:
                page = browser.get(line_with("Or open the page").split()[-1])
            assert (page.status_code, page.url.path) == (200, "/")
            subprocess.run(drop, shell=True, check=True)
            line_with("of invoices")
            assert "remember" in line_with("→")
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0


@pytest.mark.model
@pytest.mark.timeout(1800)
def test_the_embedded_model_does_the_job():
    ended = demo("--json")
    assert ended.returncode == 0, ended.stdout + ended.stderr
    digest = json.dumps(json.loads(ended.stdout)[0]["output"])
    assert all(part in digest for part in ("Maple Cafe", "teapot", "Harbour Paper", "108"))
