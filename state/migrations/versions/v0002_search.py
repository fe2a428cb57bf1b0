"""The full-text index. The database keeps it up by itself, so copying the plain tables carries it over."""

from alembic import op

revision = "0002"
down_revision = "0001"

_SQLITE = (
    """CREATE VIRTUAL TABLE passages_index USING fts5(
        terms, content = passages, content_rowid = number, tokenize = ascii, detail = none, columnsize = 0
    )""",
    """CREATE TRIGGER passages_added AFTER INSERT ON passages BEGIN
        INSERT INTO passages_index (rowid, terms) VALUES (new.number, new.terms);
    END""",
    """CREATE TRIGGER passages_removed AFTER DELETE ON passages BEGIN
        INSERT INTO passages_index (passages_index, rowid, terms) VALUES ('delete', old.number, old.terms);
    END""",
)
_POSTGRES = (
    # With fastupdate, every term of a query would be compared with a list of all recent passages.
    """CREATE INDEX passages_index ON passages USING gin (array_to_tsvector(string_to_array(terms, ' ')))
    WITH (fastupdate = off)""",
)


def upgrade() -> None:
    for statement in _POSTGRES if op.get_bind().dialect.name == "postgresql" else _SQLITE:
        op.execute(statement)
