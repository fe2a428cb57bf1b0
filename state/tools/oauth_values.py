"""The MCP SDK's OAuth records: tokens, and logins in progress. No report reads them."""

from ..db.transaction import Tx


def get(tx: Tx, key: str) -> str | None:
    sql = "SELECT value FROM oauth_values WHERE key = :key AND (expires_at IS NULL OR expires_at > :now)"
    return tx.value(sql, key=key, now=tx.now)


def compare_and_set(tx: Tx, key: str, expected: str | None, value: str | None, ttl: int | None) -> bool:
    """Store `value` if the key has the expected one, and return whether it had. None stands for no value."""
    tx.execute("DELETE FROM oauth_values WHERE expires_at <= :now", now=tx.now)
    if expected is None:
        sql = """INSERT INTO oauth_values (key, value, expires_at) VALUES (:key, :value, :expires_at)
            ON CONFLICT (key) DO NOTHING"""
    elif value is None:
        sql = "DELETE FROM oauth_values WHERE key = :key AND value = :expected"
    else:
        sql = "UPDATE oauth_values SET value = :value, expires_at = :expires_at WHERE key = :key AND value = :expected"
    expires_at = None if ttl is None else tx.now + ttl
    return bool(tx.execute(sql, key=key, expected=expected, value=value, expires_at=expires_at))
