"""Print each site that fails. No times or durations are printed, since they would make every probe a change."""

import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen


def failure(url: str) -> str | None:
    try:
        urlopen(url, timeout=15).close()
    except HTTPError as error:
        return f"{url} answers {error.code}"
    except (OSError, HTTPException):
        return f"{url} cannot be reached"
    return None


with ThreadPoolExecutor(32) as pool:
    for line in filter(None, pool.map(failure, Path(sys.argv[1]).read_text("utf-8-sig").split())):
        print(line)
