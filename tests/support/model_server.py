"""A model server that answers from a script, over real sockets, in three providers' protocols.

    with ModelServer() as server:
        server.script(call("remember", title="a", text="b"), fail(429), finish("saved"))
        server.respond = lambda request: finish() if request.results else call("lookup", query="x")

Scripted steps go first, then `respond`. With neither, the answer is a 400 that is listed in `refusals`.
"""

import asyncio
import inspect
import itertools
import json
import socket
import threading
from collections import deque
from dataclasses import dataclass, replace

from aiohttp import web

from .model_protocols import PROTOCOLS, Answer, Request

BYTES_PER_TOKEN = 4
MEASURED = "measured"


@dataclass(frozen=True)
class Step:
    text: str = ""
    calls: tuple = ()
    finish_reason: str | None = None
    """In the words of Chat Completions: stop, length, tool_calls, content_filter. Others are sent as they are."""
    usage: tuple | str | None = MEASURED
    """`(input, output[, cached])` is reported and billed as given, even past the limit. None bills in silence."""
    delay: float = 0
    raw_arguments: str | None = None
    call_id: str | None = None
    thinking: str | None = None
    status: int | None = None
    body: object = None
    headers: dict | None = None
    breaks: str | None = None

    def but(self, **changes):
        return replace(self, **changes)


def say(text, **options):
    return Step(text=text, **options)


def calls(*named):
    return Step(calls=named)


def call(name, /, **arguments):
    return calls((name, arguments))


def finish(summary="done", **arguments):
    return call("finish", summary=summary, **arguments)


def fail(status, body=None, headers=None):
    """Answer with this status and body, JSON or text. A status of 200 gives garbage in place of a reply."""
    if body is None:
        body = {"error": {"message": f"scripted failure {status}", "type": "scripted"}}
    return Step(status=status, body=body, headers=headers)


def hang_up():
    return Step(breaks="hang_up")


def stall():
    return Step(breaks="stall")


def _invalid(message, code="invalid_request"):
    return fail(400, {"error": {"message": message, "type": "invalid_request_error", "code": code}})


class ModelServer:
    def __init__(self, port=0, record=True):
        """Without `record`, `requests` stays empty, which keeps a long benchmark's memory flat."""
        self.respond = None
        self.context = None
        self.counts_tokens = True
        self.requests = []
        self.refusals = []
        self.billed_input = self.billed_output = 0
        self._record = record
        self._steps = deque()
        self._numbers = itertools.count(1)
        self._socket = socket.create_server(("127.0.0.1", port))
        self.port = self._socket.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/v1"

    def script(self, *steps):
        self._steps.extend(steps)

    def __enter__(self):
        ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(ready)), daemon=True)
        self._thread.start()
        ready.wait()
        return self

    def __exit__(self, *_):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    async def _serve(self, ready):
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        server = web.Server(self._handle, access_log=None)
        listener = await self._loop.create_server(server, sock=self._socket, backlog=8192)
        ready.set()
        await self._closing.wait()
        listener.close()
        for connection in server.connections:
            connection.force_close()

    async def _handle(self, http):
        if http.path.endswith(("/count_tokens", "/input_tokens")) and self.counts_tokens:
            return web.json_response({"input_tokens": len(await http.content.read()) // BYTES_PER_TOKEN})
        protocol = PROTOCOLS.get(http.path.rpartition(":")[2])
        if protocol is None:
            return web.Response(status=404)
        try:
            raw = await http.content.read()
        except ConnectionError:
            return web.Response(status=400)
        request = Request(protocol, raw, http.headers)
        if self._record:
            self.requests.append(request)
        step = await self._choose(request)
        response = self._error(step) if step.status else self._reply(request, step)
        if step.delay:
            await asyncio.sleep(step.delay)
        if step.breaks == "stall":
            await self._closing.wait()
        if step.breaks and http.transport:
            http.transport.abort()
        return response

    async def _choose(self, request):
        if flaw := request.flaw():
            return self._refuse(flaw)
        if self.context and len(request.raw) // BYTES_PER_TOKEN > self.context:
            message = f"prompt is too long: this model's maximum context length is {self.context} tokens"
            return _invalid(message, "context_length_exceeded")
        if self._steps:
            return self._steps.popleft()
        if self.respond is None:
            return self._refuse("the script has run out")
        try:
            step = self.respond(request)
            return await step if inspect.isawaitable(step) else step
        except Exception as error:
            return self._refuse(f"respond raised {error!r}")

    def _refuse(self, reason):
        self.refusals.append(reason)
        return _invalid(reason)

    def _error(self, step):
        if isinstance(step.body, str):
            return web.Response(
                status=step.status, text=step.body, headers={"Content-Type": "text/html"} | (step.headers or {})
            )
        return web.json_response(step.body, status=step.status, headers=step.headers)

    def _reply(self, request, step):
        answer = self._answer(request, step)
        if not request.body.get("stream"):
            return web.json_response(request.protocol.reply(answer))
        events = (
            (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
            for event in request.protocol.events(answer)
        )
        return web.Response(text="".join(events) + request.protocol.end, content_type="text/event-stream")

    def _answer(self, request, step):
        """Billed before any delay, since a provider charges also for a reply that nobody waits for."""
        text, reason = step.text, step.finish_reason or ("tool_calls" if step.calls else "stop")
        made = [
            (
                f"call_{next(self._numbers)}" if step.call_id is None else step.call_id,
                name,
                json.dumps(arguments) if step.raw_arguments is None else step.raw_arguments,
            )
            for name, arguments in step.calls
        ]
        usage = step.usage
        if usage in (MEASURED, None):
            output = 1 + (len(text) + sum(len(name + arguments) for _, name, arguments in made)) // BYTES_PER_TOKEN
            if request.max_tokens and output > request.max_tokens:
                output, reason, room = request.max_tokens, "length", request.max_tokens * BYTES_PER_TOKEN
                text, made = text[:room], [(id_, name, arguments[:room][:-1]) for id_, name, arguments in made]
            usage = (len(request.raw) // BYTES_PER_TOKEN, output)
        self.billed_input += usage[0]
        self.billed_output += usage[1]
        reported = None if step.usage is None else (*usage, 0)[:3]
        return Answer(next(self._numbers), request.body["model"], text, made, reason, reported, step.thinking)
