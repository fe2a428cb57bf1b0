"""Gets a model's GGUF file, which is downloaded and converted once and then kept in the cache."""

import os
import shutil
import sys
from pathlib import Path

from filelock import FileLock

from .source import DEFAULT, DEFAULT_REPOSITORY

_DEFAULT_FILE = "SmolLM2-1.7B-Instruct-Q4_0.gguf"
_FREE_BYTES_NEEDED = 4.5e9


def fetch(model: str, cache: Path) -> Path:
    if Path(model).is_absolute():
        return Path(model)
    target = cache / (_DEFAULT_FILE if model == DEFAULT else model)
    if not target.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / "download.lock"):
            if not target.exists():
                _make_default(target) if model == DEFAULT else _download(model, cache)
    return target


def _make_default(target: Path) -> None:
    from huggingface_hub import hf_hub_download

    from .convert import FILES, convert

    work = target.with_suffix(".partial")
    if not work.exists() and shutil.disk_usage(target.parent).free < _FREE_BYTES_NEEDED:
        raise OSError(f"{target.parent} needs {_FREE_BYTES_NEEDED / 1e9} GB of free space")
    _print_progress(f"Downloading {DEFAULT_REPOSITORY} (3.4 GB, once). It is kept as 1.0 GB in {target.parent}.")
    for name in FILES:
        hf_hub_download(DEFAULT_REPOSITORY, name, local_dir=work)
    _print_progress("Converting it to 4 bits.")
    convert(work, work / target.name)
    with (work / target.name).open("rb") as file:
        os.fsync(file.fileno())
    (work / target.name).replace(target)
    shutil.rmtree(work)


def _download(model: str, cache: Path) -> None:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    owner, repository, file = model.split("/", 2)
    size = get_hf_file_metadata(hf_hub_url(f"{owner}/{repository}", file)).size or 0
    _print_progress(f"Downloading {model} ({size / 1e9:.1f} GB, once) into {cache}.")
    hf_hub_download(f"{owner}/{repository}", file, local_dir=cache / owner / repository)


def _print_progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
