"""Scenarios 19 and 20, with real workers: a length that differs on every call, and a far one."""

import random

import torch
from torch._dynamo.utils import counters

import tunesmith
from tests.support import cli, succeeded
from tunesmith.capture.call import capture_calls
from tunesmith.coordinator.subject import untuned_subjects
from tunesmith.lookup.outbox import outbox
from tunesmith.rules import distance
from tunesmith.storage.database import Database

CENTRES = torch.randn(512, 64, generator=torch.Generator().manual_seed(0))


def distances(points, centres):
    return torch.cdist(points, centres, p=1)


def program(lengths, function=distances):
    compiled = torch.compile(function)
    for length in lengths:
        points = torch.randn(length, 64)
        torch._dynamo.maybe_mark_dynamic(points, 0)
        torch.testing.assert_close(compiled(points, CENTRES), distances(points, CENTRES))


def workload(lengths):
    return capture_calls("program", lambda: program(lengths))


def runs_stock(length):
    compiled, points = torch.compile(distances), torch.randn(length, 64)
    torch._dynamo.maybe_mark_dynamic(points, 0)
    compiled(points, CENTRES)
    with torch.profiler.profile() as profile:
        compiled(points, CENTRES)
    return any("cdist" in event.name for event in profile.events())


def test_a_plan_covers_the_sizes_seen_and_a_far_size_is_a_recorded_miss(tune, db):
    lengths = random.Random(0).sample(range(101, 300), 30)
    (report,) = tune(workload([*lengths, 100, 300]))
    assert [site.choice for site in report.sites] == [distance.broadcast_distance.__name__]
    assert "wins for 100 to 300, which 32 of these calls are in" in report.note
    assert not untuned_subjects(
        workload([107, 255, 290, 131, 199, 288, 277, 230, 266, 280]), Database(db)
    )

    torch._dynamo.reset()
    counters.clear()
    tunesmith.enable(db)
    assert [runs_stock(length) for length in (3000, 100, 173, 300, 7)] == [1, 0, 0, 0, 1]
    assert counters["stats"]["unique_graphs"] == 1
    outbox.flush(30)
    assert "at sizes 7 to 3000, missed 1 time" in succeeded(cli("status", "--db", db))

    near, far = tune(workload([200, 1000]))
    assert (near.note.split(",")[0], far.note.split(",")[0]) == (
        "dynamic sizes 100 to 300",
        "dynamic sizes 1000",
    )
    assert [runs_stock(length) for length in (200, 1000, 600)] == [0, 0, 1]


def test_a_range_ends_where_the_plan_stops_winning(tune, monkeypatch):
    monkeypatch.setattr("tunesmith.rules.registry._built_in", {})

    @tunesmith.rule(torch.ops.aten._cdist_forward)
    def slow_when_short(a, b, p, mode):
        # Its extra work is none from 200 rows up, and far more than stock's at 100.
        missing = torch.arange(torch.sym_max(200 - a.shape[0], 0) * 400_000 + 2)
        return distance.broadcast_distance(a, b, p) + (missing.float().sin().amax() > 2)

    (report,) = tune(workload([100, 210, 300, 300]))
    assert "wins for 210 to 300, which 3 of these calls are in" in report.note
