import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from tests.storage.contents import (
    TARGET,
    everything,
    in_force,
    journal_at,
    kernel_plan,
    kernel_winners,
    tune_graph,
    tune_kernel,
    variant,
)
from tunesmith.errors import TunesmithError
from tunesmith.handwritten.stored import plan_record
from tunesmith.space.ranges import SizeRange, Span, range_keys
from tunesmith.storage import batches, queries
from tunesmith.storage.database import Database
from tunesmith.storage.errors import StorageError
from tunesmith.storage.merging import merge
from tunesmith.storage.records import PlanRecord, SiteRecord, TaskRecord, TrialRecord


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(batches, "_SIZE", 3)


def test_everything_arrives_once_by_any_route(new_place, db, command, tmp_path):
    theirs, ours = new_place(), new_place()
    tune_graph(ours, "own", conv="ours")
    tune_graph(theirs, mm="fast", conv="theirs")
    tune_kernel(theirs, {8: "ab"})
    command("export", theirs, snapshot := tmp_path / "snapshot")
    command("import", db, theirs)
    assert command("import", ours, snapshot, db)["added"]
    merged = everything(ours)
    assert command("import", ours, theirs, db, snapshot, ours)["added"] == 0
    assert everything(ours) == merged
    assert [len(merged[name]) for name in ("runs", "tasks", "trials", "decisions")] == [3, 3, 14, 4]
    trials = {trial.id: trial for trial in merged["trials"]}
    for decision in merged["decisions"][:3]:
        trial = trials[decision.trial_id]
        assert (trial.task_id, trial.variant) == (decision.task_id, decision.variant)
    plan = command("status", ours)["plans"][1]
    assert [(d["site"], d["choice"]) for d in plan["decisions"]] == [
        ("mm", "fast"),
        ("conv", "theirs"),
    ]


def test_runs_that_went_on_since_their_last_import_add_only_their_later_trials(place, db):
    journals, into = [journal_at(db), journal_at(db)], Database(place, writable=True)
    task = journals[0].add_task(TARGET, TaskRecord("mm", "site", "mm", {}))
    for turns in ([0, 1, 1, 1, 1, 0, 1], [1, 0, 0, 0, 1]):
        for turn in turns:
            journals[turn].add_trial(task, TrialRecord("screen", variant("same"), "ok"))
        assert merge(Database(db), into)["trials"] == len(turns)
    assert everything(place)["trials"] == everything(db)["trials"]


def test_imports_at_the_same_time_double_nothing(place, db):
    tune_graph(db, mm="fast")
    with ThreadPoolExecutor() as threads:
        into = [Database(place, writable=True) for _ in range(4)]
        added = threads.map(merge, [Database(db)] * 4, into)
    assert sorted(each["trials"] for each in added) == [0, 0, 0, 4]


def test_an_older_plan_or_decision_never_displaces_a_newer_one(place, db, command):
    tune_graph(db, mm="older")
    tune_kernel(db, {8: "a", 16: "a"})
    tune_graph(place, mm="newer")
    tune_kernel(place, {16: "b", 32: "b"})
    for into, source in [(place, db), (db, place)]:
        command("import", into, source)
        assert in_force(into) == {"mm": "newer"}
        assert kernel_winners(into) == {8: "a", 16: "b", 32: "b"}
        assert queries.decisions_on_any_target(Database(into), "mm")[0].variant == variant("newer")
    assert command("import", place, db)["added"] == command("import", db, place)["added"] == 0


@pytest.mark.parametrize("through_snapshot", [False, True])
def test_a_revocation_survives_in_both_directions(place, db, command, tmp_path, through_snapshot):
    (decision,) = tune_graph(place, mm="bad choice")
    tune_kernel(place, {8: "ab"})
    command("revoke", place, "--decision", decision)
    command("revoke", place, "kernel")
    for graph in ("graph", "another"):  # later, by someone who has not heard of it
        tune_graph(db, graph, mm="bad choice")
    tune_kernel(db, {8: "ac"})
    revoking, unaware = place, db
    if through_snapshot:
        command("export", place, revoking := tmp_path / "revoking")
        command("export", db, unaware := tmp_path / "unaware")
    for into, source in [(place, unaware), (db, revoking)]:
        command("import", into, source)
        assert in_force(into) is in_force(into, "another") is None
        assert kernel_winners(into) == {8: "c"}
        assert queries.decisions_on_any_target(Database(into), "mm") == []


