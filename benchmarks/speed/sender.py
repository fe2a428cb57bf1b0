"""Signed webhooks, sent over bare sockets so that the sender takes little of the machine."""

import asyncio
import hmac
import json
import time
import uuid
from collections.abc import Iterator

import uvloop

SECRET = "a-secret-for-benchmarks"


def send(port: int, agent: str, count: int, size: int = 0) -> tuple[float, float]:
    """When the first was sent and the last accepted. At most 64 are on their way at once."""
    requests = iter([_request(agent, size) for _ in range(count)])

    async def send_all() -> tuple[float, float]:
        began = time.time()
        await asyncio.gather(*(_one_by_one(port, requests) for _ in range(min(count, 64))))
        return began, time.time()

    return uvloop.run(send_all())


def _request(agent: str, size: int) -> bytes:
    delivery = uuid.uuid4()
    body = json.dumps({"request": "go", "nonce": delivery.hex, "text": "word " * (size // 5)}).encode()
    head = (
        f"POST /hooks/{agent} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
        f"X-GitHub-Event: issues\r\nX-GitHub-Delivery: {delivery}\r\nContent-Length: {len(body)}\r\n"
        f"X-Hub-Signature-256: sha256={hmac.new(SECRET.encode(), body, 'sha256').hexdigest()}\r\n\r\n"
    )
    return head.encode() + body


async def _one_by_one(port: int, requests: Iterator[bytes]) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for request in requests:
        writer.write(request)
        answer = await reader.readuntil(b"}")
        assert answer.startswith(b"HTTP/1.1 202"), answer
    writer.close()
