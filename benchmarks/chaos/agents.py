"""The agents' files, which the owner edits while they are in use."""

import string
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

AMPLE = {"steps": 100, "tokens": "9M", "usd": 99, "daily_tokens": "9000M", "daily_usd": 99_000}
_DEFAULTS = {"tools": ["pay"], "budget": AMPLE, "model_settings": {"max_tokens": 512}, "concurrency": 32}


def role_of(name: str) -> str:
    """Return the name that an agent had at first. Each rename only changes the number at its end."""
    return name.rstrip(string.digits)


@dataclass
class AgentFile:
    """What the owner means a file to hold. `save` writes it, so edits that overlap do not undo each other."""

    home: Path
    name: str
    keys: dict[str, Any]
    revision: int = 0
    has_triggers: bool = True
    enabled: bool = True
    parses: bool = True
    exists: bool = True

    @property
    def path(self) -> Path:
        return self.home / "agents" / f"{self.name}.md"

    def save(self) -> None:
        if not self.exists:
            self.path.unlink(missing_ok=True)
            return
        keys = _DEFAULTS | self.keys | {"enabled": self.enabled} | ({} if self.has_triggers else {"triggers": []})
        front = yaml.safe_dump(keys) + ("" if self.parses else "tools: [unclosed\n")
        draft = self.home / "agent.draft"
        draft.write_text(f"---\n{front}---\nYou are {role_of(self.name)}. This is revision {self.revision}.\n")
        self.path.parent.mkdir(exist_ok=True)
        draft.rename(self.path)

    def rename(self, name: str) -> None:
        old, self.name = self.path, name
        old.rename(self.path)
