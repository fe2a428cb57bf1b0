import asyncio
import socket
import time
from email.utils import formatdate

import pytest

from support.model_server import fail, hang_up, say, stall
from wakeful.agents.models.messages import ModelFaultError, UserMessage


def error(message="No.", **fields):
    return {"error": {"message": message, **fields}}


async def fault_of(lab, step):
    with pytest.raises(ModelFaultError) as caught:
        await lab.ask(step)
    return caught.value


FAULTS = {
    "rate limit": (fail(429), "passing", False),
    "server error": (fail(500), "passing", False),
    "overloaded": (fail(529, error(type="overloaded_error")), "passing", False),
    "request timeout": (fail(408), "passing", False),
    "bad key": (fail(401), "account", False),
    "forbidden": (fail(403), "account", False),
    "payment": (fail(402), "account", False),
    "quota": (fail(429, error(code="insufficient_quota")), "account", False),
    "credit": (fail(400, error("Your credit balance is too low")), "account", False),
    "overflow": (fail(400, error(code="context_length_exceeded")), "overflow", False),
    "llama.cpp overflow": (fail(400, error(type="exceed_context_size_error")), "overflow", False),
    "bad request": (fail(400), "rejected", False),
    "no such model": (fail(404), "rejected", False),
    "redirect": (fail(301, headers={"Location": "/elsewhere"}), "rejected", False),
    "error inside a 200": (fail(200, error("Upstream is down", code=502)), "passing", True),
    "page for a 200": (fail(200, "<html>Sign in</html>"), "passing", True),
    "nothing for a 200": (fail(200, {}), "passing", True),
    "array for a 200": (fail(200, []), "passing", True),
    "hang-up": (hang_up(), "passing", True),
}


async def test_faults_are_classified_after_one_request(lab):
    found = {}
    for case, (step, *_) in FAULTS.items():
        fault = await fault_of(lab, step)
        found[case] = (fault.kind, fault.billed)
    assert found == {case: expected[1:] for case, expected in FAULTS.items()}
    assert len(lab.server.requests) == len(FAULTS)


async def test_an_error_inside_a_200_is_read(chat):
    fault = await fault_of(chat, fail(200, error("Top up your account", code="insufficient_quota")))
    assert fault.kind == "account" and "Top up your account" in str(fault)


async def test_retry_after_in_every_form(lab):
    forms = [
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "1.5"}, 1.5),
        ({"retry-after-ms": "250"}, 0.25),
        ({"Retry-After": formatdate(time.time() + 600, usegmt=True)}, pytest.approx(600, abs=60)),
        ({"Retry-After": "9" * 30}, 86400),
        ({"Retry-After": "soon"}, None),
        ({"Retry-After": "nan"}, None),
    ]
    for headers, seconds in forms:
        assert (await fault_of(lab, fail(429, headers=headers))).retry_after == seconds, headers


async def test_a_page_becomes_one_short_line(lab):
    page = "<html><style>p{}</style>\n<h1>Bad gateway</h1>\n" + "<p>Sorry.</p>\n" * 500
    message = str(await fault_of(lab, fail(502, page)))
    assert message.startswith("lab:small: HTTP 502 Bad gateway Sorry.") and len(message) < 330


async def test_a_quoted_key_is_redacted(chat):
    chat.configure(provider={"api_key_env": "LAB"}, variables={"LAB": "sk-0123456789"})
    assert str(await fault_of(chat, fail(401, error("Bad key sk-0123456789")))).endswith("Bad key [secret LAB]")


async def test_a_stall_times_out(lab):
    lab.configure(timeout="100ms")
    fault = await fault_of(lab, stall())
    assert (fault.kind, fault.billed, str(fault)) == ("passing", True, "lab:small: no reply within 0.1s")


async def test_a_connection_never_made_costs_nothing(lab):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        lab.configure(provider={"base_url": f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"})
        fault = await fault_of(lab, say("Unheard."))
    assert (fault.kind, fault.billed) == ("passing", False)


async def test_a_full_context_window(lab):
    lab.server.context = 100
    with pytest.raises(ModelFaultError) as caught:
        await lab.ask(say("Unheard."), [UserMessage("word " * 200)])
    assert caught.value.kind == "overflow"


async def test_a_stream_that_breaks_off_is_no_reply(chat):
    chat.streamed = True
    chunk = '{"id":"1","object":"chat.completion.chunk","created":1,"model":"m","choices":[{"index":0,"delta":{"content":"Hal"}}]}'  # noqa: E501
    fault = await fault_of(chat, fail(200, f"data: {chunk}\n\n", {"Content-Type": "text/event-stream"}))
    assert (fault.kind, fault.billed) == ("passing", True)


async def test_cancelling_passes_through(lab):
    asking = asyncio.create_task(lab.ask(stall()))
    while not lab.server.requests:
        await asyncio.sleep(0.005)
    asking.cancel()
    with pytest.raises(asyncio.CancelledError):
        await asking


@pytest.mark.parametrize(("name", "kind"), [("nowhere:m", "rejected"), ("anthropic:claude-sonnet-5-6", "account")])
async def test_what_cannot_be_called_fails_before_any_request(chat, name, kind):
    with pytest.raises(ModelFaultError) as caught:
        await chat.models.prepare(name)
    assert caught.value.kind == kind
