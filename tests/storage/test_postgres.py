"""What is particular to a server: restarts, roles and its limit of connections."""

import os
import socket
import threading
from contextlib import ExitStack
from datetime import timedelta

import psycopg
import pytest
import sqlalchemy as sa

from tests.storage.contents import TARGET, everything, journal_at, tune_graph, variant
from tunesmith.lookup.service import Lookup
from tunesmith.storage import leases, misses, postgres, queries
from tunesmith.storage.database import Database
from tunesmith.storage.errors import InterruptedTransaction, StorageError
from tunesmith.storage.records import DecisionRecord, PlanRecord, TaskRecord, TrialRecord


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


@pytest.mark.parametrize("moment", ["before_cursor_execute", "commit"])
def test_a_connection_that_is_lost_in_any_write_or_read_changes_no_result(server, place, moment):
    journal, victims = journal_at(place), []

    def cut_if_armed(connection, *_):
        if armed and armed.pop():
            victims.append(connection.connection.driver_connection.info.backend_pid)
            server.execute(f"select pg_terminate_backend({victims[-1]}, 5000)")

    def cut(function, *arguments):
        armed[:] = [True]
        return function(*arguments)

    armed = []
    sa.event.listen(journal.database._engine, moment, cut_if_armed)
    task = cut(journal.add_task, TARGET, TaskRecord("task", "site", "label", {}))
    trials = [TrialRecord("screen", [number], "ok") for number in range(2)]
    journal.queue_trial(task, trials[0])
    trial = cut(journal.add_trial, task, trials[1])
    cut(journal.add_decision, DecisionRecord(task, [1], "all", trial))
    assert cut(journal.take_leases, ["a"]) == {"a"}
    cut(journal.publish, TARGET, PlanRecord("graph", "graph", {}), [])
    cut(journal.end, "finished", 1.0)
    assert cut(queries.trials_of, journal.database, task) == trials
    stored = everything(place)
    assert [len(stored[name]) for name in ("tasks", "decisions", "plans")] == [1, 1, 1]
    assert len(victims) >= 6 and stored["decisions"][0].trial_id == stored["trials"][1].id


def test_a_client_that_freezes_with_the_lock_loses_it(place, monkeypatch):
    frozen, other = Database(place, writable=True), journal_at(place)
    with pytest.raises(InterruptedTransaction), ExitStack() as holding:
        with monkeypatch.context() as patch:
            patch.setattr(postgres, "_SILENT_SECONDS", 1)
            connection = holding.enter_context(frozen.write(alone=True))
        began = connection.scalar(sa.select(leases.NOW))
        assert other.take_leases(["a"]) == {"a"}
    # Its heartbeat is from after its wait, or it could seem dead at once.
    assert everything(place)["runs"][0].heartbeat - began >= timedelta(seconds=0.99)


def test_a_silent_connection_is_given_up_and_the_url_has_the_last_word(place):
    with Database(f"{place}?keepalives_idle=7", writable=True).read() as connection:
        descriptor = connection.connection.driver_connection.fileno()
        with socket.socket(fileno=os.dup(descriptor)) as ours:
            assert ours.getsockopt(socket.SOL_TCP, socket.TCP_USER_TIMEOUT) == 30_000
            assert ours.getsockopt(socket.SOL_TCP, socket.TCP_KEEPIDLE) == 7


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


def test_a_lookup_that_is_refused_keeps_no_connection_either(server, place):
    tune_graph(place, mm="fast")
    server.execute(f"create role barred login connection limit 1 password '{server.password}'")
    server.execute("grant select on tunesmith_version to barred", place)
    for lookup in [Lookup(place.replace("owner", "barred")) for _ in range(2)]:
        with pytest.raises(StorageError, match="permission denied for table plans"):
            lookup.stored_choices(TARGET.key, ["graph"])


def test_a_wrong_password_is_refused_and_not_shown(server, place):
    with pytest.raises(StorageError, match="password authentication failed") as refusal:
        Database(place.replace(server.password, "hunter2"), writable=True)
    assert "hunter2" not in str(refusal.value)


def test_an_import_shows_and_stores_no_password(server, place, command, db):
    tune_graph(place, mm="fast")
    assert server.password not in str(command("import", db, place))
    assert server.password.encode() not in db.read_bytes()