def test_a_withdrawn_plan_does_not_come_back_from_a_copy(place, db, command):
    tune_graph(place)
    command("import", db, place)
    command("revoke", place, "--run", 1)
    for into, source in [(place, db), (db, place)]:
        command("import", into, source)
        assert in_force(into) is None


def test_a_bad_source_is_named_and_nothing_of_it_is_stored(db, command, tmp_path):
    tune_graph(db, mm="kept")
    tune_graph(source := tmp_path / "source.db", conv="fast")
    (cut := tmp_path / "cut.db").write_bytes(source.read_bytes()[:5000])
    before = everything(db)
    with pytest.raises(StorageError, match=r"cut\.db.*malformed"):
        command("import", db, source, cut)
    with pytest.raises(TunesmithError, match=r"absent\.db cannot be read"):
        command("import", db, source, tmp_path / "absent.db")
    with Database(source, writable=True).write() as connection:
        connection.exec_driver_sql("update plans set choices = '{'")
    with pytest.raises(StorageError, match=r"source\.db"):
        command("import", db, source)
    assert everything(db) == before


@pytest.mark.parametrize("column", ["misses.sizes", "measurements.samples", "benchmarks.created"])
def test_damage_in_a_source_is_not_blamed_on_the_database_that_takes_it(db, tmp_path, column):
    table, name = column.split(".")
    with closing(sqlite3.connect(source := tmp_path / "source.db")) as connection:
        connection.executescript(Path(__file__).with_name("format_0005.sql").read_text())
        connection.executescript(f"update {table} set {name} = '{{'")
    with pytest.raises(StorageError, match=r"source\.db cannot be used"):
        merge(Database(source), Database(db, writable=True))


@pytest.mark.parametrize("through_snapshot", [False, True])
def test_a_choice_kept_from_an_earlier_run_stays_revocable(
    place, db, command, tmp_path, through_snapshot
):
    tune_graph(place, mm="fast", conv="fast")
    plan = PlanRecord("graph", "graph", {"mm": variant("fast"), "conv": variant("fast")})
    journal_at(place).publish(TARGET, plan, [SiteRecord("mm", "mm", 1, note="not reached")])
    if through_snapshot:
        command("export", place, place := tmp_path / "snapshot")
    command("import", db, place)
    decisions = command("status", db)["plans"][0]["decisions"]
    assert [each["site"] for each in decisions] == ["mm", "conv"]
    command("revoke", db, "--decision", decisions[1]["id"])
    assert in_force(db) is None


def test_a_size_that_a_newer_run_did_not_reach_keeps_its_older_winner(db, command, tmp_path):
    tune_kernel(db, {8: "a"})
    plan = kernel_plan(db)
    plan = plan.with_entries([replace(plan.entries[0], configs=(), seconds=(), searched=None)])
    journal_at(newer := tmp_path / "newer.db").publish(
        TARGET, plan_record("kernel", "kernel", plan), []
    )
    command("import", db, newer)
    assert kernel_winners(db) == {8: "a"}
    assert command("import", db, newer)["added"] == 0


def test_ranges_that_two_databases_hold_under_one_key_are_all_kept(new_place, command):
    theirs, ours, keys = new_place(), new_place(), range_keys("graph")
    for place, sizes in [(ours, [8, 64]), (theirs, [512, 8, 4096])]:
        for key, size in zip(keys, sizes, strict=False):
            at = SizeRange.at((size,))
            choices = Span((size,), at, at).stored_with({})
            journal_at(place).publish(TARGET, PlanRecord(key, place, choices), [])
    command("import", ours, theirs)
    assert command("import", ours, theirs)["added"] == 0
    stored = queries.current_plans(Database(ours), TARGET.key, keys).values()
    sources = sorted((Span.split_from(plan.choices)[0].hints[0], plan.label) for plan in stored)
    assert sources == [(8, theirs), (64, ours), (512, theirs), (4096, theirs)]
