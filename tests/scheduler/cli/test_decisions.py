"""A decision is for one request, and shows exactly what will run."""

import re
import shlex

import pytest

from support.home import until
from support.model_server import call, finish
from wakeful.scheduler.invisible import escape_controls, exact_key, exact_text
from wakeful.state.queue import runs


async def asks(home, run_id, words):
    async def look():
        run = await home.store.read(runs.find, run_id)
        return run.status == "waiting" and words in run.detail

    await until(look)


@pytest.fixture
async def run(wakeful, home, model):
    home.agent(tools=["send"], approve=["send"])
    model.script(call("send", to="first"), call("send", to="second"), finish())
    return await home.run()


@pytest.mark.parametrize("report", ["status", "why a", "show RUN"])
async def test_a_printed_command_decides_only_its_own_call(wakeful, home, run, report):
    printed = await wakeful.text(*report.replace("RUN", run.id).split())
    command = shlex.split(re.search("wakeful (approve .*)", printed)[1])
    assert 'send({"to":"first"})' in await wakeful.text(*command)
    await asks(home, run.id, "second")
    await wakeful("show", run.id)
    assert "already approved, by the owner" in await wakeful.error(*command, code=1)
    assert (home.path / "sent.log").read_text() == "first\n"


async def test_a_bare_command_says_what_it_decided(wakeful, home, run):
    assert 'send({"to":"first"})' in await wakeful.text("approve", run.id)
    await asks(home, run.id, "second")
    assert (await wakeful.json("approve", run.id))["decided"]["arguments"] == {"to": "second"}
    assert (await home.ended(run.id)).status == "done"


async def test_a_call_that_is_asked_about_again_has_a_new_id(wakeful, home, model):
    home.agent(then="touch began; sleep 30", approve=["then"])
    model.script(finish("Paid\u200b."))
    run = await home.run()
    assert "Paid\\u200b." in await wakeful.text("show", run.id)
    first = (await wakeful.json("show", run.id))["request"]["call"]
    await wakeful("approve", run.id, "--call", first)
    await until((home.path / "began").exists)
    await home.restart()
    await asks(home, run.id, "again")
    assert "already approved" in await wakeful.error("approve", run.id, "--call", first, code=1)
    await wakeful("deny", run.id, "--call", f"{first}-2")


@pytest.mark.parametrize(
    "text",
    [
        "Grüße, Привет, 你好\u3000世界, مرحبا, שלום",
        "می\u200cخواهم क्\u200dष",
        "👩\u200d👩\u200d👧 ❤\ufe0f 1\ufe0f\u20e3 🏳\ufe0f\u200d🌈 👍🏽",
        "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
        "two\nlines\n",
    ],
)
def test_ordinary_text_stays_readable(text):
    assert exact_text(text) == escape_controls(text) == text


@pytest.mark.parametrize(
    "hidden", [*"\xad\u200b\u200c\u200d\u202e\u2060\u3164\ufe0f\ufeff\xa0\r\U000e0041\U000e0100", "❤\ufe0f\ufe0f"]
)
def test_invisible_characters_are_spelled_out(hidden):
    for shown in (exact_text(f"a{hidden}b"), exact_key(f"a{hidden}b"), exact_text([f"a{hidden}b"])):
        assert "\\" in shown and hidden not in shown


def test_no_two_values_look_alike():
    values = [None, "null", '"null"', 5, "5", True, "true", [], "[]", "", " ", "a", "a ", "a\n", "a\xad", "a\\u00ad"]
    assert len({exact_text(value).strip() for value in values}) == len(values)
