from importlib import import_module
from typing import NamedTuple, get_type_hints

import pytest

from wakeful.state import rows
from wakeful.state.db.row_factory import converter_for
from wakeful.state.queue import runs
from wakeful.state.types import RunStatus


def table_class(name):
    modules = [import_module(f"wakeful.state.tables.{part}") for part in ("memory", "outbox", "runs", "triggers")]
    return next(getattr(module, name) for module in modules if hasattr(module, name))


@pytest.mark.parametrize("name", rows.__all__)
def test_a_row_type_converts_the_columns_that_its_table_declares(name):
    declared = {column: field.annotation for column, field in table_class(name).model_fields.items()}
    converted = {column: annotation for column, annotation in declared.items() if converter_for(annotation)}
    assert get_type_hints(getattr(rows, name)) == converted


class Summary(NamedTuple):
    status: RunStatus
    begun: bool


async def test_rows_have_their_declared_types(store):
    await store.write(runs.enqueue, "a", "main", "t")
    run = await store.read(lambda tx: tx.fetch_one(rows.RunRow, "SELECT * FROM runs"))
    assert isinstance(run, rows.RunRow)
    assert run.status is RunStatus.QUEUED
    assert run.open is False
    assert set(run._fields) == set(table_class("RunRow").model_fields)
    sql = "SELECT status, open FROM runs WHERE status = :status"
    [summary] = await store.read(lambda tx: tx.fetch_all(Summary, sql, status=RunStatus.QUEUED))
    assert summary.status is RunStatus.QUEUED
    assert summary.begun is False


async def test_a_query_that_does_not_fit_its_row_type_is_refused(store):
    await store.write(runs.enqueue, "a", "main", "t")
    with pytest.raises(TypeError, match="Summary has the fields"):
        await store.read(lambda tx: tx.fetch_all(Summary, "SELECT status FROM runs"))
