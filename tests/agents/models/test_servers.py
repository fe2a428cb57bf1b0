"""Finish reasons, errors and rules for requests, in the words of real servers."""

import asyncio
import json
import re

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from support.model_protocols import PROTOCOLS, Answer
from support.model_server import call, fail, say, stall
from wakeful.agents.models.messages import (
    HostedTools,
    ModelFaultError,
    Prefix,
    Reply,
    ToolCall,
    ToolResult,
    UserMessage,
)

from .test_faults import error, fault_of
from .test_replies import continued, restarted
from .test_requests import CLAUDE, GPT, as_builtin


@pytest.mark.parametrize("streamed", [False, True])
async def test_only_a_clean_end_is_complete(chat, streamed):
    chat.streamed = streamed
    ends = {"eos": "complete", "end_turn": "complete", "model_length": "cut", "sensitive": "refused"}
    for reason, stop in (ends | {"unheard_of": "interrupted"}).items():
        assert (await chat.ask(say("Half a", finish_reason=reason))).stop == stop, reason
    for reason in ("error", "abort", "insufficient_system_resource"):
        fault = await fault_of(chat, say("Half a", finish_reason=reason, usage=(90, 2)))
        assert (fault.kind, fault.usage.output) == ("passing", 2)


async def test_without_a_finish_reason_the_count_shows_a_cut(chat):
    body = {"choices": [{"message": {"content": "Half a"}, "finish_reason": ""}]}
    for output, stop in ((500, "cut"), (2, "complete")):
        usage = {"prompt_tokens": 9, "completion_tokens": output}
        assert (await chat.ask(fail(200, body | {"usage": usage}))).stop == stop


async def test_a_count_in_every_chunk_does_not_make_a_stream_whole(chat):
    chat.streamed = True
    usage = {"usage": {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 11}}
    text = {"id": "1", "model": "m", "choices": [{"index": 0, "delta": {"content": "Hal"}}]}

    def stream(*chunks):
        events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
        return fail(200, events, {"Content-Type": "text/event-stream"})

    assert (await fault_of(chat, stream(text | usage))).kind == "passing"
    assert (await chat.ask(stream(text, text | usage | {"choices": []}))).stop == "complete"


@pytest.mark.parametrize("status", ["failed", "cancelled", "incomplete"])
async def test_a_response_that_is_not_completed_is_no_result(chat, status):
    chat.configure(provider={"api": "openai-responses"})
    body = PROTOCOLS["/v1/responses"].reply(Answer(1, "m", "Half a", [], "stop", None, None)) | {"status": status}
    (outcome,) = await asyncio.gather(chat.ask(fail(200, body)), return_exceptions=True)
    assert outcome.kind == "passing" if isinstance(outcome, ModelFaultError) else outcome.stop != "complete"


OVERFLOWS = [
    "Invalid request: Your request exceeded model token limit: 8192",
    "This model's maximum prompt length is 131072 but the request contains 537812 tokens.",
    "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).",
    "Input is too long for requested model.",
    "The number of tokens to keep from the initial prompt is greater than the context length",
    "The model is loaded with context length of only 9",
    "prompt token count of 140000 exceeds the limit of 128000",
    "invalid params, context window exceeds limit",
    "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096.",
    "Range of input length should be [1, 30720]",
    "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
    "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
    "too many tokens: size limit exceeded by 11 tokens",
    "Prompt exceeds max length",
    "Context size has been exceeded.",
    "input length and `max_tokens` exceed context limit: 190000 + 20000 > 200000",
]


async def test_an_overflow_in_any_words(chat):
    for words in OVERFLOWS:
        assert (await fault_of(chat, fail(400, error(words)))).kind == "overflow", words


async def test_an_overflow_inside_a_200(lab):
    words = OVERFLOWS[0]
    for body in (
        error(words),
        {"error": words},
        {"object": "error", "message": words, "code": 400},
        {"choices": None, "base_resp": {"status_code": 2013, "status_msg": words}},
        {"choices": [{"message": {"content": ""}, "finish_reason": "error"} | error(words)]},
    ):
        assert (await fault_of(lab, fail(200, body))).kind == "overflow", body
    assert len(lab.server.requests) == 5


TOO_MANY_REQUESTS = {
    "Insufficient balance or no resource package. Please recharge.": "account",
    "Your account org-1 is suspended, please check your plan and billing details": "account",
    "Your team has either used all available credits or reached its monthly spending limit.": "account",
    "You exceeded your current quota, please check your plan and billing details.": "account",
    "Quota exceeded for metric: free_tier_requests, limit: 0. Please retry in 5s.": "account",
    "You exceeded your current quota, please check your plan and billing details. Please retry in 5s.": "passing",
    "Request too large for m on tokens per min (TPM): Limit 30000, Requested 45000.": "overflow",
    "Request too large for m on tokens per min (TPM): Limit 200, Requested 45000.": "account",
    "Rate limit reached on tokens per min (TPM): Limit 30000, Used 29000, Requested 4000. See /billing.": "passing",
    "This would exceed the rate limit of 30,000 input tokens per minute. Reduce the prompt length.": "passing",
    "Tokens per minute limit exceeded - too many tokens processed.": "passing",
}


