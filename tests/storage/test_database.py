"""What is particular to SQLite files, and to naming a database."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.storage.contents import TARGET
from tests.support import python
from tunesmith.storage import location, queries, schema
from tunesmith.storage.database import Database
from tunesmith.storage.errors import NoDatabaseError, StorageError
from tunesmith.storage.journal import Journal
from tunesmith.storage.records import PlanRecord


def test_a_reader_sees_what_was_committed_before_a_writer_was_killed(db):
    Journal(Database(db, writable=True), "test").publish(TARGET, PlanRecord("g", "kept", {}), [])
    python(
        "-c",
        f"import os, sqlite3; c = sqlite3.connect({str(db)!r}); c.execute('pragma cache_size=1');"
        "c.execute('update plans set label = hex(randomblob(99999))'); os.kill(os.getpid(), 9)",
    )
    assert Path(f"{db}-journal").exists()
    assert queries.current_plan(Database(db), TARGET.key, "g").label == "kept"


def test_a_plan_is_found_through_its_index(db):
    Database(db, writable=True)
    with closing(sqlite3.connect(db)) as connection:
        query = "select * from plans where graph_key = '' and target_key = '' order by id desc"
        (step,) = connection.execute(f"explain query plan {query}")
    assert "USING INDEX plans_by_graph" in step[-1]


@pytest.mark.parametrize("writable", [False, True])
def test_a_newer_or_foreign_file_is_refused_and_left_as_it_is(db, tmp_path, writable):
    Database(db, writable=True)
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.execute(f"update {schema.VERSION_TABLE} set version_num = '9999'")
    (notes := tmp_path / "notes.txt").write_text("not a database\n" * 100)
    for file, message in [(db, "newer tunesmith"), (notes, "not a database")]:
        before = file.read_bytes()
        with pytest.raises(StorageError, match=message):
            Database(file, writable=writable)
        assert file.read_bytes() == before


def test_reading_creates_nothing(db):
    with pytest.raises(NoDatabaseError):
        Database(db)
    assert not db.exists()


@pytest.mark.parametrize(
    "name", ["with space.db", "50%.db", "what?.db", "#1.db", "100%25.db", "ünï.db"]
)
def test_any_file_name_survives_the_trip_to_another_process(tmp_path, name):
    text = location.to_text(Database(tmp_path / name, writable=True).url)
    assert Database(text).name == str(tmp_path / name)
    assert [file.name for file in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://user:hunter2@127.0.0.1:1/plans",
        "postgresql://127.0.0.1:1/plans?password=hunter2",
        "postgresql://user:hunter2@127.0.0.1:port/plans",
        "postgresql://user:a@hunter2@127.0.0.1:1/plans",
        "postgresql://user:a@hunter2/b@127.0.0.1:1/plans",
        "host=127.0.0.1 password=hunter2",
        "postgresql:/user:hunter2@127.0.0.1/plans",
        "user:hunter2@127.0.0.1/plans",
        "mysql://user:hunter2@127.0.0.1:1/plans",
        "sqlite://",
        "missing/folder/plans.db",
    ],
)
def test_a_bad_location_is_refused_without_its_password(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StorageError) as refusal:
        Database(url, writable=True)
    assert "hunter2" not in str(refusal.value)
    assert list(tmp_path.iterdir()) == []
