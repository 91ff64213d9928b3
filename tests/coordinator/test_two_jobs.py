"""Jobs that share a database. Here they also share a process, and pass for two machines."""

import asyncio
import itertools
from dataclasses import replace

import pytest
import torch

from tests.support import rows, services_for
from tunesmith.capture.call import capture_call
from tunesmith.coordinator import tuning
from tunesmith.coordinator.heartbeat import heartbeat
from tunesmith.coordinator.layers import DECOMPOSITION
from tunesmith.coordinator.subject import untuned_subjects
from tunesmith.space.ranges import range_keys
from tunesmith.storage import leases, queries
from tunesmith.storage.database import Database
from tunesmith.storage.journal import Journal


@pytest.fixture(autouse=True)
def machines(monkeypatch):
    numbers = itertools.count(1)
    monkeypatch.setattr(leases, "this_process", lambda: {"machine": next(numbers), "pid": 1})
    monkeypatch.setattr(tuning, "layers_of", lambda _: [DECOMPOSITION])


def distances(a, b):
    return torch.cdist(a, b, p=1)


def test_two_jobs_try_nothing_twice_and_publish_one_plan(db, pool, run, points):
    workload = capture_call(distances, points, {})
    jobs = [services_for(db, pool) for _ in range(2)]
    subjects = [untuned_subjects(workload, Database(db)) for _ in jobs]

    async def tune(own, services):
        with heartbeat(services.journal, services.progress):
            await tuning.tune_subjects(own, services)

    async def both():
        await asyncio.gather(*map(tune, subjects, jobs))

    run(both())
    assert rows(db, "select stage from trials") == [("screen",), ("final",), ("confirm",)]
    assert rows(db, "select count(*) from decisions") == [(1,)]
    assert rows(db, "select searched is not null from plans") == [(1,)]
    assert [subject.unfinished for (subject,) in subjects] == [False, False]


def test_a_job_that_is_stopped_leaves_a_newer_plan_in_force(db, points):
    workload, database = capture_call(distances, points, {}), Database(db, writable=True)
    (late,), (done,) = (untuned_subjects(workload, database) for _ in range(2))
    late.problem = "surveyed"
    done.publish(Journal(database, "done"), last=True)
    late.publish_unfinished(Journal(database, "late"))
    assert untuned_subjects(workload, database) == []


def test_a_job_whose_lease_lapsed_leaves_a_finished_plan_in_force(db, points):
    workload, database = capture_call(distances, points, {}), Database(db, writable=True)
    (late,), (done,) = (untuned_subjects(workload, database) for _ in range(2))
    late.catch_up(database)
    done.publish(Journal(database, "done"), last=True)
    late.publish(Journal(database, "late"), last=False)
    assert late.is_tuned and untuned_subjects(workload, database) == []


def test_two_ranges_of_one_graph_that_are_tuned_at_once_are_both_kept(db, points):
    workload = capture_call(distances, points, {"dynamic": True})
    database = Database(db, writable=True)
    (first,), (second,) = (untuned_subjects(workload, database) for _ in range(2))
    second.span = replace(second.span, hints=tuple(2 * size for size in second.span.hints))
    for subject in (first, second):
        subject.catch_up(database)
    for subject in (first, second):
        subject.publish(Journal(database, "job"), last=True)
    (graph,) = workload.graphs
    assert len(queries.current_plans(database, graph.target.key, range_keys(graph.key))) == 2
