"""With any JSON in any column, pages and commands still show the rest."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa

from tests.dashboards.made_up import Site, everything_named
from tests.dashboards.test_serving import PAGES
from tests.fuzz.damage import damaged
from tests.storage.contents import tune_kernel
from tunesmith.exchange.importing import imported
from tunesmith.report.rejections import rejections_in
from tunesmith.report.status import status_of, status_view
from tunesmith.report.tables import as_text
from tunesmith.storage import schema
from tunesmith.storage.database import Database

COLUMNS = [
    column
    for table in schema.metadata.tables.values()
    for column in table.columns
    if isinstance(getattr(column.type, "impl", column.type), sa.JSON)
]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    everything_named(db := tmp_path_factory.mktemp("whole") / "plans.db", "name")
    tune_kernel(db, {8: ["a", "b"], 64: ["b"]})
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.execute("update runs set workload = 'name' where id = 2")
        connection.execute("update plans set graph_key = 'triton/kernel' where id = 2")
        connection.execute("update plan_sites set label = char(27) || '[2J'")
    return db


def damaged_copies(whole, db, count):
    """In each, a third of all JSON values are damaged."""
    streams = {}
    with closing(sqlite3.connect(whole)) as connection:
        for column in COLUMNS:
            for row, text in connection.execute(f"select rowid, {column.name} from {column.table}"):
                value = json.loads(text or "null")
                streams[column, row] = damaged(value, count, salt=len(streams))
    for turn, values in enumerate(zip(*streams.values(), strict=True)):
        shutil.copy(whole, db)
        with closing(sqlite3.connect(db)) as connection, connection:
            for (column, row), value in [*zip(streams, values, strict=True)][turn % 3 :: 3]:
                change = f"update {column.table} set {column.name} = ? where rowid = ?"
                connection.execute(change, [json.dumps(value), row])
        yield


def test_commands_read_past_damaged_rows(whole, db, tmp_path):
    for number, _ in enumerate(damaged_copies(whole, db, 12)):
        shown = as_text(status_view(status_of(database := Database(db), 50)))
        assert "2 plans" in shown and shown.replace("\n", "").isprintable()
        assert [each.status for each in rejections_in(database, 1)] in (["failed"], [])
        if number % 4 == 0:
            assert "added 2 plans" in imported(str(tmp_path / f"{number}.db"), [str(db)], None).text


def test_pages_are_shown_over_damaged_rows(whole, db):
    site = Site(db)
    for _ in damaged_copies(whole, db, 3):
        for page in [*PAGES, "workload?name=name&run=2"]:
            assert "name" in site.get(page).text
            assert site.json(page)
