"""What is particular to a server: restarts, roles and its limit of connections."""

import threading

import psycopg
import pytest

from tests.storage.contents import TARGET, everything, journal_at, tune_graph, variant
from tunesmith.lookup.service import Lookup
from tunesmith.storage import misses, queries
from tunesmith.storage.database import Database
from tunesmith.storage.errors import StorageError
from tunesmith.storage.records import TaskRecord, TrialRecord


@pytest.fixture
def place(server):
    return server.new_database()


def test_a_restart_between_writes_loses_and_doubles_no_trial(server, place):
    journal = journal_at(place)
    task = journal.add_task(TARGET, TaskRecord("task", "site", "label", {}))
    trials = [TrialRecord("screen", [number], "ok") for number in range(3)]
    journal.add_trial(task, trials[0])
    server.stop()
    journal.queue_trial(task, trials[1])
    journal.try_to_commit()
    (restart := threading.Timer(0.3, server.start)).start()
    try:
        journal.add_trial(task, trials[2])  # it waits for the server
    finally:
        restart.join()
    assert queries.trials_of(journal.database, task) == trials


def test_a_read_only_role_is_enough_for_lookups(server, place, command, tmp_path):
    server.execute(f"create role reader login password '{server.password}'")
    tune_graph(place, mm="fast")
    server.execute("grant select on all tables in schema public to reader", place)
    before, reader = everything(place), place.replace("owner", "reader")
    lookup = Lookup(reader)
    assert lookup.stored_choices(TARGET.key, ["graph"]) == [{"mm": variant("fast")}]
    assert misses.standing(Database(reader), TARGET.key, "graph") == "unrecordable"
    assert misses.standing(Database(place), TARGET.key, "graph") == "new"
    assert command("status", reader)["plans_in_force"] == 1
    assert "1 plan" in command("export", reader, tmp_path / "snapshot", text=True)
    with pytest.raises(StorageError, match="permission denied"):
        journal_at(reader)
    assert everything(place) == before


def test_a_lookup_waits_for_a_free_connection_and_keeps_none(server, place):
    tune_graph(place, mm="fast")
    options = f"connection limit 1 in role pg_read_all_data password '{server.password}'"
    server.execute(f"create role crowd login {options}")
    taken = psycopg.connect(crowded := place.replace("owner", "crowd"))
    threading.Timer(2.5, taken.close).start()  # longer than a silent server is waited for
    lookups = [Lookup(crowded) for _ in range(2)]
    assert all(each.stored_choices(TARGET.key, ["graph"]) for each in lookups)


def test_a_wrong_password_is_refused_and_not_shown(server, place):
    with pytest.raises(StorageError, match="password authentication failed") as refusal:
        Database(place.replace(server.password, "hunter2"), writable=True)
    assert "hunter2" not in str(refusal.value)


def test_an_import_shows_and_stores_no_password(server, place, command, db):
    tune_graph(place, mm="fast")
    assert server.password not in str(command("import", db, place))
    assert server.password.encode() not in db.read_bytes()
