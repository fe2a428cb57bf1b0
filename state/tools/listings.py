"""The latest listing of each MCP server, which runs begin with while the server is down."""

from ..db.transaction import Tx


def find(tx: Tx, server: str, source: str) -> str | None:
    sql = "SELECT body FROM mcp_listings WHERE server = :server AND source = :source"
    return tx.value(sql, server=server, source=source)


def save(tx: Tx, server: str, source: str, body: str) -> None:
    tx.execute(
        """INSERT INTO mcp_listings (server, source, body) VALUES (:server, :source, :body)
        ON CONFLICT (server) DO UPDATE SET source = excluded.source, body = excluded.body""",
        server=server,
        source=source,
        body=body,
    )
