"""Checks what `WatchedConnection` assumes about psycopg's undocumented `wait` hook. No real server is needed."""

import socket
import struct
import threading
import time

import pytest

psycopg = pytest.importorskip("psycopg")

from wakeful.state.db import postgres  # noqa: E402


def message(kind, body):
    return kind + struct.pack("!I", len(body) + 4) + body


LOGGED_IN = message(b"R", bytes(4)) + message(b"S", b"client_encoding\0UTF8\0") + message(b"Z", b"I")
STATEMENT_DONE = message(b"C", b"SET\0") + message(b"Z", b"I")


@pytest.fixture
def connect(monkeypatch):
    """Connects to a server that accepts the login, sends the given chunks 0.1 seconds apart, and then stays silent."""
    monkeypatch.setattr(postgres, "SILENCE_TIMEOUT", 0.5)

    def serve(listener, chunks):
        with listener, listener.accept()[0] as client:
            client.recv(4096)
            client.sendall(LOGGED_IN)
            client.recv(4096)
            for chunk in chunks:
                time.sleep(0.1)
                client.sendall(chunk)
            client.recv(4096)

    def connect(chunks):
        listener = socket.create_server(("127.0.0.1", 0))
        address = f"host=127.0.0.1 port={listener.getsockname()[1]} sslmode=disable gssencmode=disable"
        threading.Thread(target=serve, args=(listener, chunks), daemon=True).start()
        return postgres.WatchedConnection.connect(address, autocommit=True)

    return connect


@pytest.mark.timeout(20)
def test_a_statement_fails_when_the_server_is_silent(connect):
    with connect([]) as connection:
        with pytest.raises(psycopg.OperationalError, match="silent"):
            connection.execute("SET x = 1")
        assert connection.closed


def test_an_answer_that_keeps_arriving_is_not_silence(connect):
    with connect([bytes([byte]) for byte in STATEMENT_DONE]) as connection:
        assert connection.execute("SET x = 1").statusmessage == "SET"
