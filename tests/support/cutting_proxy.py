"""A proxy on loopback, before a PostgreSQL of our own, whose connections can be cut or fall silent."""

import asyncio
import re
from contextlib import suppress


class CuttingProxy:
    def __init__(self, upstream_port):
        self.refusing = False
        self._upstream_port = upstream_port
        self._ends = set()
        self._silent = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()
        await asyncio.sleep(0.05)  # Its tasks see their connections end.

    def before(self, url):
        return re.sub(r":\d+/", f":{self.port}/", url)

    def cut(self):
        for end in self._ends:
            end.transport.abort()

    def silence(self):
        """The present connections stay open and carry nothing more, as behind a balancer that has forgotten them."""
        self._silent |= self._ends

    async def _serve(self, from_client, to_client):
        with suppress(OSError):
            if not self.refusing:
                from_server, to_server = await asyncio.open_connection("127.0.0.1", self._upstream_port)
                self._ends |= {to_client, to_server}
                await asyncio.gather(self._carry(from_client, to_server), self._carry(from_server, to_client))
                self._ends -= {to_client, to_server}
        to_client.close()

    async def _carry(self, source, sink):
        with suppress(OSError):
            while data := await source.read(1 << 16):
                if sink not in self._silent and not sink.is_closing():
                    sink.write(data)
        if sink not in self._silent:
            sink.close()
