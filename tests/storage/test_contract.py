"""What holds for SQLite and for PostgreSQL alike."""

import math
import multiprocessing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from tests.storage.contents import TARGET, in_force, journal_at, tune_graph, variant
from tunesmith.handwritten.stored import DescribedTarget
from tunesmith.storage import migrations, misses, queries, schema
from tunesmith.storage.database import Database
from tunesmith.storage.errors import NoDatabaseError, StorageError
from tunesmith.storage.journal import Journal, add_tasks
from tunesmith.storage.records import PlanRecord, SiteRecord, TaskRecord, TrialRecord

TASK = TaskRecord("task", "site", "label", {})


def test_migrations_make_exactly_the_schema(place):
    scripts = ScriptDirectory(str(Path(migrations.__file__).parent))
    assert [script.revision for script in scripts.walk_revisions()][::-1] == list(schema.REVISIONS)
    with pytest.raises(NoDatabaseError):
        Database(place)
    with Database(place, writable=True).read() as connection:
        context = MigrationContext.configure(
            connection, opts={"version_table": schema.VERSION_TABLE}
        )
        assert compare_metadata(context, schema.metadata) == []


def test_32_processes_create_and_write_one_database_at_once(place):
    context = multiprocessing.get_context("fork")
    start = context.Barrier(32)

    def write(number):
        start.wait()
        journal = journal_at(place)
        task = journal.add_task(TARGET, TASK)
        for trial in range(5):
            journal.add_trial(task, TrialRecord("screen", [number, trial], "ok"))

    writers = [context.Process(target=write, args=(number,)) for number in range(32)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert [writer.exitcode for writer in writers] == [0] * 32
    task = queries.task_id(database := Database(place), TARGET.key, TASK.key)
    stored = sorted(trial.variant for trial in queries.trials_of(database, task))
    assert stored == [[number, trial] for number in range(32) for trial in range(5)]


def test_a_plan_is_published_whole_or_not_at_all(place):
    tune_graph(place, mm="first")
    with pytest.raises(StorageError):
        broken = SiteRecord("site", "label", 1, decision_id=404)
        journal_at(place).publish(TARGET, PlanRecord("graph", "second", {}), [broken])
    assert in_force(place) == {"mm": "first"}


def test_every_query_gives_back_what_was_written(place):
    tune_graph(place, mm="old")
    (decision,) = tune_graph(place, mm="new")
    database, starts = Database(place, writable=True), [replace(TASK, key=k) for k in "ab"]
    assert [add_tasks(database, TARGET, each) for each in (starts[:1], starts, [])] == [1, 1, 0]
    task = Journal(database, "later").add_task(TARGET, TaskRecord("mm", "", "", {}, "f", {"m": 2}))
    misses.record(database, [misses.Sighting(TARGET, "graph", "graph", "forward", "", 1, [(8,)])])
    database = Database(place)
    plan = queries.current_plan(database, TARGET.key, "graph")
    assert plan.choices == {"mm": variant("new")}
    assert queries.current_plans(database, TARGET.key, ["graph", "other"]) == {"graph": plan}
    assert queries.current_plan(database, "another target", "graph") is None
    assert queries.plans_in_force(database, "graph", "mm") == [(plan, TARGET.description)]
    assert queries.plans_in_force(database, only_choice="other") == []
    assert queries.targets_with_plan(database, "graph") == [TARGET.description]
    assert queries.task_id(database, TARGET.key, "mm") == task
    assert queries.tasks_named(database, "site", ["label"]) == starts[::-1]
    assert queries.sites_of(database, plan) == [SiteRecord("mm", "mm", 1, decision)]
    assert [each.decision_id for each in queries.choices_in(database, [plan.id])] == [decision]
    assert queries.latest_decisions(database, TARGET.key, ["mm"]) == {"mm": decision}
    newest, oldest = queries.decisions_on_any_target(database, "mm")
    assert (queries.decisions_of(database, plan), oldest.variant) == (
        {decision: newest},
        variant("old"),
    )
    assert queries.latest_run(database) == 2
    assert queries.tasks_screened_in(database, 2)[task].sizes == {"m": 2}
    assert queries.tried_in_family(database, "f", "cpu") == {task: {"m": 2}}
    assert queries.tried_in_family(database, "f", "cuda") == {}
    assert [ratio for *_, ratio in queries.ratios_of(database, [task])] == [
        None,
        None,
        None,
        0.5,
    ] * 2
    overview = queries.overview(database)
    assert (overview["tasks"], overview["trials"]) == (3, {"ok": 6, "wrong": 2})
    assert (overview["plans_in_force"], overview["plans"][0]["target"]) == (1, TARGET.description)
    assert [(miss["label"], miss["sizes"]) for miss in overview["misses"]] == [("forward", [[8]])]
    run = overview["runs"][1]
    assert (run["ending"], run["trials"], run["created"].tzinfo) == ("finished", 4, UTC)
    assert timedelta(0) < datetime.now(UTC) - run["created"] < timedelta(hours=1)


def test_odd_text_and_numbers_are_stored(place):
    odd = "a\0b \udcff ü😀 %s :name ' \\ \" NaN -Infinity 0e999"
    data = {odd: [odd, math.inf, -math.inf, math.nan, -0.0, 1e-320, 2**70], "a": None}
    journal, target = Journal(Database(place, writable=True), odd), DescribedTarget({"device": odd})
    task = journal.add_task(target, TaskRecord("task", "site", odd * 500, data, "family"))
    trial = TrialRecord("screen", data, "failed", odd, math.inf, 1e-320, math.nan, 2**40)
    journal.queue_trial(task, trial)
    journal.publish(target, PlanRecord("graph", odd, data), [SiteRecord(odd, odd, 1)])
    (stored,) = queries.trials_of(database := Database(place), task)
    escaped = odd.replace("\0", r"\x00").replace("\udcff", r"\udcff")
    assert repr(stored) == repr(replace(trial, reason=escaped, spread=None))
    assert repr(queries.plans_in_force(database, odd)[0][0].choices) == repr(data)
    assert queries.tried_in_family(database, "family", odd) == {task: {}}
    assert queries.ratios_of(database, [task])[0][-1] == math.inf


@pytest.mark.parametrize("has_landed", [False, True])
def test_a_commit_that_gives_no_answer_loses_and_doubles_no_trial(place, monkeypatch, has_landed):
    def unanswered(dialect, connection):
        connection.commit() if has_landed else connection.rollback()
        raise OSError("the connection was lost")

    journal = journal_at(place)
    task = journal.add_task(TARGET, TASK)
    with monkeypatch.context() as patch:
        patch.setattr(sa.engine.default.DefaultDialect, "do_commit", unanswered)
        for number in range(2):
            assert journal.queue_trial(task, TrialRecord("screen", [number], "ok"))
            journal.try_to_commit()
    journal.add_trial(task, TrialRecord("final", [2], "ok"))
    assert [each.variant for each in queries.trials_of(journal.database, task)] == [[0], [1], [2]]
