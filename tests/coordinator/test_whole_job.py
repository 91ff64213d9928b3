"""Jobs from workload to result, on the workers that these tests share."""

import asyncio
import json
import math
import time

import psutil
import pytest
import torch

from tests.support import rows
from tunesmith.capture.call import capture_call
from tunesmith.coordinator import job, session, tuning
from tunesmith.coordinator.layers import DECOMPOSITION
from tunesmith.coordinator.settings import Settings
from tunesmith.storage.ceilings import ceilings_of
from tunesmith.storage.database import Database
from tunesmith.storage.schema import metadata


@pytest.fixture
def run_job(db, lend_pool, points, tmp_path, monkeypatch):
    lend_pool(job)
    monkeypatch.setattr(tuning, "layers_of", lambda _: [DECOMPOSITION])
    workload = capture_call(lambda a, b: torch.cdist(a, b, p=1), points, {})
    return lambda budget=math.inf: job.run_job(workload, Settings(str(db), None, budget), tmp_path)


def test_a_job_that_never_ends_is_cut_off_keeps_what_it_confirmed_and_resumes(
    run_job, db, monkeypatch
):
    real_time, confirm, skipped, cut_at = time.monotonic, tuning.confirm, [0.0], []

    async def confirm_for_ever(*arguments):
        await confirm(*arguments)
        try:
            while True:  # in simulated seconds
                skipped[0] += 0.1
                await asyncio.sleep(0)
        finally:
            cut_at.append(time.monotonic())

    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: real_time() + skipped[0])
        patch.setattr(tuning, "confirm", confirm_for_ever)
        started, cut = time.monotonic(), run_job(budget=1000)
    assert 1000 < cut_at[0] - started < 1100
    assert (cut.ending, cut.graphs[0].sites[0].choice) == ("unfinished", "broadcast_distance")

    resumed = run_job()
    assert (resumed.ending, resumed.trials, resumed.graphs) == ("finished", 0, cut.graphs)


def test_a_run_says_where_its_time_went(run_job, db):
    result = run_job()
    stages, (use,) = result.spent.stages, result.spent.pools
    assert {"starting workers", "surveying", "searching", "confirming"} <= stages.keys()
    assert use.seconds <= sum(stages.values()) <= result.seconds
    assert all(seconds > 0 for seconds in use.activities.values())
    assert [line.split(":")[0] for line in repr(result).splitlines()[-2:]] == ["Time", "Busy"]
    assert json.loads(*rows(db, "select spent from runs")[0]) == result.to_json()["spent"]


def test_every_stored_time_has_its_spread_method_cache_state_and_clocks(run_job, db):
    run_job()
    trials = rows(db, "select stage, spread, samples, conditions from trials where variant != '{}'")
    assert [stage for stage, *_ in trials] == ["screen", "final", "confirm"]
    for _, spread, samples, stored in trials:
        conditions = json.loads(stored)
        assert spread > 0 and len(json.loads(samples)) >= 5
        assert (conditions["method"], conditions["cache"]) == ("wall clock", "warm")
        assert {"threads", "load"} <= conditions.keys()
        assert ("cpu_mhz" in conditions) == bool(psutil.cpu_freq())


def test_a_run_stores_what_dashboards_show(run_job, db):
    result = run_job()
    ((graphs, progress),) = rows(db, "select graphs, progress from runs")
    ((graph_key, target_key),) = rows(db, "select graph_key, target_key from plans")
    assert [(g["graph_key"], g["calls"]) for g in json.loads(graphs)] == [(graph_key, 1)]
    assert json.loads(progress)["trials"] == result.trials
    ((stock, winner),) = rows(db, "select stock, winner from listings")
    assert ("aten._cdist_forward.default(" in stock, "cpp_fused" in winner) == (True, True)
    assert "/tmp" not in stock + winner
    ((demands,),) = rows(db, "select demands from tasks where kind = 'site'")
    assert json.loads(demands) == {"bandwidth": 4 * (256 * 64 + 512 * 64 + 256 * 512)}
    assert ceilings_of(Database(db), target_key)["bandwidth"] > 1e8


def test_a_second_run_starts_no_workers_and_changes_nothing(run_job, db, monkeypatch):
    def contents():
        return [rows(db, f"select * from {table}") for table in metadata.tables]

    first, before = run_job(), contents()
    monkeypatch.setattr(session, "cluster", lambda *_: pytest.fail("it started workers"))
    second = run_job()
    assert (second.graphs, contents()) == (first.graphs, before)
    assert ("Finished" in repr(first), "Nothing to do" in repr(second)) == (True, True)
