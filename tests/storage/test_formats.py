"""Databases as each released format stored them."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command as alembic

from tests.storage.contents import everything, in_force, kernel_winners
from tunesmith.lookup.service import Lookup
from tunesmith.storage import location, migrations, misses, queries, schema
from tunesmith.storage.benchmarks import latest_measurements
from tunesmith.storage.database import Database
from tunesmith.storage.merging import merge


@pytest.fixture
def revision():
    return "0001"


@pytest.fixture
def released(place, db, revision, monkeypatch):
    """The released file; or its rows, in the tables that its release makes on a server."""
    file = location.file_of(url := location.resolve(place)) or db
    with closing(sqlite3.connect(file)) as connection:
        connection.executescript(Path(__file__).with_name(f"format_{revision}.sql").read_text())
    if file == db:
        upgrade, contents = alembic.upgrade, everything(db)
        with monkeypatch.context() as patch, sa.create_engine(url).begin() as connection:
            patch.setattr(alembic, "upgrade", lambda config, _: upgrade(config, revision))
            migrations.upgrade(connection)
            for table in schema.metadata.sorted_tables:
                for row in contents.get(table.name, []):
                    values = {k: v for k, v in row._asdict().items() if v is not None and k != "id"}
                    connection.execute(table.insert(), values)
    return place


def test_a_database_of_the_first_format_opens_whole(released, command, tmp_path):
    before = everything(released)
    assert all(before.values())
    command("export", released, snapshot := tmp_path / "snapshot")
    assert queries.current_plan(Database(snapshot), "target", "graph").label == "forward"
    for writable, revision in [(False, "0001"), (True, schema.REVISIONS[-1])]:
        database = Database(released, writable=writable)
        assert Database(released).format == revision
        assert {name: rows for name, rows in everything(released).items() if rows} == before
        (trial,) = queries.trials_of(database, 1)
        assert (trial.seconds, trial.samples) == (1e-3, None)
        assert queries.current_plan(database, "target", "graph").label == "forward"
        assert queries.targets_with_plan(database, "graph") == [{"device": "cpu"}]
        assert len(queries.plans_in_force(database)) == 1
        assert not queries.is_withdrawn(database, "target", "graph")
        assert queries.unfinished_run(database, "target", "graph") is None
        assert queries.tasks_screened_in(database, 1)[1].label == "mm"
        assert "train.py" in command("status", released, text=True)


@pytest.mark.parametrize("revision", ["0002"])
def test_a_database_of_the_second_format_opens_whole(released, command, tmp_path):
    before = everything(released)
    merge(Database(released), Database(copy := tmp_path / "copy.db", writable=True))
    for place, writable in [(released, False), (released, True), (copy, False)]:
        Database(place, writable=writable)
        assert (in_force(place), in_force(place, "revoked")) == ({"mm": "split"}, None)
        assert kernel_winners(place) == {8: "small"}
        assert "missed_forward" in command("status", place, text=True)
    after = everything(released)
    assert all(after[name] == before[name] for name in before.keys() - {"tasks"})


@pytest.mark.parametrize("revision", ["0005"])
def test_a_database_of_the_fifth_format_opens_whole(released, tmp_path):
    before = everything(released)
    assert all(before.values())
    merge(Database(released), Database(copy := tmp_path / "copy.db", writable=True))
    for place, writable in [(released, False), (released, True), (copy, False)]:
        database, stored = Database(place, writable=writable), everything(place)
        assert (in_force(place), in_force(place, "revoked")) == ({"mm": "split"}, None)
        assert kernel_winners(place) == {8: "small"}
        run = stored["runs"][3]
        assert (run.graphs[0]["calls"], run.progress["best_gain"], run.process["pid"]) == (
            3,
            2,
            100,
        )
        assert run.spent["pools"][0]["activities"] == {"building": 1.5}
        assert stored["tasks"][3].demands == {"bandwidth": 4096}
        assert stored["listings"] == [(4, "stock's code", "the winner's code")]
        (miss,) = misses.in_states(database, ["pending"])
        assert (miss.label, miss.count, miss.sizes) == ("missed_forward", 2, [[8], [64]])
        assert misses.definition_of(database, miss) == {"measured": 1}
        timed, failed = latest_measurements(database)
        assert (timed["label"], timed["parameters"]) == ("after", {"rows": 8})
        assert (min(timed["samples"]), min(timed["yardsticks"])) == (0.00196, 0.0005)
        assert failed["reason"] == "it raises"
    after = everything(released)
    assert {name: after[name] for name in before} == before


def test_a_program_that_began_before_a_migration_sees_later_revocations(released, command):
    lookup = Lookup(released)
    assert lookup.stored_choices("target", ["graph"])
    command("revoke", released, "--run", 1)
    assert lookup.stored_choices("target", ["graph"]) == []
