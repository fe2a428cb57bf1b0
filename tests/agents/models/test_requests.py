import pytest

from support.model_server import call, fail, say
from wakeful.agents.models.messages import (
    Attachment,
    HostedTools,
    ModelFaultError,
    Prefix,
    ToolResult,
    Usage,
    UserMessage,
)

CLAUDE, GPT = "anthropic:claude-sonnet-5-6", "openai:gpt-6.2-sol"


def as_builtin(lab, name, **model):
    stem = name.partition(":")[0].upper().removesuffix("-CHAT")
    lab.configure(name, {f"{stem}_API_KEY": "the-right-key", f"{stem}_BASE_URL": lab.server.url}, **model)


def pdf(pages):
    return Attachment("scan.pdf", "application/pdf", b"%PDF-1.4", pages)


async def test_a_custom_provider_gets_nothing_from_the_environment(lab, monkeypatch):
    names = ["OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"]
    variables = dict.fromkeys(names, "not-for-you")
    variables |= dict.fromkeys(["OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"], "X-Key: not-for-you")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    lab.configure(variables=variables)
    await lab.ask(say("Hi."))
    assert "not-for-you" not in str(list(lab.sent.headers.values()))


async def test_headers_from_the_environment_do_not_displace_a_custom_providers_key(lab, monkeypatch):
    """This rests on `_custom_headers`, a private attribute of both SDKs."""
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "Authorization: Bearer not-for-you\nX-Api-Key: not-for-you")
    lab.configure(provider={"api_key_env": "LAB_KEY"}, variables={"LAB_KEY": "own-key"})
    await lab.ask(say("Hi."))
    assert lab.sent.headers["Authorization"] == "Bearer own-key"
    assert "not-for-you" not in str(list(lab.sent.headers.values()))


async def test_a_new_key_takes_effect(lab):
    lab.configure(provider={"api_key_env": "LAB_KEY"}, variables={"LAB_KEY": "first-key"})
    await lab.ask(say("Hi."))
    lab.models.catalog.secrets.replace({"LAB_KEY": "second-key"}, [])
    await lab.ask(say("Hi."))
    assert [sent.headers["Authorization"] for sent in lab.server.requests] == ["Bearer first-key", "Bearer second-key"]


async def test_no_setting_lifts_the_output_limit(lab):
    lifts = dict.fromkeys(["max_tokens", "max_completion_tokens", "max_output_tokens", "n", "n_predict"], 99_999)
    lab.prefix.settings = {"max_tokens": 99_999, "extra_body": lifts | {"min_p": 0.1}}
    assert (await lab.ask(say("word " * 100), max_tokens=20)).stop == "cut"
    assert b"99999" not in lab.sent.raw and lab.sent.body["min_p"] == 0.1


@pytest.mark.parametrize(
    "thinking", [{"thinking": "high"}, {"anthropic_thinking": {"type": "enabled", "budget_tokens": 9000}}]
)
async def test_thinking_does_not_lift_it_either(chat, thinking):
    as_builtin(chat, "anthropic:claude-haiku-4-5")
    chat.prefix.settings = thinking
    await chat.ask(say("Hi."), max_tokens=2000)
    assert chat.sent.max_tokens == 2000


async def test_a_compatible_server_gets_both_max_tokens_keys(chat):
    await chat.ask(say("Hi."))
    assert chat.sent.body["max_tokens"] == chat.sent.body["max_completion_tokens"] == 500


@pytest.mark.parametrize(
    "name", [CLAUDE, GPT, "openai-chat:gpt-4o", "ollama:qwen3", "vllm:m", "deepseek:deepseek-chat", "groq:m", "xai:m"]
)
async def test_known_providers_are_asked_once_with_their_key(chat, name):
    as_builtin(chat, name)
    assert (await chat.ask(call("lookup", city="Oslo"))).calls[0].name == "lookup"
    assert (chat.sent.headers["Authorization"], chat.sent.max_tokens) == ("Bearer the-right-key", 500)
    with pytest.raises(ModelFaultError):
        await chat.ask(fail(500))
    assert len(chat.server.requests) == 2


async def test_openrouter_states_its_own_cost(chat):
    as_builtin(chat, "openrouter:some/unlisted-model")
    choice = {"index": 0, "finish_reason": "stop", "native_finish_reason": "stop"}
    body = {"id": "1", "object": "chat.completion", "created": 1, "model": "m", "provider": "p"}
    body["choices"] = [choice | {"message": {"role": "assistant", "content": "Hi."}}]
    body["usage"] = {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 11, "cost": 0.002}
    assert (await chat.ask(fail(200, body))).usage == Usage(9, 2, nanos=2_000_000)
    assert chat.sent.body["max_tokens"] == 500


