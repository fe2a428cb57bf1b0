"""What a reply's text may hold besides the answer: reasoning, and calls that the server did not parse."""

import time

import pytest

from support.model_server import call, finish, say
from wakeful.agents.models.messages import UserMessage
from wakeful.agents.models.reasoning import split_reasoning
from wakeful.agents.models.text_calls import holds_call

CALL = '{"name": "lookup", "arguments": {"city": "Oslo"}}'
CALLS = [
    CALL,
    f"[{CALL}]",
    f"I will look it up.\n```json\n{CALL}\n```",
    f"Let me check: {CALL}",
    f"Calling it now: {CALL} One moment.",
    f"{CALL}; {CALL}",
    f"I will look. {CALL} and then finish.",
    'Okay. lookup(city="Oslo")',
    'I will use `lookup(city="Oslo")`',
    '<tool name="lookup">{"city": "Oslo"}</tool>',
    'lookup[ARGS]{"city": "Oslo"}',
    'Sure.\n{\n  "name": "lookup",\n  "parameters": {\n    "city": "Oslo"\n  }\n}\nI will report back.',
    '{"arguments": {"city": "Oslo"}, "name": "lookup"} ',
    'Now:\n{"arguments": {"city": "Oslo"}, "name": "lookup"}',
    '{"type": "function", "function": {"name": "lookup", "arguments": "{}"}}',
    '{"tool_calls": [{"function": {"name": "invented", "arguments": "{}"}}]}',
    '{"name": "invented", "arguments": {}}',
    '{"name": "lookup"}',
    '{"tool": "lookup", "city": "Oslo"}',
    '{"action": "lookup", "action_input": "Oslo"}',
    '{"type": "tool_use", "id": "t1", "name": "lookup", "input": {}}',
    '{"lookup": {"city": "Oslo"}}',
    '{"summary": "No access.", "outcome": "failed"}',
    "{'name': 'lookup', 'arguments': {'city': 'Oslo'}}",
    f"<tool_call>\n{CALL}\n</tool_call>",
    f"Looking. <tool_call>{CALL}</tool_call>",
    f"{CALL}\n</tool_call>",
    '<tool_call>{"name": "invented", "arg',
    "Looking.\n<tool_call>",
    "<tool_call>lookup\n<arg_key>city</arg_key><arg_value>Oslo</arg_value></tool_call>",
    "<function=lookup>\n<parameter=city>\nOslo\n</parameter>\n</function>",
    '<function=lookup{"city": "Oslo"}</function>',
    '<function_calls>\n<invoke name="lookup">\n<parameter name="city">Oslo</parameter>\n</invoke>',
    '<minimax:tool_call>\n<invoke name="lookup"></invoke>',
    f"[TOOL_CALLS] [{CALL}]",
    '[TOOL_CALLS]lookup[ARGS]{"city": "Oslo"}',
    f"[TOOL_REQUEST]{CALL}[END_TOOL_REQUEST]",
    '<|python_tag|>brave_search.call(query="Oslo")',
    '<|tool_calls_section_begin|><|tool_call_begin|>functions.lookup:0<|tool_call_argument_begin|>{"city": "Oslo"}',
    "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>lookup\n```json\n{}\n```",
    '<｜DSML｜function_calls>\n<｜DSML｜invoke name="lookup">',
    '<|START_ACTION|>[{"tool_name": "lookup", "parameters": {}}]<|END_ACTION|>',
    '<|channel|>commentary to=functions.lookup <|constrain|>json<|message|>{"city": "Oslo"}',
    'assistantcommentary to=functions.lookup json{"city": "Oslo"}',
    '<|tool_call>call:lookup{city:<|"|>Oslo<|"|>}<tool_call|>',
    "<start_function_call>call:lookup{city:<escape>Oslo<escape>}<end_function_call>",
    f"functools[{CALL}]",
    '[lookup(city="Oslo")]',
    'I need the weather.\nlookup(city="Oslo")',
    'functions.lookup({"city": "Oslo"})',
    '```tool_code\nprint(default_api.lookup(city="Oslo"))\n```',
    'lookup\n{"city": "Oslo"}',
    "<lookup>\n<city>Oslo</city>\n</lookup>",
    'Thought: I must look.\nAction: lookup\nAction Input: {"city": "Oslo"}',
    "tool: lookup\narguments:\n  city: Oslo",
]
RESULTS = [
    "The lookup (for Oslo) says that it is sunny.",
    '{"name": "Robin", "age": 3}',
    '{"name": "lookup", "status": "ok"}',
    '{"summary": "Sunny.", "city": "Oslo"}',
    '{"name": "resize", "description": "Resizes.", "parameters": {"width": 3}}',
    'The server answered:\n```json\n{"name": "deploy", "arguments": {"env": "prod"}}\n```',
    f"The log has {CALL} twice, which is the bug.",
    f"I sent `{CALL}`.",
    "Qwen wraps its calls in <tool_call> tags, and Mistral writes [TOOL_CALLS] first.",
    "The parser fails on `<tool_call>` and `</tool_call>`.",
    'The issue quotes <tool_call>{"name": "x"}</tool_call>.',
    'The fixture is:\n```\n<tool_call>{"name": "x", "arguments": {}}</tool_call>\n```\nIt passes.',
    'I used lookup(city="Oslo") for this.',
    "Action: none is needed.",
]


