"""The `wakeful` command."""

import gc


def main() -> None:
    # Imports and runs make many objects and few cycles. Python's default would collect thirty times as often.
    gc.set_threshold(20_000, 20, 20)
    from .app import app

    try:
        app(prog_name="wakeful")
    finally:
        gc.freeze()  # This skips the last collection at exit.
