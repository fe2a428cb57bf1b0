"""The two reference pages against the code."""

import re
from pathlib import Path
from typing import get_args

import pytest
from pydantic import TypeAdapter

from wakeful.agents.config import Budget, DailyBudget, StretchConfig
from wakeful.agents.memory.config import MemoryConfig
from wakeful.scheduler.home.agent_file import FrontMatter
from wakeful.scheduler.home.settings import Settings, read_settings
from wakeful.scheduler.home.yaml_text import parse_yaml
from wakeful.state.outbox.config import NotifyConfig
from wakeful.triggers.registry import TRIGGER_CLASSES

DOCS = Path(__file__).parents[3] / "docs"
SPELT_OUT = (Budget, DailyBudget, StretchConfig, MemoryConfig)


def fields_of(*models):
    fields = {}
    for name, field in (item for model in models for item in model.model_fields.items()):
        if inner := [kind for kind in SPELT_OUT if kind in (field.annotation, *get_args(field.annotation))]:
            fields |= {f"{name}.{key}": value for key, value in fields_of(*inner).items()}
        else:
            fields[name] = field
    return fields


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]


@pytest.mark.parametrize(
    ("page", "heading", "models"),
    [
        ("settings.md", "wakeful.toml", [Settings]),
        ("agent-file.md", "Keys", [FrontMatter]),
        ("agent-file.md", "Triggers", TRIGGER_CLASSES.values()),
        ("agent-file.md", "Notify", [NotifyConfig]),
    ],
)
def test_a_table_has_every_key_with_its_default(page, heading, models):
    section = (DOCS / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    rows = dict(re.findall(r"^\| `([\w.]+)` \| (?:`(.*?)` )?\|", section, re.MULTILINE))
    fields = fields_of(*models)
    assert rows.keys() == fields.keys()
    for key, field in fields.items():
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        if rows[key]:
            assert TypeAdapter(field.rebuild_annotation()).validate_python(parse_yaml(rows[key], page).data) == default
        elif key not in ("overlap", "sandbox"):  # Their defaults are told in words.
            assert not default, key


def test_the_samples_load(folder):
    folder.write("wakeful.toml", block("settings.md", "toml"))
    folder.write("agents/triage.md", block("agent-file.md", "markdown"))
    names = ("ANTHROPIC_API_KEY", "OPS_CHAT", "GITHUB_SECRET", "GITHUB_TOKEN")
    folder.write(".env", "".join(f"{name}=not-a-real-one\n" for name in names))
    home = folder.load()
    assert (home.problems, list(home.agents)) == ([], ["triage"])
    folder.write(".env", block("settings.md", "sh"))
    settings, _ = read_settings(folder.path)
    assert (settings.budget.daily_usd, settings.providers["lab"].base_url) == (5, "http://127.0.0.1:9000/v1")
