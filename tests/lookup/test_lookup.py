"""Whatever is wrong with the database or a plan, the program compiles as stock, warned once."""

import logging
import socket
import sqlite3
import sys
import tempfile
import threading
from contextlib import closing
from dataclasses import replace
from logging.handlers import BufferingHandler

import pytest
import sqlalchemy
import torch

import tunesmith
from tests.support import capture, generated_code, plan_with, publish, python, succeeded
from tunesmith.exchange.snapshot import export_snapshot
from tunesmith.lookup import source
from tunesmith.lookup.outbox import outbox
from tunesmith.storage import queries
from tunesmith.storage.database import Database
from tunesmith.storage.errors import StorageError

STOCK_CALL = "extern_kernels.bmm("


def model(a):
    return a @ a


@pytest.fixture
def a():
    return torch.randn(8, 4, 4)


@pytest.fixture
def captured(a):
    return capture(model, a)


@pytest.fixture
def planned(db, captured):
    publish(db, captured, plan := plan_with(captured, "multiply_and_sum"))
    return plan


@pytest.fixture
def warnings(monkeypatch):
    handler = BufferingHandler(capacity=100)
    monkeypatch.setattr(logging.getLogger("tunesmith"), "handlers", [handler])
    return lambda: [record.getMessage() for record in handler.buffer]


@pytest.fixture
def assert_stock_after_one_warning(a, warnings):
    def check(location, about):
        tunesmith.enable(location)
        for _ in range(2):
            result, code = generated_code(model, a)
            assert STOCK_CALL in code
            assert torch.equal(result, model(a))
        (warning,) = warnings()
        assert about in warning
        return warning

    return check


def test_a_hit_takes_one_query_and_a_miss_is_silent(db, planned, a, warnings):
    tunesmith.enable(db)
    assert STOCK_CALL in generated_code(model, torch.randn(9, 4, 4))[1]
    outbox.flush(60)  # or the miss's own statements may be counted
    statements = []

    def note(connection, cursor, statement, *_):
        statements.append(statement)

    sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", note)
    try:
        assert STOCK_CALL not in generated_code(model, a)[1]
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "before_cursor_execute", note)
    assert len(statements) == 1
    assert warnings() == []


@pytest.mark.parametrize("change", [{"torch": "1.0"}, {"triton": "1.0"}, {"model": "another"}])
def test_a_plan_for_another_target_is_not_applied(db, captured, a, change):
    elsewhere = replace(captured, target=replace(captured.target, **change))
    publish(db, elsewhere, plan_with(captured, "multiply_and_sum"))
    tunesmith.enable(db)
    assert STOCK_CALL in generated_code(model, a)[1]


def test_lookup_runs_nothing_allocates_nothing_and_imports_little(db, planned):
    code = """
import sys, torch, tunesmith
from torch._inductor.utils import run_and_get_code
from tunesmith.compiler import hook

tunesmith.enable(sys.argv[1])
lookup, allocations = hook.handler("lookup"), []

def watched(compilation):
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        compiled = lookup(compilation)
    allocations.extend(event.nbytes() for event in profile.kineto_results.events())
    return compiled

hook.set_handler("lookup", watched)
for batch in (8, 5000):  # a hit, and a shape that is new
    a = torch.randn(batch, 4, 4)
    _, (source,) = run_and_get_code(torch.compile(lambda a: a @ a), a)
    print("extern_kernels.bmm(" in source, a.nbytes in allocations)
print(sorted({"ray", "optuna", "pandas", "alembic", "tunesmith.workers.timers"} & set(sys.modules)))
"""
    assert succeeded(python("-c", code, db)).splitlines() == ["False False", "True False", "[]"]


def test_a_relative_path_starts_where_enable_was_called(db, planned, a, monkeypatch):
    monkeypatch.chdir(db.parent)
    tunesmith.enable(db.name)
    monkeypatch.chdir("/")
    assert STOCK_CALL not in generated_code(model, a)[1]