async def test_a_429_that_no_wait_would_mend(lab):
    for words, kind in TOO_MANY_REQUESTS.items():
        assert (await fault_of(lab, fail(429, error(words)))).kind == kind, words
    with pytest.raises(ModelFaultError) as caught:
        words = "This would exceed the rate limit of 2,000 input tokens per minute."
        await lab.ask(fail(429, error(words)), [UserMessage("word " * 4000)])
    assert (caught.value.kind, caught.value.allowance) == ("overflow", 2000)


@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize("name", ["lab:small", "openrouter:a/b"])
async def test_a_gateway_gives_the_providers_cause(chat, name, status):
    as_builtin(chat, name)
    for words, kind in (("The image is too wide.", "rejected"), (OVERFLOWS[0], "overflow")):
        metadata = {"provider_name": "Upstream", "raw": json.dumps(error(words))}
        fault = await fault_of(chat, fail(status, error("Provider returned error", code=400, metadata=metadata)))
        assert fault.kind == kind and str(fault).endswith(f"Upstream: {words}")


async def test_a_call_that_the_server_could_not_parse_is_the_models_mistake(chat):
    written = '{"name": "lookup", "arguments": {"town": "prompt is too long"}}'
    reply = await chat.ask(fail(400, error("missing 'city'", code="tool_use_failed", failed_generation=written)))
    assert (reply.stop, reply.text, reply.problem) == ("malformed", written, "missing 'city'")
    assert (await chat.ask(fail(500, error("error parsing tool call: raw='{'")))).stop == "malformed"


async def test_a_reply_cut_while_reasoning_is_not_sent_back_alone(lab):
    lab.configure("lab:gpt-6.2-sol" if lab.api == "openai-responses" else "lab:small")
    reply = await lab.ask(say("", thinking="sealed", finish_reason="length"))
    assert (await lab.ask(say("Fine."), continued(restarted(reply)))).text == "Fine."


async def test_a_pause_without_text_is_sent_back_as_it_came(chat):
    as_builtin(chat, CLAUDE)
    chat.prefix = Prefix("Search.", [], hosted=HostedTools(("web_search",)))
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "Oslo"}}
    body = PROTOCOLS["/v1/messages"].reply(Answer(1, "m", "", [], "pause_turn", (9, 2, 0), None))
    reply = await chat.ask(fail(200, body | {"content": [search]}))
    await chat.ask(say("Found."), [UserMessage("Go."), restarted(reply)])
    assert chat.sent.body["messages"][-1] == {"role": "assistant", "content": [search]}


async def test_a_search_that_cited_nothing_can_be_sent_back(chat):
    chat.configure("google:gemini-flash-latest", {"GEMINI_API_KEY": "key", "GOOGLE_BASE_URL": chat.server.url[:-3]})
    candidate = {"content": {"role": "model", "parts": [{"text": "Sunny."}]}, "finishReason": "STOP"}
    body = {"candidates": [candidate | {"groundingMetadata": {"webSearchQueries": ["Oslo"]}}]}
    reply = await chat.ask(fail(200, body))
    assert "builtin-tool-return" in str(reply.native)
    assert (await chat.ask(fail(200, body), continued(restarted(reply)))).text == "Sunny."


@pytest.mark.parametrize(("name", "pattern"), [(CLAUDE, r"[\w-]+"), ("vllm:mistral-small", r"[A-Za-z0-9]{9}")])
async def test_call_ids_suit_the_model_that_takes_over(chat, name, pattern):
    turns = [UserMessage("Go.")]
    for call_id in ("call_0", "call_0", "functions.lookup:0"):
        made = ToolCall(call_id, "lookup", "{}")
        turns += [Reply("", [made]), ToolResult(made, "sunny")]
    await chat.ask(say("Hi."), turns)
    assert b"functions.lookup:0" in chat.sent.raw
    as_builtin(chat, name)
    await chat.ask(say("Hi."), turns)
    ids = {message["tool_call_id"] for message in chat.sent.messages if message["role"] == "tool"}
    assert len(ids) == 3 and all(re.fullmatch(pattern, call_id) for call_id in ids)


@pytest.mark.parametrize("name", ["cerebras:gpt-oss-120b", "openrouter:a/b"])
async def test_strict_and_lax_tools_are_mixed_only_where_that_is_allowed(chat, name):
    as_builtin(chat, name)
    chat.prefix.tools += [{"name": "free", "description": "Free.", "parameters": {"type": "object"}}]
    await fault_of(chat, fail(500))
    assert not any(tool["function"].get("strict") for tool in chat.sent.body["tools"])


