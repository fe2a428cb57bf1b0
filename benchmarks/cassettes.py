"""Plays providers' recorded responses through the model client, from a server on this machine.

FOLDER holds VCR cassettes, such as `tests/` in a clone of pydantic/pydantic-ai. Each response is read a second time
here, from its JSON alone, and the client must agree on how it ended and which tools it called. The reply is then
stored as JSON and sent back in a next request, which must keep the rules of the scripted model server.
"""

import argparse
import asyncio
import json
import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml
from aiohttp import web

from tests.support.model_protocols import PROTOCOLS, Request
from wakeful.agents.models.catalog import Catalog
from wakeful.agents.models.client import Models
from wakeful.agents.models.config import ProviderConfig
from wakeful.agents.models.messages import ModelFaultError, Prefix, Reply, ToolResult, Turn, UserMessage
from wakeful.agents.models.providers import BUILTIN
from wakeful.state.common.secrets import Secrets
from wakeful.state.common.text import decode, encode

# Any other host, or another API of one of these, is played as a provider of one's own.
PROVIDERS = {
    ("api.anthropic.com", "anthropic"): "anthropic",
    ("api.openai.com", "openai-responses"): "openai",
    ("api.openai.com", "openai-chat"): "openai-chat",
    ("openrouter.ai", "openai-chat"): "openrouter",
    ("api.groq.com", "openai-chat"): "groq",
    ("api.cerebras.ai", "openai-chat"): "cerebras",
    ("api.deepseek.com", "openai-chat"): "deepseek",
    ("api.z.ai", "openai-chat"): "zai",
    ("ollama.com", "openai-chat"): "ollama",
    ("router.huggingface.co", "openai-chat"): "huggingface",
    ("api.inference.crusoecloud.com", "openai-chat"): "crusoe",
}
APIS = {
    "/chat/completions": "openai-chat",
    "/responses": "openai-responses",
    "/v1/messages": "anthropic",
    ":generateContent": "google",
    ":streamGenerateContent": "google",
}
# A recording with one of these words for its end, or as its error's code, may have only these outcomes.
UNCLEAN = {
    "length max_tokens max_output_tokens": {"cut"},
    "content_filter safety model_armor refusal": {"refused"},
    "unexpected_tool_call tool_use_failed": {"malformed"},
    "pause_turn": {"paused"},
}
END_KEYS = ("finish_reason", "finishReason", "stop_reason", "blockReason", "reason", "code")
# Wakeful never offers these hosted tools of OpenAI's, and never asks for a reply in the background.
NEVER_OFFERED = {"image_generation", "tool_search"}
MAX_TOKENS = 4000


@dataclass
class Recording:
    file: Path
    provider: str
    api: str
    model: str
    tools: list[str]
    status: int
    body: bytes
    is_stream: bool

    def objects(self) -> list[dict[str, Any]]:
        """Return every JSON object in the response, at any depth."""
        text = self.body.decode(errors="replace")
        lines = re.findall(r"^data: ?(\{.*)", text, re.MULTILINE) if self.is_stream else [text]
        return [found for line in lines for found in objects_in(json.loads(line))]


