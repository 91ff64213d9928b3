import multiprocessing
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from tests.support import python
from tunesmith.storage import location, migrations, queries, schema
from tunesmith.storage.database import Database
from tunesmith.storage.errors import NoDatabaseError, StorageError
from tunesmith.storage.journal import Journal
from tunesmith.storage.records import PlanRecord, SiteRecord, TaskRecord, TrialRecord

TARGET = SimpleNamespace(key="target", to_json=dict)


def test_migrations_make_exactly_the_schema(db):
    scripts = ScriptDirectory(str(Path(migrations.__file__).parent))
    assert [script.revision for script in scripts.walk_revisions()][::-1] == list(schema.REVISIONS)
    with Database(db, writable=True).read() as connection:
        context = MigrationContext.configure(
            connection, opts={"version_table": schema.VERSION_TABLE}
        )
        assert compare_metadata(context, schema.metadata) == []


def test_32_processes_create_and_write_one_database_at_once(db):
    context = multiprocessing.get_context("fork")
    start = context.Barrier(32)

    def write(number):
        start.wait()
        journal = Journal(Database(db, writable=True), "test")
        task = journal.add_task(TARGET, TaskRecord("shared", "site", "label", {}))
        for trial in range(5):
            journal.add_trial(task, TrialRecord("screen", [number, trial], "ok"))

    writers = [context.Process(target=write, args=(number,)) for number in range(32)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert [writer.exitcode for writer in writers] == [0] * 32
    assert len({tuple(trial.variant) for trial in queries.trials_of(Database(db), 1)}) == 160


def test_a_plan_is_published_whole_or_not_at_all(db):
    journal = Journal(Database(db, writable=True), "test")
    journal.publish(TARGET, PlanRecord("graph", "first", {}), [])
    with pytest.raises(StorageError):
        broken = SiteRecord("site", "label", 1, decision_id=404)
        journal.publish(TARGET, PlanRecord("graph", "second", {}), [broken])
    assert queries.current_plan(journal.database, "target", "graph").label == "first"


def test_a_reader_sees_what_was_committed_before_a_writer_was_killed(db):
    Journal(Database(db, writable=True), "test").publish(TARGET, PlanRecord("g", "kept", {}), [])
    python(
        "-c",
        f"import os, sqlite3; c = sqlite3.connect({str(db)!r}); c.execute('pragma cache_size=1');"
        "c.execute('update plans set label = hex(randomblob(99999))'); os.kill(os.getpid(), 9)",
    )
    assert Path(f"{db}-journal").exists()
    assert queries.current_plan(Database(db), "target", "g").label == "kept"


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


@pytest.mark.parametrize("writable", [False, True])
def test_a_database_of_the_first_format_opens_whole(db, writable):
    def contents():
        with closing(sqlite3.connect(db)) as connection:
            connection.row_factory = sqlite3.Row
            rows = (connection.execute(f"select * from {name}") for name in schema.metadata.tables)
            return [{k: v for k, v in dict(r).items() if v is not None} for t in rows for r in t]

    with closing(sqlite3.connect(db)) as connection:
        connection.executescript(Path(__file__).with_name("format_0001.sql").read_text())
    before, stored = contents(), db.read_bytes()
    database = Database(db, writable=writable)
    assert contents() == before
    assert (db.read_bytes() != stored) == writable
    (trial,) = queries.trials_of(database, 1)
    assert (trial.seconds, trial.samples) == (1e-3, None)
    assert queries.current_plan(database, "target", "graph").label == "forward"
    assert queries.overview(database)["runs"][0]["workload"] == "train.py"
    assert queries.tasks_screened_in(database, 1)[1].label == "mm"