async def test_a_server_that_refuses_strict_tools_gets_lax_ones(chat):
    chat.server.script(fail(422, error("Tools with mixed values for 'strict' are not allowed.")))
    await chat.ask(say("Hi."))
    assert [b'"strict":true' in sent.raw for sent in chat.server.requests] == [True, False]


def as_azure(lab, deployment):
    variables = {"AZURE_OPENAI_API_KEY": "key", "AZURE_OPENAI_ENDPOINT": lab.server.url}
    lab.configure(f"azure:{deployment}", variables)


async def test_azure_uses_responses_for_models_that_need_it(chat):
    for deployment, is_responses in (("gpt-6.2-sol", True), ("llama-4", False)):
        as_azure(chat, deployment)
        await chat.ask(call("lookup", city="Oslo"))
        assert ("input" in chat.sent.body) == is_responses


async def test_a_refusal_that_says_what_to_change_is_followed(chat):
    as_azure(chat, "production")
    chat.server.script(fail(400, error("Function tools with reasoning are not supported. Please use /v1/responses.")))
    await chat.ask(say("Hi."))
    assert "input" in chat.sent.body
    chat.configure()
    chat.server.script(
        fail(400, error("Your organization must be verified to stream this model.")),
        fail(400, error("Unsupported parameter: 'max_tokens' is not supported with this model.")),
        fail(400, error("max_tokens is too large: 32000. This model supports at most 16384 completion tokens.")),
    )
    for _ in range(2):
        await chat.ask(say("Hi."), max_tokens=32_000)
        assert chat.sent.max_tokens == 16384 and not {"max_tokens", "stream"} & {
            k for k, v in chat.sent.body.items() if v
        }


@pytest.mark.parametrize(
    "thinking",
    [
        {"thinking": "high"},
        {"thinking": "low"},
        {"anthropic_thinking": {"type": "enabled", "budget_tokens": 9000}},
        {"extra_body": {"thinking": {"type": "enabled", "budget_tokens": 9000}}},
    ],
)
async def test_thinking_fits_any_output_limit(chat, thinking):
    as_builtin(chat, "anthropic:claude-haiku-4-5")
    chat.prefix.settings = thinking
    for limit in (256, 1024, 1025, 2048, 9000, 32_000):
        assert (await chat.ask(say("Hi."), max_tokens=limit)).text == "Hi."
        assert (chat.sent.max_tokens, "thinking" in chat.sent.body) == (limit, limit > 2000)


@pytest.mark.parametrize("name", [CLAUDE, GPT, "lab:small"])
async def test_a_reply_that_could_outlast_the_timeout_is_streamed(chat, name):
    as_builtin(chat, name)
    for limit, streams in ((8192, False), (32_000, True)):
        await chat.ask(say("Hi."), max_tokens=limit)
        assert bool(chat.sent.body.get("stream")) == streams


async def test_a_whole_reply_in_place_of_a_stream_is_paid_for_once(lab):
    await lab.ask(say("Hi."))
    body = lab.sent.protocol.reply(Answer(1, "m", "Whole.", [], "stop", (9, 2, 0), None))
    reply = await lab.ask(fail(200, body), max_tokens=32_000)
    assert (reply.text, reply.stop, reply.usage.output, len(lab.server.requests)) == ("Whole.", "complete", 2, 2)


async def test_after_a_timeout_the_next_call_is_streamed(chat):
    chat.configure(timeout="500ms")
    with pytest.raises(ModelFaultError):
        await chat.ask(stall(), max_tokens=10)
    await chat.ask(say("Hi."), max_tokens=10)
    assert [bool(sent.body.get("stream")) for sent in chat.server.requests] == [False, True]


async def test_a_stream_that_still_produces_is_no_stall(chat):
    async def trickle(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for delta in [{"reasoning_content": "Hm. "}] * 15 + [{"content": "Done."}]:
            choice = {"index": 0, "delta": delta, "finish_reason": "stop" if "content" in delta else None}
            await response.write(f"data: {json.dumps({'id': '1', 'model': 'm', 'choices': [choice]})}\n\n".encode())
            await asyncio.sleep(0.1)
        return response

    async with RawTestServer(trickle) as server:
        chat.configure(provider={"base_url": str(server.make_url("/v1"))}, timeout="1s")
        assert (await chat.models.ask(chat.name, chat.prefix, [UserMessage("Go.")], 8192)).text == "Done."


async def test_a_hosted_tool_does_not_move_a_server_to_another_api(chat):
    chat.prefix = Prefix("Search.", [], hosted=HostedTools(("web_search",)))
    assert ((await fault_of(chat, say("Unheard."))).kind, chat.server.requests) == ("rejected", [])
