"""Print the feed items that were not reported before. $WAKEFUL_CURSOR lists those that were."""

import hashlib
import os
import sys
from pathlib import Path
from urllib.request import urlopen
from xml.etree import ElementTree

MOST_PER_DIGEST = 50  # The others wait for the next one.
REMEMBERED = 10_000


def items_of(url: str) -> dict[str, str]:
    with urlopen(url, timeout=15) as response:
        feed = ElementTree.fromstring(response.read())
    items = {}
    for item in (*feed.iterfind(".//{*}item"), *feed.iterfind("{*}entry")):
        title = " ".join(item.findtext("{*}title", "").split())
        link = next((found.get("href") or found.text for found in item.iterfind("{*}link")), "")
        identity = item.findtext("{*}guid") or item.findtext("{*}id") or link or title
        items[hashlib.sha256(identity.strip().encode()).hexdigest()[:16]] = f"{title} {link}"
    return items


cursor = Path(os.environ["WAKEFUL_CURSOR"])
seen = cursor.read_text().split() if cursor.exists() else []
current = {key: line for url in Path(sys.argv[1]).read_text("utf-8-sig").split() for key, line in items_of(url).items()}
fresh = [key for key in current if key not in seen][:MOST_PER_DIGEST]
for key in fresh:
    print(current[key])
# Items that are still in a feed go last, so that they are the last to be forgotten.
cursor.write_text("\n".join(sorted(seen + fresh, key=lambda key: key in current)[-REMEMBERED:]))
