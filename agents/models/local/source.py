"""What a `local:` name stands for, and the settings that the default model was tested with."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

DEFAULT = "default"
DEFAULT_REPOSITORY = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
DEFAULT_CONTEXT = 4096
DEFAULT_MAX_TOKENS = 512
DEFAULT_SETTINGS = {"temperature": 0, "parallel_tool_calls": False, "tool_choice": "required"}
GGUF_CONTEXT = 8192

_ON_HUB = re.compile(r"\w[\w.-]*/\w[\w.-]*/.+")


def resolve(model: str, home: Path) -> str:
    """Return `default`, an absolute path, or `OWNER/REPO/FILE` on the Hugging Face hub."""
    if model.lower() == DEFAULT:
        return DEFAULT
    path = Path(model).expanduser()
    # A mistyped path under a folder of the home must not be sent to the hub.
    if _ON_HUB.fullmatch(model) and not (home / path.parts[0]).exists():
        return model
    return str((home / path).absolute())


def problem(model: str, home: Path) -> str | None:
    """Return why the model cannot be loaded, or None if it can."""
    if model.lower() != DEFAULT and not model.lower().endswith(".gguf"):
        return f"local:{model} is none of local:default, local:PATH.gguf and local:OWNER/REPO/FILE.gguf"
    if not _installed():
        return f"local:{model} needs the extra 'local'; in a clone: pip install '.[local]'"
    path = Path(resolve(model, home))
    return f"local:{model}: there is no file {path}" if path.is_absolute() and not path.is_file() else None


@cache
def _installed() -> bool:
    return all(map(find_spec, ("xllamacpp", "gguf", "huggingface_hub")))
