"""The command `login`."""

from typing import Annotated

import typer

from .common import REFUSED, HomeOption, JsonOption, fail, print_json, say, silence_libraries, with_store


def login(
    server: Annotated[str, typer.Argument(metavar="SERVER", help="The NAME of an [mcp.NAME] table with a url.")],
    scope: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Also ask for this permission.")] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, metavar="N", help="Where the browser returns. Default: 8749.")
    ] = None,
    forget: Annotated[bool, typer.Option("--forget", help="Revoke and delete the login.")] = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Sign in to an MCP server that wants OAuth. The browser may be on another machine."""
    from ..mcp_login import LoginError, McpLogin
    from .common import CommandContext

    def tell(text: str) -> None:
        typer.echo(text, err=as_json)

    async def work(context: CommandContext) -> int | None:
        session = McpLogin(server.removeprefix("mcp:"), context.settings.mcp, context.secrets, context.store)
        if forget:
            return await session.forget()
        await session.sign_in(scope or [], port, tell)
        return await session.count_tools(context.path)

    silence_libraries()
    try:
        tools = with_store(home, work)
    except LoginError as error:
        fail(error, REFUSED)
    if as_json:
        print_json({"server": server, "signed_in": not forget, "tools": tools})
    elif forget:
        say(f"The login to {server} is forgotten.")
    else:
        from ..formatting import pluralise

        say(f"Signed in to {server}, which has {pluralise(tools or 0, 'tool')}. A daemon needs no restart.", fg="green")
