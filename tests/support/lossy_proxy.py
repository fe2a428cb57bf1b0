"""A proxy on loopback, before the tests' PostgreSQL, that can cut a connection on either side of a commit."""

import asyncio
from contextlib import suppress


class LossyProxy:
    def __init__(self, upstream_port):
        self.losses = []
        """What becomes of the next commits: the `request` is lost, or the `answer` is."""
        self._upstream_port = upstream_port

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()

    async def _serve(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._upstream_port)
        answers = asyncio.create_task(self._answer(from_server, to_client))
        with suppress(ConnectionError):
            while data := await from_client.read(1 << 16):
                if b"COMMIT" in data and self.losses:
                    if self.losses.pop(0) == "answer":
                        to_server.write(data)
                    break
                to_server.write(data)
        answers.cancel()
        to_client.close()
        to_server.close()

    async def _answer(self, from_server, to_client):
        with suppress(ConnectionError):
            while data := await from_server.read(1 << 16):
                to_client.write(data)
