"""Writes the files of a new home, for `wakeful init`."""

import json
import os
import re
from pathlib import Path
from secrets import token_urlsafe

from .settings_files import DOTENV, TOML

EXAMPLES = Path(__file__).parents[2] / "examples"
_EXAMPLE_SUFFIXES = (".md", ".py", ".txt", ".example")
_EXAMPLE_DOTENV = "env.example"

_MODEL_CHOICES = """\
# Choose the model for agents that name none, by removing one `#`:
# model = "anthropic:claude-sonnet-5-6"   # with ANTHROPIC_API_KEY in .env
# model = "openai:gpt-6.2-sol"            # with OPENAI_API_KEY in .env
# model = "ollama:qwen3"                  # on your own Ollama
# model = "local:default"                 # small and free, for narrow jobs; needs the extra `local`"""

_TOML_TEMPLATE = """

# listen = "127.0.0.1:8750"               # the page, the API and webhooks
# timezone = "Europe/Berlin"              # default: the host's
# notify = [{url_env = "OPS_CHAT"}]       # hear of failures and requests; the URL goes into .env

# [budget]                                # for all agents together; these are the defaults
# daily_usd = 25
# daily_tokens = 50_000_000
"""

_DOTENV_TEMPLATE = """\
# Secrets, as NAME=value. They are kept out of prompts, logs and notifications.
# ANTHROPIC_API_KEY=
# OPENAI_API_KEY=
"""

_HELLO_AGENT = """\
---
description: Answers what you tell it, and remembers
# Try it:  wakeful run hello "Remember that I drink tea"
# To have it wake by itself while `wakeful serve` runs:
# triggers:
#   - cron: "0 9 * * 1-5"
#   - watch: inbox/*.txt    # under work/hello/
tools: [memory]
---
Do what the message asks, briefly. Remember what will matter the next time.
"""


def example_names() -> list[str]:
    return sorted(folder.parent.name for folder in EXAMPLES.glob("*/agents"))


def write_home(home: Path, model: str | None, example: str | None) -> tuple[list[str], list[str]]:
    """Write a new home. Return the files that were created, and those that already existed and were left alone."""
    model_line = f"model = {json.dumps(model, ensure_ascii=False)}   # for agents that name none"
    files = {
        TOML: (model_line if model else _MODEL_CHOICES) + _TOML_TEMPLATE,
        ".gitignore": f"{DOTENV}\nstate/\nwork/\n",
        **(_example_files(example) if example else {"agents/hello.md": _HELLO_AGENT}),
    }
    # The owner may choose any value for a webhook's secret, so an example's empty ones are filled at random.
    variables = re.sub(r"(?m)^\w+_SECRET=$", lambda line: line[0] + token_urlsafe(), files.pop(_EXAMPLE_DOTENV, ""))
    files[DOTENV] = _DOTENV_TEMPLATE + variables
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    created = [name for name, text in files.items() if _create(home / name, text, 0o600 if name == DOTENV else 0o666)]
    return created, [name for name in files if name not in created]


def _example_files(name: str) -> dict[str, str]:
    folder = EXAMPLES / name
    paths = (path for path in sorted(folder.rglob("*")) if path.suffix in _EXAMPLE_SUFFIXES)
    return {str(path.relative_to(folder)): path.read_text("utf-8") for path in paths}


def _create(path: Path, text: str, mode: int) -> bool:
    """Write a file unless it exists, and return whether it was written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with open(path, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(text)
    except FileExistsError:
        return False
    return True