async def test_gemini_gets_its_signature_back(chat):
    chat.configure(
        "gemini:gemini-flash-latest", {"GEMINI_API_KEY": "key", "GOOGLE_BASE_URL": chat.server.url.removesuffix("/v1")}
    )
    part = {"functionCall": {"name": "lookup", "args": {"city": "Oslo"}}, "thoughtSignature": "c2lnbmVk"}
    body = {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
    body["usageMetadata"] = {"promptTokenCount": 9, "candidatesTokenCount": 2, "thoughtsTokenCount": 5}
    reply = await chat.ask(fail(200, body))
    assert (reply.usage.input, reply.usage.output) == (9, 7)
    with pytest.raises(ModelFaultError) as caught:
        await chat.ask(fail(503), [UserMessage("Go."), reply, ToolResult(reply.calls[0], "sunny")])
    assert (caught.value.kind, caught.value.billed, len(chat.server.requests)) == ("passing", False, 2)
    assert b"c2lnbmVk" in chat.sent.raw and chat.sent.body["generationConfig"]["maxOutputTokens"] == 500


async def test_claude_caches_and_is_priced_from_the_list(chat):
    as_builtin(chat, CLAUDE)
    reply = await chat.ask(say("Hi.", usage=(1000, 10, 900)))
    assert "cache_control" in chat.sent.body
    assert reply.usage == Usage(1000, 10, 900, 0, 100 * 2000 + 900 * 100 + 10 * 10_000)


async def test_openai_stores_nothing_and_gets_its_reasoning_back(chat):
    as_builtin(chat, GPT)
    reply = await chat.ask(call("lookup", city="Oslo").but(thinking="sealed"))
    await chat.ask(say("Fine."), [UserMessage("Go."), reply, ToolResult(reply.calls[0], "sunny")])
    assert chat.sent.body["store"] is False
    assert [item["encrypted_content"] for item in chat.sent.body["input"] if item.get("type") == "reasoning"] == [
        "sealed"
    ]


@pytest.mark.parametrize("name", [CLAUDE, GPT])
async def test_only_a_schema_that_keeps_its_meaning_is_strict(chat, name):
    as_builtin(chat, name)
    free = {"type": "object", "properties": {"output": {"type": "object"}}, "required": ["output"]}
    optional = {"type": "object", "properties": {"limit": {"type": "integer"}}}
    chat.prefix.tools += [{"name": n, "description": n, "parameters": s} for n, s in [("a", free), ("b", optional)]]
    await chat.ask(say("Hi."))
    tools = chat.sent.body["tools"]
    assert [bool(tool.get("strict")) for tool in tools] == [True, False, False]
    assert "additionalProperties" not in str(tools[1])


@pytest.mark.parametrize(("name", "cap"), [(CLAUDE, b'"max_uses":5'), (GPT, b'"max_tool_calls":5')])
async def test_hosted_tools_are_capped(chat, name, cap):
    as_builtin(chat, name)
    chat.prefix = Prefix("Search.", [], hosted=HostedTools(("web_search",)))
    await chat.ask(say("Hi."))
    assert chat.sent.tools == ["web_search"] and cap in chat.sent.raw


async def test_a_hosted_tool_that_the_provider_lacks_is_rejected(chat):
    chat.prefix = Prefix("Search.", [], hosted=HostedTools(("code_execution",)))
    with pytest.raises(ModelFaultError) as caught:
        await chat.ask(say("Unheard."))
    assert (caught.value.kind, caught.value.billed) == ("rejected", False)


@pytest.mark.parametrize("settings", [{"service_tier": "priority"}, {"cache": "12h"}])
async def test_a_costlier_tier_needs_stated_prices(chat, settings):
    as_builtin(chat, GPT)
    chat.prefix.settings = settings
    with pytest.raises(ModelFaultError, match="changes the price"):
        await chat.ask(say("Hi."))
    as_builtin(chat, GPT, input_usd=5, output_usd=20)
    assert (await chat.ask(say("Hi."))).text == "Hi."


async def test_attachments_go_only_to_models_that_take_them(lab):
    turns = [UserMessage("Look.", [Attachment("cat.png", "image/png", b"picture"), pdf(2)])]
    await lab.ask(say("Hi."), turns)
    assert "'cat.png' (image/png) is not shown" in lab.sent.text and b"cGljdHVyZQ" not in lab.sent.raw
    lab.configure(attachments=["image", "pdf"])
    await lab.ask(say("Hi."), turns)
    assert "not shown" not in lab.sent.text and b"cGljdHVyZQ" in lab.sent.raw and b"JVBERi" in lab.sent.raw


async def test_each_picture_of_a_result_follows_its_name(lab):
    lab.configure(attachments=["image"])
    reply = await lab.ask(call("lookup", query="x"))
    files = [Attachment("cat.png", "image/png", b"picture"), Attachment("dog.png", "image/png", b"another")]
    await lab.ask(say("Hi."), [UserMessage("Go."), reply, ToolResult(reply.calls[0], "Two.", attachments=files)])
    places = [lab.sent.raw.index(part) for part in (b"cat.png", b"cGljdHVyZQ", b"dog.png", b"YW5vdGhlcg")]
    assert places == sorted(places)


async def test_a_pdf_is_bounded_by_its_pages(chat):
    as_builtin(chat, CLAUDE)
    info = chat.models.catalog.info(CLAUDE)
    assert info.attachment_tokens(pdf(3)) - info.attachment_tokens(pdf(1)) == 16_000
    assert info.why_not_attached(pdf(51)) == "it has more than 50 pages"
    assert info.why_not_attached(Attachment("a.pdf", "application/pdf", b"%PDF-")) == "it is damaged or encrypted"
