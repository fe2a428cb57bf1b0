"""Secrets by variable name, and their removal from any text that is stored, shown or sent."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from .text import clean, map_strings

# Shorter values would blank out ordinary words and numbers.
MIN_SECRET_LENGTH = 6
_SECRET_NAME = re.compile(r"(?i)(^|_)(api_?key|key|token|secret|password|passwd|credentials?)$")


class MissingSecretError(LookupError):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is not set; put it in the home's .env or in the environment")


class Secrets:
    """The home's variables. A value is redacted once it was asked for by name, or if its name marks it as secret."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._labels: dict[str, str] = {}
        self.replace(variables)

    def replace(self, variables: Mapping[str, str]) -> None:
        """Take new variables. Earlier values stay known, since a rotated key may still work."""
        self._variables = dict(variables)
        for name, value in self._variables.items():
            if _SECRET_NAME.search(name):
                self.learn(name, value)

    def find(self, name: str) -> str | None:
        value = self._variables.get(name) or None
        if value:
            self.learn(name, value)
        return value

    def get(self, name: str) -> str:
        if value := self.find(name):
            return value
        raise MissingSecretError(name)

    def plain(self, name: str) -> str | None:
        """Return a variable that is a setting and not a secret, without marking it for redaction."""
        return self._variables.get(name) or None

    def variables(self) -> dict[str, str]:
        return dict(self._variables)

    def learn(self, name: str, value: str) -> None:
        """Redact this value from now on, also in its URL-encoded and JSON-escaped forms."""
        if len(value) >= MIN_SECRET_LENGTH and value not in self._labels:
            spellings = (value, quote(value, safe="", errors="replace"), json.dumps(value)[1:-1])
            labels = self._labels | dict.fromkeys(spellings, f"[secret {name}]")
            # Longest first, so that a secret which contains another leaves no remainder.
            self._labels = dict(sorted(labels.items(), key=lambda item: -len(item[0])))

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