@pytest.mark.parametrize("text", CALLS)
def test_a_call_is_found_in_any_notation(text):
    assert holds_call(text, {"lookup", "finish"})


@pytest.mark.parametrize("text", RESULTS)
def test_a_quotation_is_no_call(text):
    assert not holds_call(text, {"lookup", "finish"})


@pytest.mark.parametrize(
    "piece",
    ['"arguments": {', "<tool_call ", "<|", " ", "\n", "</think> a ", "`", '"name": "lookup"', ": a(", "a {", "<a"],
)
def test_a_degenerate_text_is_read_quickly(piece):
    text, began = "lookup " + piece * (150_000 // len(piece)) + " x", time.process_time()
    holds_call(text, {"lookup"})
    split_reasoning(text)
    assert time.process_time() - began < 2


async def test_a_call_in_the_text_is_not_a_whole_reply(lab):
    assert (await lab.ask(say(CALL))).stop == "malformed"
    assert (await lab.ask(finish().but(text=f"<tool_call>{CALL}</tool_call>"))).stop == "malformed"
    assert (await lab.ask(call("lookup", city="Oslo").but(text=CALL))).stop == "complete"


async def test_a_call_that_the_server_dropped(chat):
    assert (await chat.ask(say("Let me look.", finish_reason="tool_calls"))).stop == "malformed"


WITH_REASONING = [
    "MUSING</think>All is well.",
    "MUSING about `</think>`.\n</think>\n\nAll is well.",
    "\n<think>\nMUSING\n</think>\n\nAll is well.",
    "<think></think><think>MUSING</think>All is well.",
    "<thinking>MUSING</thinking> All is well.",
    "<thought>MUSING</thought>All is well.",
    "[THINK]MUSING[/THINK]All is well.",
    "◁think▷MUSING◁/think▷All is well.",
    "<seed:think>MUSING</seed:think>All is well.",
    "<|channel|>analysis<|message|>MUSING<|end|><|start|>assistant<|channel|>final<|message|>All is well.",
    "analysisMUSING.assistantfinalAll is well.",
]
QUOTING = [
    "The model wrote <think>hello</think> and stopped.",
    "Strip the <think> tag from the output.",
    "The log ends with </think> and nothing else.",
    "It ends with `</think>`. Remove that.",
    'It ends with "</think>" today.',
    "The log:\n```\nhello\n</think>\n```\nThat is the bug.",
    "<think> is the tag that opens it, and </think> closes it.",
]


async def test_reasoning_is_no_part_of_the_answer(lab):
    for text in WITH_REASONING:
        reply = await lab.ask(say(text))
        assert (reply.text, reply.stop) == ("All is well.", "complete"), text
    assert (await lab.ask(say("Fine."), [UserMessage("Go."), reply, UserMessage("Go on.")])).text == "Fine."
    assert (await lab.ask(say("<think>\nMUSING without an end"))).stop == "empty"


async def test_an_answer_that_quotes_a_tag_stays_whole(lab):
    for text in QUOTING:
        assert (await lab.ask(say(text))).text == text
    assert (await lab.ask(say(f"<think>MUSING</think>{QUOTING[0]}"))).text == QUOTING[0]


async def test_a_follower_does_not_hear_tagged_reasoning(chat):
    chat.streamed = True
    await chat.ask(say("<think>MUSING at some length</think>All is well."))
    assert "".join(chat.heard) == "All is well."
