"""Every table. Times are seconds since the epoch; money is in nanos, billionths of a dollar."""

import pkgutil
from importlib import import_module

from sqlalchemy import Table
from sqlmodel import SQLModel


def all_tables() -> list[Table]:
    """The tables of every module in this folder, so that no copy or backup can miss a new one."""
    for module in pkgutil.iter_modules(__path__):
        import_module(f".{module.name}", __name__)
    return SQLModel.metadata.sorted_tables
