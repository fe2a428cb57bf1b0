"""The limits of the reader. `docs/documents.md` states them."""

MB = 1024 * 1024

MAX_BYTES = 128 * MB
"""The size of a file that needs conversion. UTF-8 text may have any size."""
MAX_HTML_BYTES = 32 * MB
MAX_TEXT_BYTES = 256 * MB
"""The size of the text that one conversion gives."""
MAX_UNPACKED_BYTES = 512 * MB
"""The unpacked size of an office file, and of the members of an archive that one conversion reads."""
MAX_MEMBERS = 20_000
MAX_NESTING = 5
"""How many mails and archives may lie around a file."""
MAX_PAGES = 5000
"""The pages of a PDF that one conversion reads."""
MAX_CELLS = 5_000_000
MAX_PIXELS = 250_000_000
MAX_PICTURES = 5
"""The pictures that one conversion gives."""
PICTURE_SIDE = 1568
"""Providers scale a picture down to about this many pixels on its longer side."""

WORKER_MEMORY = 2048 * MB
PROCESSOR_SECONDS = 60.0
WALL_SECONDS = 100.0
"""How long a call may take, with its wait for a worker."""
SOFT_SECONDS = 30.0
"""After this long, a conversion names the pages or members that are left, and does not read them."""
