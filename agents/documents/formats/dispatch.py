"""Chooses the converter for a file, and follows the parts inside it."""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module

from ..limits import MAX_PICTURES, MB, WORKER_MEMORY
from ..sniffing import HEAD_BYTES, format_of
from ..types import DocumentError, Options
from .base import Converted, Job, Part, listed, no_such_part, quoted

_MODULES = {"heif": "image", "rtf": "office", "gzip": "archive", "zip": "archive", "ole": "outlook"}
"""The module for each format, where the names differ."""
_CONTAINERS = {"mail": "Attachment", "zip": "File"}
"""The kinds whose parts are read with them, and what such a part is called."""
_FEW_CHARACTERS = 100
_MAX_INCLUDED = 500
_MAX_INCLUDED_CHARACTERS = 32 * MB


def convert(job: Job, opened: Converted) -> Converted:
    """Complete what `open_file` has begun: follow the option `part`, or else include or name the parts."""
    if job.options.part and not opened.is_the_part:
        part, rest = _find(opened.parts, job.options.part)
        return _convert_part(job, part, job.options._replace(part=rest))
    if job.options.pages and opened.kind not in ("pdf", "image"):
        advice = " Name one with `part`." if opened.parts else ""
        raise DocumentError(f"`pages` is only for a PDF or an image.{advice}")
    # A document that has next to no text is likely to be a scan that someone has pasted in.
    is_pasted = opened.kind in ("word", "slides") and len(opened.text) < _FEW_CHARACTERS
    if opened.parts and (opened.kind in _CONTAINERS or is_pasted):
        return _with_parts(job, opened)
    if opened.parts:
        names, argument = listed([quoted(part.name) for part in opened.parts]), job.argument(opened.parts[0].name)
        opened.notes.append(f"Embedded pictures and files are not shown: {names}. Read one with {argument}.")
    return opened


def _convert_part(job: Job, part: Part, options: Options) -> Converted:
    inner = job.inner(part, options)
    converted = convert(inner, open_file(inner, part.converter))
    named = [one._replace(name=", ".join(filter(None, (part.name, one.name)))) for one in converted.pictures]
    return replace(converted, pictures=named)


def outline(job: Job, opened: Converted) -> Converted | None:
    """Return a mail or an archive without the text of its parts, in case that one of them kills the worker."""
    if opened.kind not in _CONTAINERS or not opened.parts or job.options.part or job.options.pages:
        return None
    return replace(opened, notes=[*opened.notes, _left_out(job, opened.parts, "one of them is too hard to read")])


def open_file(job: Job, converter: Callable[[Job], Converted] | None = None) -> Converted:
    """Convert the file itself, and only list its parts."""
    try:
        return (converter or _converter_for(job))(job)
    except DocumentError:
        raise
    except ImportError as error:
        raise DocumentError(f"A library for this kind of file is not installed properly: {error}.") from None
    except MemoryError:
        raise DocumentError(f"This file needs more than {WORKER_MEMORY // MB:,} MB of memory to read.") from None
    except BaseException as error:  # A damaged file can raise nearly anything, and a panic in Rust is no `Exception`.
        raise DocumentError(f"This file is damaged: {str(error)[:200].rstrip('.') or type(error).__name__}.") from None


def _converter_for(job: Job) -> Callable[[Job], Converted]:
    found = format_of(job.data[:HEAD_BYTES], job.label)
    if found in ("zip", "ole"):
        import anydoc

        office_format = anydoc.format_from_bytes(job.data)
        found = "sheets" if office_format in ("xlsx", "ods") else "office" if office_format else found
    return import_module(f".{_MODULES.get(found, found)}", __package__).convert


def _find(parts: list[Part], wanted: str) -> tuple[Part, str]:
    """Return the part with which a path begins, and the rest of the path."""
    for fold in (str, str.casefold):
        for part in sorted(parts, key=lambda part: -len(part.name)):
            if fold(wanted + "/").startswith(fold(part.name + "/")):
                return part, wanted[len(part.name) + 1 :]
    raise no_such_part(wanted, [part.name for part in parts])


def _with_parts(job: Job, outer: Converted) -> Converted:
    """Add the text and pictures of a container's parts to its own."""
    result = replace(outer, notes=list(outer.notes), pictures=[])
    texts, size, left, unseen = [outer.text.rstrip("\n")], 0, [], []
    for part in outer.parts:
        if part.decorative:
            unseen.append(part)
            continue
        if job.allowance.is_spent() or len(texts) > _MAX_INCLUDED or size > _MAX_INCLUDED_CHARACTERS:
            left.append(part)
            continue
        room = MAX_PICTURES - len(result.pictures) if job.options.pictures else 0
        heading = f"[{_CONTAINERS.get(outer.kind, 'Embedded')} {quoted(part.name)}]"
        try:
            inner = _convert_part(job, part, Options(job.options.encoding, whole=job.options.whole, pictures=room > 0))
        except DocumentError as error:
            texts.append(f"{heading}\n[{error}]")
            result.notes.append(f"{quoted(part.name)} could not be read. {error}")
            continue
        size += len(inner.text)
        texts.append(f"{heading}\n{inner.text.rstrip()}")
        result.notes += [f"In {quoted(part.name)}: {note}" for note in inner.notes]
        result.pictures += inner.pictures[:room]
        result.has_pictures |= inner.has_pictures
        if inner.has_pictures and not 0 < len(inner.pictures) <= room:
            unseen.append(part)
    if len(result.notes) > 10:
        result.notes[10:] = [f"There are {len(result.notes) - 10:,} more such notes. Read a part alone to get its own."]
    if unseen:
        names = listed([quoted(part.name) for part in unseen])
        result.notes.append(f"The pictures of {names} are not shown. See one with {job.argument(unseen[0].name)}.")
    if left:
        result.notes.append(_left_out(job, left, "there is too much to read at once"))
    result.text = "\n\n".join(texts) + "\n"
    return result


def _left_out(job: Job, parts: list[Part], reason: str) -> str:
    names = listed([quoted(part.name) for part in parts])
    return f"The text of {names} is left out, because {reason}. Read one with {job.argument(parts[0].name)}."
