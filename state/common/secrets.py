"""Secrets by variable name, and their removal from any text that is stored, shown or sent."""

import base64
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus

from .credentials import secrets_in
from .text import clean, map_strings

# Shorter values would blank out ordinary words and numbers.
MIN_SECRET_LENGTH = 6
MIN_ENCODED_LENGTH = 8
_KEPT_ISSUED = 12


class MissingSecretError(LookupError):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is not set; put it in the home's .env or in the environment")


class Secrets:
    """The home's variables, and the values to redact. Looking a variable up never changes what is redacted."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._names: dict[str, str] = {}
        """The name of the variable that each secret comes from."""
        self._issued: dict[str, list[str]] = {}
        self.replace(variables, [(name, text) for name, value in variables.items() for text in secrets_in(name, value)])

    def replace(self, variables: Mapping[str, str], secrets: Iterable[tuple[str, str]]) -> None:
        """Take new variables, and the texts to redact with their variables' names.

        A key that was rotated stays redacted, since it may still work and a running server may still quote it.
        """
        names: dict[str, str] = {}
        for name, text in secrets:
            names.setdefault(text, name)
        secret_names = set(names.values())
        rotated = {
            text: name
            for text, name in self._names.items()
            if name in secret_names and not any(text in value for value in variables.values())
        }
        self._redact(rotated | names)
        self._variables = dict(variables)

    def find(self, name: str) -> str | None:
        return self._variables.get(name) or None

    def get(self, name: str) -> str:
        if value := self.find(name):
            return value
        raise MissingSecretError(name)

    def variables(self) -> dict[str, str]:
        return dict(self._variables)

    def declare(self, name: str, value: str) -> None:
        """Redact this variable's value too, whatever it looks like."""
        if new := [text for text in secrets_in(name, value, declared=True) if text not in self._names]:
            self._redact(self._names | dict.fromkeys(new, name))

    def add_issued(self, name: str, tokens: list[str]) -> None:
        """Redact tokens that a service has issued. They are renewed often, so only the latest of a name are kept."""
        known = self._issued.get(name, [])
        if not set(tokens) <= set(known):
            self._issued[name] = list(dict.fromkeys(tokens + known))[:_KEPT_ISSUED]
            self._redact(self._names)

    def _redact(self, names: dict[str, str]) -> None:
        issued = {token: name for name, tokens in self._issued.items() for token in tokens}
        labels = {
            spelling: f"[secret {name}]"
            for text, name in (issued | names).items()
            if len(text) >= MIN_SECRET_LENGTH
            for spelling in _spellings(text)
        }
        # Longest first, so that a secret which contains another leaves no remainder.
        self._names, self._labels = names, dict(sorted(labels.items(), key=lambda item: -len(item[0])))

    def occur_in(self, text: str) -> bool:
        return any(value in text for value in self._labels)

    def scrub_encoded(self, text: str) -> str:
        """Return the text without secrets in Base64 or hex, as a command that was given one may print it."""
        for value, name in self._names.items():
            for encoded in _encodings(value.encode(errors="replace")) if len(value) >= MIN_ENCODED_LENGTH else ():
                text = text.replace(encoded, f"[secret {name}]")
        return text

    def scrub_bytes(self, content: bytes) -> bytes:
        """Return the bytes of a text file without known secrets."""
        for value, label in self._labels.items():
            content = content.replace(value.encode(errors="replace"), label.encode())
        return content

    def scrub(self, text: str) -> str:
        """Return the text without known secrets, and without characters that cannot be stored."""
        for value, label in self._labels.items():
            if value in text:
                text = text.replace(value, label)
        return clean(text)

    def stands_in(self, text: str) -> bool:
        """Whether the text holds the placeholder of a redacted secret, and so is not what its writer meant."""
        return "[secret " in text and any(label in text for label in self._labels.values())

    def scrub_all(self, value: Any) -> Any:
        """Apply `scrub` to every string in a JSON value."""
        return map_strings(self.scrub, value)


def _spellings(text: str) -> tuple[str, ...]:
    """Return the text as it is, URL-encoded and JSON-escaped."""
    in_urls = quote(text, safe="", errors="replace"), quote_plus(text, errors="replace")
    return text, *in_urls, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]


def _encodings(value: bytes) -> Iterator[str]:
    yield value.hex()
    # Base64 encodes groups of three bytes, and a secret may begin anywhere in a group. Long output has 76 columns.
    for start in range(3):
        encoded = base64.b64encode(value[start : len(value) - (len(value) - start) % 3]).decode()
        yield from dict.fromkeys([encoded, encoded[:76]])


NO_SECRETS = Secrets({})
