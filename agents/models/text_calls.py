"""Recognises a tool call that a server left in a reply's text. Such a reply is no result, and is sent back.

The call is never run, since the text may repeat what a stranger wrote. A sentence that quotes a call is a result.
"""

import json
import re
from collections.abc import Collection, Iterator
from itertools import islice

_NAME = r"(?:(?:functions?|tools?|default_api)[.:])?(?P<name>[\w-]{1,64})"
_NAME_KEY = r"(?:name|tool|function|action|call|(?:tool|function|recipient)_?name)"
_ARGUMENTS_KEY = r"(?:arguments|parameters|params|args|(?:tool_|action_)?(?:input|args|arguments))"

# Each of these begins a call in the notation of some family of models, and means nothing else.
_MARKERS = (
    r"<(?:\w+[:_])?(?:tool[_-]?(?:calls?|use|code|request)|function[_-]?calls?|use_mcp_tool)(?: [^<>\n]{0,200})?>",
    r"<function[= ]\"?[\w.=\"-]{1,80}>?|<(?:\w+:)?invoke name=\"[^\"\n]{1,80}\">",
    r"<[|｜][^<>\s]{0,20}(?:tool[_▁]?call|function[_▁]call|invoke|python_(?:tag|start)|action)[^<>\n]{0,80}>",  # noqa: RUF001
    r"\[(?:TOOL_CALLS?|TOOL_REQUEST)\]|✿FUNCTION✿:?|\bfunctools(?=\[\s*\{)",
    r"(?:<\|channel\|>\w+ )?to=functions\.|<\|channel\|>commentary to=",
    r"```(?:tool_?(?:calls?|code|use)|function_?calls?)\n",
    r"^Action: *(?=[\w.-]{1,80}\s{1,9}Action Input:)",
    r"^\[(?:Tool call|Calling tool|Called tool|tool_call):",
)
# A marker without this after it is only spoken of, as in "the <tool_call> tag".
_PAYLOAD = r"(?=\s{0,99}(?:[{\[<(`]|[\w.:-]{1,80}(?:[{\[<(\]]| ?\n| ?[{(<]| json| with arg))|\s*\Z)"
_MARKER = re.compile(f"(?:{'|'.join(_MARKERS)}){_PAYLOAD}", re.IGNORECASE | re.MULTILINE)
# These are calls only where they name one of the agent's tools.
_NAMED = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        rf"""["']{_NAME_KEY}["']\s*:\s*["']{_NAME}["'](?=[^{{}}]{{0,200}}["']{_ARGUMENTS_KEY}["']\s*:)""",
        rf"""\}}"?\s*,\s*["']{_NAME_KEY}["']\s*:\s*["']{_NAME}["']\s*\}}""",
        rf"""\{{\s*["'](?:tool|function|tool_name)["']\s*:\s*["']{_NAME}["']""",
        rf"""^\[?\{{\s*["']{_NAME_KEY}["']\s*:\s*["']{_NAME}["']\s*\}}\]?\s*\Z""",
        rf"""(?:<\w+ name=["']|commentary to=|^){_NAME}(?:["']>\s*[{{<]|\[ARGS\]| ?json\{{)""",
        rf"""^\{{\s*"{_NAME}"\s*:\s*\{{""",
        rf"""(?:^[ \t`]{{0,9}}|(?<=[:.!] )|`(?=[^`\n]{{1,999}}`\Z)|\[|print\(|call:)"""
        rf"""{_NAME}\(\s*(?:\w+\s*[=:]|[{{"')])""",
        rf"""^(?:>>>|call:)?{_NAME}:?\s{{0,9}}(?:```(?:json)?\s*)?\{{\s*["'}}]""",
        rf"""<{_NAME}(?:>\s*(?:\{{|<\w+>)| \w+=["'])""",
        rf"""^[- ]{{0,9}}(?i:{_NAME_KEY}): *{_NAME} *\n *(?i:{_ARGUMENTS_KEY}):""",
    )
]
_AFTER_LAST_BRACKET = re.compile(r"[}\])>][`\"']?([^}\])>]*)\Z")
_WHOLE_FENCE = re.compile(r"```\w*\n(.*)```", re.DOTALL)
_CALL_KEYS = re.compile(rf"(?:{_NAME_KEY}|{_ARGUMENTS_KEY}|id|type)")
_MAX_MATCHES = 50
_MAX_SEARCHED = 200_000
_NAME_DISTANCE = 200


def holds_call(text: str, tools: Collection[str], *, only_of_these: bool = False) -> bool:
    """Whether the text holds a call. Unless `only_of_these`, a plain call of a tool that does not exist counts too."""
    text = text.strip()[:_MAX_SEARCHED]
    if not only_of_these and _is_json_call(text):
        return True
    for start, is_declared in _candidates(text, tools):
        if (is_declared or not only_of_these) and not _is_quoted(text, start, is_declared):
            return True
    return False


def _candidates(text: str, tools: Collection[str]) -> Iterator[tuple[int, bool]]:
    """Yield where each possible call begins, and whether it names one of the tools."""
    for marker in islice(_MARKER.finditer(text), _MAX_MATCHES):
        words = re.findall(r"[\w-]+", text[marker.start() : marker.end() + _NAME_DISTANCE])
        yield marker.start(), any(word in tools for word in words)
    if any(tool in text for tool in tools):
        for pattern in _NAMED:
            named = (found for found in pattern.finditer(text) if found["name"] in tools)
            yield from ((found.start(), True) for found in islice(named, _MAX_MATCHES))


def _is_quoted(text: str, start: int, is_declared: bool) -> bool:
    """Whether what begins here is part of a sentence or, for a tool that the agent lacks, of a block of code."""
    before = text[:start]
    if not is_declared and before.count("```") % 2 and not _WHOLE_FENCE.fullmatch(text):
        return True
    lead, rest = before.rpartition("\n")[2], text[start:].partition("\n")[0]
    if not re.match(r"[^{\[<]*\w", lead) or (is_declared and re.search(r"[.!] [{\[]*\Z", lead)):
        return False
    tail = found[1].strip() if (found := _AFTER_LAST_BRACKET.search(rest)) else ""
    if lead.count("`") % 2 or not is_declared:
        return bool(tail) and not tail[0].isupper()
    return bool(re.match(r"[,;]? ?[a-z]", tail))


def _is_json_call(text: str) -> bool:
    """Whether the whole text is the JSON of a call, or the bare arguments of `finish`."""
    text = fenced[1].strip() if (fenced := _WHOLE_FENCE.fullmatch(text)) else text
    if not text.startswith(("{", "[")):
        return False
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return False
    value = value[0] if isinstance(value, list) and value else value
    if not isinstance(value, dict):
        return False
    if value.keys() & {"tool_calls", "tool_call", "function_call", "tool_uses"} and len(value) <= 3:
        return any(isinstance(value[key], list | dict) and value[key] for key in value if key != "content")
    if value.keys() - {"output"} == {"summary", "outcome"}:
        return value["outcome"] in ("ok", "quiet", "failed")
    has_name = any(re.fullmatch(_NAME_KEY, key) and isinstance(value[key], str) for key in value)
    has_arguments = isinstance(value.get("arguments"), dict | str) or isinstance(value.get("parameters"), dict)
    return has_name and has_arguments and all(map(_CALL_KEYS.fullmatch, value))