def test_a_snapshot_keeps_its_plan_while_another_is_published(db, captured, planned, a, warnings):
    export_snapshot(Database(db), snapshot := db.with_name("snapshot"), force=False)
    publish(db, captured, {})
    tunesmith.enable(snapshot)
    assert STOCK_CALL not in generated_code(model, a)[1]
    assert warnings() == []


def test_a_missing_database(db, assert_stock_after_one_warning):
    assert_stock_after_one_warning(db, "Nothing is stored")
    assert not db.exists()


def test_a_corrupt_database(db, planned, assert_stock_after_one_warning):
    db.write_bytes(db.read_bytes()[:5000])
    assert_stock_after_one_warning(db, "malformed")


def test_a_locked_database(db, planned, assert_stock_after_one_warning):
    with closing(sqlite3.connect(db, isolation_level=None)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        assert_stock_after_one_warning(db, "database")


def test_an_unreachable_database(assert_stock_after_one_warning):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"postgresql://user:hunter2@127.0.0.1:{unused.getsockname()[1]}/plans"
        assert "hunter2" not in assert_stock_after_one_warning(url, "127.0.0.1")


def test_a_server_that_accepts_and_never_answers_does_not_hold_up_the_exit():
    code = """
import sys, threading
from tunesmith.lookup.service import Lookup

lookup = Lookup(sys.argv[1])
for graph in "ab":
    with lookup.harmless():
        print(lookup.stored_choices("target", [graph]))
print([thread.daemon for thread in threading.enumerate()])
"""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        done = python("-c", code, f"postgresql://user@127.0.0.1:{silent.getsockname()[1]}/plans")
    assert succeeded(done).splitlines() == ["[]", "[False, True]"]  # the query is still waiting
    assert done.stderr == "tunesmith: The database does not answer. Compiling as stock.\n"


def test_a_server_that_answers_other_processes_is_busy_and_not_silent(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(source, "_MOST_WAIT", 0.5)
    monkeypatch.setattr(source, "_MOST_SILENCE", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as queueing:
        url = f"postgresql://user@127.0.0.1:{queueing.getsockname()[1]}/plans"
        ours, theirs = source.Source(url, "."), source.Source(url, ".")
        reading = ours._pulse.reading
        monkeypatch.setattr(ours._pulse, "reading", lambda: (reading(), theirs._pulse.beat()))
        with pytest.raises(StorageError, match="too busy"):
            ours.ask(print)


def test_a_database_that_never_answers(db, planned, monkeypatch, assert_stock_after_one_warning):
    release = threading.Event()
    monkeypatch.setattr(queries, "current_plans", lambda *_: release.wait() and None)
    assert_stock_after_one_warning(db, "does not answer")
    release.set()


def test_changed_internals(db, planned, monkeypatch, assert_stock_after_one_warning):
    monkeypatch.setitem(sys.modules, "tunesmith.compiler.graph_key", None)
    assert_stock_after_one_warning(db, "ModuleNotFoundError")


def test_a_rule_that_raises(db, captured, assert_stock_after_one_warning):
    @tunesmith.rule(torch.ops.aten.bmm)
    def broken(a, b):
        raise ZeroDivisionError

    publish(db, captured, plan_with(captured, "broken"))
    assert_stock_after_one_warning(db, "ZeroDivisionError")


@pytest.mark.parametrize(
    ("edit", "about"),
    [
        (lambda site, variant: [site], "malformed"),
        (lambda site, variant: {site: {**variant, "params": {"k": [1]}}}, "malformed"),
        (lambda site, variant: {site: {**variant, "params": {"k": 1}}}, "outside"),
        (lambda site, variant: {site: {**variant, "version": "old"}}, "edited"),
        (lambda site, variant: {site: {**variant, "name": "os.abort"}}, "not defined"),
        (
            lambda _, v: {"aten.__class__.mro/0": {**v, "name": "aten", "version": ""}},
            "not defined",
        ),
    ],
)
def test_a_plan_is_data_and_checked(
    db, captured, planned, edit, about, assert_stock_after_one_warning
):
    publish(db, captured, edit(*planned.to_json().popitem()))
    assert queries.current_plan(Database(db), *captured.identity).choices != planned.to_json()
    assert_stock_after_one_warning(db, about)
