"""The table of all commands with their examples, in the order in which the help lists them."""

import io
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from . import control, files, history, login, memory, running, setup, status, storage, testing
from .common import HomeOption, JsonOption, exit_code, fail, say

_COMMANDS: dict[str, tuple[Callable[..., None], list[str]]] = {
    "init": (setup.init, ["--model anthropic:claude-sonnet-5-6", "--example digest --home ./digest"]),
    "demo": (setup.demo, [""]),
    "check": (setup.check, ["", "--live", "--json"]),
    "login": (login.login, ["tickets", "tickets --scope issues:write", "tickets --forget"]),
    "serve": (running.serve, ["", "--home ./agents-home"]),
    "run": (running.run, ['digest "Only the news on storage"', "triage --event issue.json --dry-run"]),
    "status": (status.status, ["", "--json"]),
    "agents": (status.agents, ["", "--json"]),
    "runs": (history.runs, ["--agent digest --limit 5", "--status waiting --json"]),
    "show": (history.show, ["3f2a", "3f2a --prompt --full", "3f2a --follow"]),
    "files": (files.files, ["3f2a", "3f2a --save reports", "3f2a ledger.csv --save . --force"]),
    "events": (history.events, ["--agent triage --limit 100"]),
    "why": (status.why, ["digest"]),
    "next": (status.next_, ["digest", "digest --after 2027-03-27T12:00 --count 3 --json"]),
    "cost": (status.cost, ["", "--agent digest --days 7"]),
    "approve": (control.approve, ["3f2a --call 2.0", "3f2a"]),
    "deny": (control.deny, ['3f2a "Not on a Friday"']),
    "answer": (control.answer, ['3f2a "Use the staging database"']),
    "cancel": (control.cancel, ["3f2a", "--agent triage"]),
    "resume": (control.resume, ["3f2a", "--agent triage --status failed", "--restored"]),
    "rename": (control.rename, ["triage support"]),
    "pause": (control.pause, ["triage"]),
    "unpause": (control.unpause, ["triage"]),
    "wakes": (status.wakes, ["assistant", "assistant --cancel dentist"]),
    "notes": (memory.notes, ["assistant --search tea", 'assistant --set Drinks "Green tea, no sugar"']),
    "state": (memory.state, ["digest", "digest --set last_seen 4711"]),
    "test": (testing.test, ["", "crash-report --json", "--save 3f2a crash-report"]),
    "backup": (storage.backup, ["backups/monday.db"]),
    "restore": (storage.restore, ["backups/monday.db"]),
    "move": (storage.move, ["postgresql://wakeful@db.example.org/wakeful"]),
}


class _Commands(TyperGroup):
    """Turns an error that is meant for the owner into its message and an exit code."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (typer.Exit, typer.Abort, typer.TyperException, BrokenPipeError):
            raise
        except Exception as error:
            if (code := exit_code(error)) is None:
                raise
            fail(error, code)


def _examples(*lines: str) -> str:
    # \b keeps the help from joining the lines.
    return "\b\nExamples:\n" + "\n".join(f"  wakeful {line}".rstrip() for line in lines)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"wakeful {version('wakeful')}")
        raise typer.Exit


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog=_examples("init", 'run hello "What can you do?"', "serve", "status", "COMMAND --help"),
)


@app.callback()
def _wakeful(
    home: HomeOption = None,
    as_json: JsonOption = False,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Run LLM agents in the background: no event lost, no effect repeated, no budget passed."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


for _name, (_command, _arguments) in _COMMANDS.items():
    app.command(_name, epilog=_examples(*(f"{_name} {each}" for each in _arguments)))(_command)