def objects_in(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects_in(item)


def recordings(folder: Path) -> Iterator[Recording]:
    for file in sorted(folder.rglob("*.yaml")):
        cassette = yaml.load(file.read_bytes(), yaml.CSafeLoader)
        for exchange in cassette.get("interactions", []) if isinstance(cassette, dict) else []:
            request, response = exchange.get("request", {}), exchange.get("response", {})
            url, sent = urlsplit(request.get("uri", "")), request.get("parsed_body") or {}
            api = next((api for ending, api in APIS.items() if url.path.endswith(ending)), None)
            offered = {str(tool.get("type")) for tool in objects_in(sent.get("tools"))}
            if not api or request["method"] != "POST" or sent.get("background") or offered & NEVER_OFFERED:
                continue
            body = json.dumps(response["parsed_body"]) if "parsed_body" in response else response["body"]["string"]
            body = body if isinstance(body, bytes) else body.encode()
            yield Recording(
                file.relative_to(folder),
                provider="google" if api == "google" else PROVIDERS.get((url.hostname or "", api), "other"),
                api=api,
                model=sent.get("model") or url.path.rpartition("/")[2].partition(":")[0],
                tools=sorted({str(tool["name"]) for tool in objects_in(sent.get("tools")) if "name" in tool}),
                status=response["status"]["code"],
                body=body,
                is_stream=not body.lstrip().startswith((b"{", b"[")),
            )


def expected(recording: Recording) -> tuple[set[str], set[str] | None]:
    """Return the outcomes that are right for a recording, and for a whole reply the tools that it calls."""
    objects = recording.objects()
    words = {str(found[key]).lower() for found in objects for key in END_KEYS if found.get(key)}
    for ends, outcomes in UNCLEAN.items():
        if words & set(ends.split()):
            return outcomes, None
    if recording.status >= 400:
        return {"passing" if recording.status == 429 or recording.status >= 500 else "rejected"}, None
    if not any(key in found for found in objects for key in ("choices", "candidates", "output", "content")):
        return {"passing"}, None
    calls = [found for found in objects if found.get("type") in ("function_call", "tool_use")]
    calls += [found["functionCall"] for found in objects if "functionCall" in found]
    calls += [call.get("function") or {} for found in objects for call in found.get("tool_calls") or []]
    names = {call["name"] for call in calls if call.get("name")}
    answers = (
        found
        for found in objects
        if not found.get("thought") and found.get("type") in (None, "text", "output_text", "text_delta")
    )
    has_text = any(
        isinstance(text := found.get("text") or found.get("content"), str) and text.strip() for found in answers
    )
    return {"complete" if names or has_text else "empty"}, names


class Player:
    """It answers one request with a recording. Any further one is refused, with the first rule that it breaks."""

    def __init__(self) -> None:
        self.recording: Recording | None = None
        self.url = ""
        self._clients: dict[str, Models] = {}

    async def answer(self, request: web.Request) -> web.Response:
        raw, recording, self.recording = await request.read(), self.recording, None
        if recording:
            content_type = "text/event-stream" if recording.is_stream else "application/json"
            return web.Response(status=recording.status, body=recording.body, content_type=content_type)
        flaw = Request(PROTOCOLS[request.path.rpartition(":")[2]], raw, request.headers).flaw()
        return web.json_response({"error": {"message": flaw or "well formed"}}, status=400)

    async def check(self, recording: Recording) -> tuple[str, str | None]:
        """Return how the client classified the recording, and what is wrong, if anything."""
        models, name = self._client(recording), f"{recording.provider}:{recording.model}"
        tools = [{"name": tool, "description": "", "parameters": {"type": "object"}} for tool in recording.tools]
        prefix, (outcomes, names), self.recording = Prefix("Be brief.", tools), expected(recording), recording
        turns: list[Turn] = [UserMessage("Go.")]
        try:
            reply = await models.ask(name, prefix, turns, MAX_TOKENS, (lambda _: None) if recording.is_stream else None)
        except ModelFaultError as fault:
            is_right = fault.kind in outcomes and self.recording is None
            return fault.kind, None if is_right else f"expected {outcomes}, got {fault}"
        if reply.stop not in outcomes or names not in (None, {call.name for call in reply.calls}):
            return reply.stop, f"expected {outcomes} {names}, got {reply.stop} {reply.calls} {reply.text[:200]!r}"
        turns.append(Reply(reply.text, reply.calls, reply.stop, native=decode(encode(reply.native))))
        turns += [ToolResult(call, "Done.") for call in reply.calls]
        turns += [] if reply.calls or reply.stop == "paused" else [UserMessage("Go on.")]
        (refusal,) = await asyncio.gather(models.ask(name, prefix, turns, MAX_TOKENS), return_exceptions=True)
        return reply.stop, None if str(refusal).endswith("well formed") else f"cannot be sent back: {refusal}"

    def _client(self, recording: Recording) -> Models:
        key = f"{recording.provider} {recording.api}"
        if key not in self._clients:
            url, providers, variables = self.url if recording.api == "google" else f"{self.url}/v1", {}, {}
            if builtin := BUILTIN.get(recording.provider):
                variables = {builtin.keys[0]: "no-real-key", builtin.url_env: url}
            else:
                providers = {"other": ProviderConfig.model_validate({"api": recording.api, "base_url": url})}
            self._clients[key] = Models(Catalog(providers, {}, Secrets(variables)))
        return self._clients[key]

    async def close(self) -> None:
        for models in self._clients.values():
            await models.close()


async def play(folder: Path) -> int:
    """Print the counts by provider, and return how many recordings went wrong."""
    player, application = Player(), web.Application(client_max_size=2**30)
    application.router.add_post("/{path:.*}", player.answer)
    runner = web.AppRunner(application)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    player.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    outcomes: dict[str, Counter[str]] = {}
    wrong: Counter[str] = Counter()
    for recording in recordings(folder):
        outcome, problem = await player.check(recording)
        outcomes.setdefault(recording.provider, Counter())[outcome] += 1
        if problem:
            wrong[recording.provider] += 1
            print(f"{recording.file}: {problem}")
    await player.close()
    await runner.cleanup()
    for provider, counts in sorted(outcomes.items()):
        kinds = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
        print(f"{provider:12} {counts.total() - wrong[provider]:4} of {counts.total():4} right: {kinds}")
    if not (total := sum(counts.total() for counts in outcomes.values())):
        sys.exit(f"{folder} holds no recorded responses")
    print(f"{'all':12} {total - wrong.total():4} of {total:4} right")
    return wrong.total()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    warnings.simplefilter("ignore")  # Many of the recorded models have since been deprecated.
    sys.exit(bool(asyncio.run(play(parser.parse_args().folder))))
