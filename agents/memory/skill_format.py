"""Reads the text of a SKILL.md as such files are published: many have faulty front matter, or none."""

import contextlib
import re

import yaml

from ...state.common.text import front_matter

MAX_FRONT_MATTER = 32_000
MAX_DESCRIPTION = 1024
_MAX_DERIVED_DESCRIPTION = 300
_DESCRIPTION_KEYS = ("description", "when_to_use", "when-to-use", "summary")
_FENCE = r"-{3,}|\+{3}"
_NOT_PROSE = re.compile(r"(?ms)<!--.*?-->|^```.*?^```|!\[[^\]\n]{0,200}\]\([^)\n]{0,500}\)|</?\w[^<>]{0,500}>")


def parse_skill(text: str) -> tuple[str, str]:
    """Return the description and the body. If no description is given, the text's first words serve as one."""
    head = text[:MAX_FRONT_MATTER]
    front = front_matter(head, _FENCE, rf"{_FENCE}|\.\.\.")
    body = text[front.end if front else 0 :].strip()
    given = (front and _from_yaml(front.keys)) or _from_lines(front.keys if front else _misplaced_keys(head))
    return " ".join((given or _from_prose(body[:MAX_FRONT_MATTER])).split())[:MAX_DESCRIPTION], body


def _from_yaml(keys: str) -> str:
    # PyYAML raises ValueError for an escape that names no character.
    with contextlib.suppress(yaml.YAMLError, RecursionError, ValueError):
        data = yaml.load(keys.removesuffix("\n"), yaml.BaseLoader)
        if isinstance(data, dict) and isinstance(description := data.get("description"), str):
            return description.strip()
    return ""


def _misplaced_keys(head: str) -> str:
    """Return the first lines if they hold front matter that has lost a fence, or that stands below a title."""
    lines = "\n".join(head.split("\n", 40)[:40])
    return lines if re.match(r"(?i)\s*(---|description:)", lines) or re.search(r"(?m)^name:", lines) else ""


def _from_lines(keys: str) -> str:
    """Return the description from lines that are not valid YAML, or that give it under another key."""
    for key in _DESCRIPTION_KEYS:
        for indent in ("", r"[ \t]+"):
            # The value goes on until a blank line, a fence, a heading or a key that is indented no further.
            end = r"\1[\w-]+[ \t]*[:=]|[\w-]+:|---|#|[ \t]*$"
            found = re.search(rf"(?im)^({indent})[\"']?{key}[\"']?[ \t]*[:=\uff1a](.*(?:\n(?!{end}).*)*)", keys)
            if found and (value := _unquoted(found[2])):
                return value
    return ""


def _unquoted(value: str) -> str:
    value = re.sub(r"\A[|>][-+\d]*\s", "", value.lstrip() + "\n").strip()
    return value[1:-1].strip() if value[:1] in ("'", '"') and value[0] == value[-1] else value


def _from_prose(body: str) -> str:
    """Return the title and the first paragraph."""
    title, paragraph = "", []
    for line in map(str.strip, _NOT_PROSE.sub("", body).split("\n")):
        if re.search(r"[^\W_]", re.sub(r"\[\]\(\S*\)", "", line)) and not line.startswith("#"):
            paragraph.append(line.lstrip("> "))
        elif paragraph:
            break
        elif line.startswith("#"):
            title = title or line.strip("# ")
    return (": ".join(filter(None, (title, " ".join(paragraph)))) or body)[:_MAX_DERIVED_DESCRIPTION]
