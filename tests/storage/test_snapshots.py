import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.storage.contents import (
    TARGET,
    everything,
    in_force,
    journal_at,
    kernel_winners,
    tune_graph,
    tune_kernel,
)
from tunesmith.errors import TunesmithError
from tunesmith.lookup.service import Lookup
from tunesmith.space.ranges import SizeRange, Span, range_keys
from tunesmith.storage.database import Database
from tunesmith.storage.errors import StorageError
from tunesmith.storage.misses import may_record
from tunesmith.storage.records import PlanRecord


@pytest.fixture
def snapshot(tmp_path):
    return tmp_path / "image" / "50% of #1?.snapshot"


def test_it_holds_the_plans_in_force_and_their_evidence_only(place, snapshot, command):
    tune_graph(place, old="first")
    tune_graph(place, mm="second")
    tune_kernel(place, {8: "ab"})
    assert "2 plans" in command("export", place, snapshot, text=True)
    assert (in_force(snapshot), kernel_winners(snapshot)) == ({"mm": "second"}, {8: "a"})
    held = everything(snapshot)
    assert [task.key for task in held["tasks"]] == ["mm"]
    assert [(t.stage, t.status) for t in held["trials"]] == [("screen", "wrong"), ("final", "ok")]
    assert held["decisions"][0].trial_id == held["trials"][1].id
    assert [*snapshot.parent.iterdir()] == [snapshot]
    assert snapshot.stat().st_mode & 0o222 == 0


def test_nothing_writes_to_it_or_waits_for_a_lock_on_it(db, snapshot, command):
    tune_graph(db, mm="fast")
    command("export", db, snapshot)
    snapshot.chmod(0o644)  # as after a copy
    before, lookup = (snapshot.read_bytes(), snapshot.parent.stat().st_mtime_ns), Lookup(snapshot)
    with closing(sqlite3.connect(snapshot, isolation_level=None)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        assert lookup.stored_choices(TARGET.key, ["graph"])
    assert not may_record(Database(snapshot))
    assert "(a snapshot): 1 plan" in command("status", snapshot, text=True)
    for name, *arguments in [
        ("import", db),
        ("prune",),
        ("revoke", "--run", 1),
        ("tune", __file__),
    ]:
        with pytest.raises(StorageError, match="is a snapshot"):
            command(name, snapshot, *arguments)
    assert (snapshot.read_bytes(), snapshot.parent.stat().st_mtime_ns) == before


def test_only_a_snapshot_is_replaced_and_only_with_force(db, snapshot, command):
    tune_graph(db, mm="first")
    command("export", db, snapshot)
    tune_graph(db, mm="second")
    for arguments, message in [
        ([snapshot], "--force"),
        ([db, "--force"], "no snapshot"),
        ([db.parent, "--force"], "no snapshot"),
        ([db / "below"], "cannot be written"),
        ([], "Name a file"),
        (["postgresql://user:password@127.0.0.1:1/plans"], "Name a file"),
        ([snapshot, "--kernel", "k"], "takes no --kernel"),
    ]:
        with pytest.raises(TunesmithError, match=message):
            command("export", db, *arguments)
    assert in_force(snapshot) == {"mm": "first"}
    command("export", db, snapshot, "--force")
    assert in_force(snapshot) == in_force(db) == {"mm": "second"}


def test_it_serves_a_dynamic_graph(db, snapshot, command):
    span = Span((8,), SizeRange.at((8,)), SizeRange.at((8,)))
    plan = PlanRecord(range_keys("graph")[0], "forward", span.stored_with({}))
    journal_at(db).publish(TARGET, plan, [])
    command("export", db, snapshot)
    sizes = SimpleNamespace(measured=1, reader=tuple)
    compilation = SimpleNamespace(target=TARGET, key="graph", name="forward", sizes=sizes)
    stored = (lookup := Lookup(snapshot)).stored_choices(TARGET.key, range_keys("graph"))
    dispatch = lookup._by_size(compilation, "graph", stored)(lambda size: size + 1)
    assert [dispatch(8), dispatch(5000)] == [9, 5001]


def test_no_other_format_replaces_a_database(db, command):
    tune_kernel(db, {8: "ab"})
    before = db.read_bytes()
    for force in ([], ["--force"]):
        with pytest.raises(TunesmithError, match="is a database"):
            command("export", db, db, "--format", "python", *force)
    assert db.read_bytes() == before
