"""A Chat Completions server that costs as little as it can, since it shares the cores with what is measured.

A model's name is its script. `steps-5` asks for four lookups and then answers, `steps-5-wait-10` takes ten seconds
over each reply, and `sleeper` asks to sleep for a month. `GET /` reports the calls since the last report.
"""

import asyncio
import json
import re
import sys
import time
from functools import cache

import httptools
import uvloop

_SCRIPT = re.compile(rb'"model": ?"(?:sleeper|steps-(\d+)(?:-wait-(\d+))?)"')
_arrivals: list[float] = []
_last_request = [b""]


@cache
def _choice(step: int, steps: int) -> bytes:
    if step + 1 == steps:
        message = {"content": "All done."}
    else:
        name, arguments = ("lookup", {"key": f"item-{step}"}) if steps else ("sleep", {"seconds": 30 * 86400})
        function = {"name": name, "arguments": json.dumps(arguments)}
        message = {"content": None, "tool_calls": [{"id": f"call_{step}", "type": "function", "function": function}]}
    reason = "stop" if message["content"] else "tool_calls"
    return json.dumps({"index": 0, "finish_reason": reason, "message": {"role": "assistant", **message}}).encode()


def _completion(request: bytes, steps: int) -> bytes:
    choice, tokens = _choice(request.count(b'"tool_call_id"'), steps), len(request) // 4
    return (
        b'{"id":"reply-%d","object":"chat.completion","created":1800000000,"model":"bench","choices":[%b],'
        b'"usage":{"prompt_tokens":%d,"completion_tokens":20,"total_tokens":%d}}'
    ) % (time.time_ns(), choice, tokens, tokens + 20)


def _report() -> bytes:
    messages = json.loads(_last_request[0] or "{}").get("messages")
    report = {"arrivals": _arrivals[:], "message_bytes": len(json.dumps(messages, separators=(",", ":")))}
    _arrivals.clear()
    return json.dumps(report).encode()


class _Connection(asyncio.Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        self._transport = transport
        self._chunks: list[bytes] = []
        self.on_body = self._chunks.append
        self._parser = httptools.HttpRequestParser(self)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_message_complete(self) -> None:
        request = b"".join(self._chunks)
        self._chunks.clear()
        if not (script := _SCRIPT.search(request)):
            self._send(_report())
            return
        _arrivals.append(time.time())
        _last_request[0] = request
        reply = _completion(request, int(script[1] or 0))
        asyncio.get_running_loop().call_later(int(script[2] or 0), self._send, reply)

    def _send(self, body: bytes) -> None:
        if not self._transport.is_closing():
            head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n" % len(body)
            self._transport.write(head + body)


async def _serve(port: int) -> None:
    server = await asyncio.get_running_loop().create_server(_Connection, "127.0.0.1", port, backlog=8192)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1])))
