"""The tables of tools."""

from sqlmodel import Field, SQLModel

from .columns import big, moment


class OAuthValueRow(SQLModel, table=True):
    """A record of the MCP SDK's OAuth client, in the SDK's own versioned format. It holds secrets."""

    __tablename__ = "oauth_values"  # pyright: ignore[reportAssignmentType]

    key: str = Field(primary_key=True)
    value: str
    expires_at: float | None = moment()


class ListingRow(SQLModel, table=True):
    __tablename__ = "mcp_listings"  # pyright: ignore[reportAssignmentType]

    server: str = Field(primary_key=True)
    source: str
    """A digest of the server's command or URL."""
    body: str
    """JSON: a `Listing`."""


class ResultFileRow(SQLModel, table=True):
    __tablename__ = "result_files"  # pyright: ignore[reportAssignmentType]

    run: int = big(primary_key=True, sa_column_kwargs={"autoincrement": False})
    call: str = Field(primary_key=True)
    name: str = Field(primary_key=True)
    content: bytes
