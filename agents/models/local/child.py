"""The process that fetches a model and serves it.

It reads one JSON line of options, answers with one line, and lives as long as its standard input stays open,
so it ends with its parent however that ends.
"""

import json
import os
import sys
import threading
from importlib import import_module
from pathlib import Path
from typing import Any

from .fetch import fetch
from .source import DEFAULT


def main() -> None:
    options = json.loads(sys.stdin.readline())
    watcher = threading.Thread(target=_exit_with_parent, daemon=True)
    watcher.start()
    # Libraries print too, and only the answer may reach the parent.
    to_parent = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    try:
        server = _serve(fetch(options["model"], Path(options["cache"])), options)
    except Exception as error:
        cause = " ".join(str(error).split()) or repr(error)
        print(json.dumps({"error": cause, "transient": _is_network_error(error)}), file=to_parent)
        os._exit(1)
    print(json.dumps({"url": f"{server.listening_address}/v1"}), file=to_parent)
    watcher.join()


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)


def _is_network_error(error: Exception) -> bool:
    import httpx2
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

    if isinstance(error, HfHubHTTPError):
        return error.response.status_code == 429 or error.response.status_code >= 500
    return isinstance(error, LocalEntryNotFoundError | httpx2.TransportError)


def _serve(path: Path, options: dict[str, Any]) -> Any:
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise ValueError(f"{path} is not a GGUF file")
    # Its wheel ships no types.
    xllamacpp: Any = import_module("xllamacpp")

    params = xllamacpp.CommonParams()
    params.model.path = str(path)
    params.n_ctx = options["context"]
    params.n_parallel = 1
    params.cache_ram_mib = 256
    params.verbosity = 0
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = _threads()
    if options["model"] == DEFAULT:
        # The model's own template drops the tools.
        params.chat_template = Path(__file__).with_name("tools.jinja").read_text()
    # By default it would answer anyone, from any web page.
    params.hostnames = ["127.0.0.1"]
    params.api_keys = [options["key"]]
    params.cors_origins = "http://127.0.0.1"
    params.ui = params.endpoint_slots = False
    return xllamacpp.Server(params)


def _threads() -> int:
    """Return how many threads to use. llama.cpp would count all cores, and crawl where a container allows fewer."""
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(allowed, 8)


if __name__ == "__main__":
    main()
