import asyncio
import json
import subprocess
import sys

import pytest

from support.model_server import call, calls, fail, say
from wakeful.agents.models.messages import Reply, ToolCall, ToolResult, Usage, UserMessage


def continued(reply):
    return [UserMessage("Go."), reply, *(ToolResult(made, "sunny") for made in reply.calls), UserMessage("Go on.")]


def restarted(reply):
    native = json.loads(json.dumps(reply.native))
    return Reply(
        reply.text, [ToolCall(made.id, made.name, made.arguments) for made in reply.calls], reply.stop, None, native
    )


async def test_a_call_and_its_result(lab):
    reply = await lab.ask(call("lookup", city="Tromsø").but(text="Looking."))
    assert (reply.text, reply.stop, reply.native) == ("Looking.", "complete", None)
    assert [(made.name, json.loads(made.arguments)) for made in reply.calls] == [("lookup", {"city": "Tromsø"})]
    assert "".join(lab.heard) == ("Looking." if lab.streamed else "")
    assert (await lab.ask(say("Sunny."), continued(reply))).text == "Sunny."
    assert (lab.sent.system, lab.sent.tools, lab.sent.results) == ("Be brief.", ["lookup"], ["sunny"])
    assert lab.sent.max_tokens == 500


async def test_cached_tokens_have_their_own_price(lab):
    lab.configure(input_usd=2, output_usd=10, cache_read_usd=0.2)
    reply = await lab.ask(say("Hi.", usage=(1000, 50, 800)))
    assert reply.usage == Usage(1000, 50, 800, 0, 200 * 2000 + 800 * 200 + 50 * 10_000)


async def test_missing_usage_is_not_zero(lab):
    assert (await lab.ask(say("Hi.", usage=None))).usage is None


ODD = {
    "cut": (call("lookup").but(raw_arguments='{"city": "Os', finish_reason="length"), "cut"),
    "refused": (say("", finish_reason="content_filter"), "refused"),
    "empty": (say(""), "empty"),
    "blank": (say(" \n"), "empty"),
    "only thinking": (say("", thinking="Hm."), "empty"),
    "malformed arguments": (call("lookup").but(raw_arguments="{city: Oslo"), "complete"),
    "array for arguments": (call("lookup").but(raw_arguments="[1]"), "complete"),
    "NaN": (call("lookup").but(raw_arguments='{"city": NaN}'), "complete"),
    "no arguments": (call("lookup").but(raw_arguments=""), "complete"),
    "bad name": (call("look up.ö" * 20), "complete"),
    "same ids": (calls(("lookup", {}), ("lookup", {}), ("lookup", {})).but(call_id="a"), "complete"),
    "no ids": (calls(("lookup", {}), ("lookup", {})).but(call_id=""), "complete"),
    "NUL": (call("lookup", city="a\0b").but(text="a\0b", thinking="a\0b"), "complete"),
    "half a pair": (call("lookup", city="a\ud83db").but(text="a\ud83db"), "complete"),
}


async def test_odd_replies_can_be_stored_and_sent_back(lab):
    for case, (step, stop) in ODD.items():
        reply = await lab.ask(step)
        assert (reply.stop, len(reply.calls)) == (stop, len(step.calls)), case
        stored = "".join([reply.text, *(made.arguments for made in reply.calls)])
        assert b"\0" not in stored.encode() and "\\u0000" not in stored and "\\ud83d" not in stored, case
        assert (await lab.ask(say("Fine."), continued(reply))).text == "Fine.", case


async def test_cleaning_leaves_whole_pairs_and_backslashes(chat):
    reply = await chat.ask(call("lookup", city="😀 C:\\u0000"))
    assert json.loads(reply.calls[0].arguments) == {"city": "😀 C:\\u0000"}


async def test_a_restart_changes_no_byte(lab):
    lab.configure("lab:gpt-6.2-sol" if lab.api == "openai-responses" else "lab:small")
    reply = await lab.ask(call("lookup", city="Oslo").but(text="Looking.", thinking="Pondering."))
    assert "Oslo" not in str(reply.native) and "Looking" not in str(reply.native)
    await lab.ask(say("Fine."), continued(reply))
    before = lab.sent.raw
    await lab.models.close()
    await lab.ask(say("Fine."), continued(restarted(reply)))
    assert lab.sent.raw == before
    assert b"Pondering." in before


async def test_redacted_text_is_what_goes_back(lab):
    reply = restarted(await lab.ask(call("lookup", city="hunter22").but(text="hunter22", thinking="Hm.")))
    reply.text, reply.calls[0].arguments = "[secret PASSWORD]", '{"city": "[secret PASSWORD]"}'
    await lab.ask(say("Fine."), continued(reply))
    assert lab.sent.raw.count(b"[secret PASSWORD]") == 2 and b"hunter22" not in lab.sent.raw


async def test_a_paused_reply_is_sent_again(chat):
    chat.configure(provider={"api": "anthropic"})
    reply = await chat.ask(say("Searching.", finish_reason="pause_turn"))
    assert reply.stop == "paused"
    await chat.ask(say("Found."), [UserMessage("Go."), reply])
    assert chat.sent.messages[-1]["role"] == "assistant"


@pytest.mark.parametrize(
    ("reason", "stop"), [("schema_enforcement_failed", "malformed"), ("model_context_window_exceeded", "cut")]
)
async def test_calls_of_a_reply_that_went_wrong_are_not_to_be_run(chat, reason, stop):
    chat.configure(provider={"api": "anthropic"})
    assert (await chat.ask(call("lookup", city="Oslo").but(finish_reason=reason))).stop == stop


async def test_a_lax_server_is_understood(chat):
    message = {"tool_calls": [{"function": {"name": "lookup", "arguments": {"city": "Oslo"}}}]}
    body = {"choices": [{"message": message}], "usage": {"prompt_tokens": 9, "completion_tokens": 2}}
    reply = await chat.ask(fail(200, body))
    assert (reply.stop, reply.calls[0].arguments, reply.usage) == ("complete", '{"city": "Oslo"}', Usage(9, 2))


async def test_no_pool_limits_the_calls_in_flight(lab):
    everyone = asyncio.Barrier(120)

    async def respond(request):
        await everyone.wait()
        return say("Hi.")

    lab.server.respond = respond
    asks = [lab.models.ask(lab.name, lab.prefix, [UserMessage("Go.")], 50) for _ in range(everyone.parties)]
    assert {reply.text for reply in await asyncio.wait_for(asyncio.gather(*asks), 30)} == {"Hi."}


def test_importing_the_client_loads_no_model_library():
    code = "import sys, wakeful.agents.models.client; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pydantic_ai", "openai", "anthropic", "genai_prices", "aiohttp", "numpy"} & set(loaded)
