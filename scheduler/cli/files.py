"""The command `files`, which lists or saves the files that a run handed in."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...state.common.formatting import spell_size
from .arguments import RunArgument
from .common import REFUSED, CommandContext, HomeOption, JsonOption, fail, print_json, print_table, say, with_store

if TYPE_CHECKING:
    from ..reports.types import FileReport


def files(
    run: RunArgument,
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="Only these files.")] = None,
    save: Annotated[Path | None, typer.Option("--save", metavar="DIR", help="Save them in this folder.")] = None,
    force: Annotated[bool, typer.Option("--force", help="With --save, replace files that differ.")] = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """List or save the files that a run handed in."""
    from ..reports import history

    async def list_or_save(context: CommandContext) -> None:
        found = await context.store.try_read(history.run, run)
        known = [file["name"] for file in found["files"]]
        if missing := [name for name in names or () if name not in known]:
            raise history.no_file(found["id"], missing[0], known)
        chosen = [file for file in found["files"] if not names or file["name"] in names]
        if save is not None:
            for file in _to_write(chosen, save, force=force):
                content = await context.store.try_read(history.file_content, found["id"], file["name"])
                _write(save / file["name"], content, force=force)
        _print(chosen, save, as_json=as_json)

    with_store(home, list_or_save)


def _to_write(chosen: list["FileReport"], folder: Path, *, force: bool) -> list["FileReport"]:
    """Return the files that the folder does not have yet. Fail before any is written if one would be replaced."""
    new = [file for file in chosen if not _is_saved(file, folder / file["name"])]
    if not force and (taken := [file["name"] for file in new if os.path.lexists(folder / file["name"])]):
        fail(
            f"nothing was saved: {folder} has another {', '.join(taken)}; name another folder, or add --force", REFUSED
        )
    return new


def _is_saved(file: "FileReport", path: Path) -> bool:
    import hashlib

    is_alike = path.is_file() and path.stat().st_size == file["size"]
    return is_alike and hashlib.sha256(path.read_bytes()).hexdigest() == file["sha256"]


def _write(path: Path, content: bytes, *, force: bool) -> None:
    """Write the file whole or not at all. A link in its place is never followed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    new = path.with_name(f".wakeful-{os.urandom(8).hex()}.tmp") if force else path
    with open(new, "xb") as file:
        try:
            file.write(content)
            file.flush()
            new.replace(path)
        except BaseException:
            new.unlink()
            raise


def _print(chosen: list["FileReport"], folder: Path | None, *, as_json: bool) -> None:
    if as_json:
        print_json([{**file, "saved_as": str(folder / file["name"])} for file in chosen] if folder else chosen)
    elif folder and chosen:
        for file in chosen:
            say(f"Saved {folder / file['name']} ({spell_size(file['size'])})")
    else:
        rows = [(file["name"], spell_size(file["size"]), file["path"]) for file in chosen]
        print_table(("name", ">size", "from"), rows, empty="The run has handed in no files.")
