"""From a miss to a hit, with real workers and no script."""

import json
import signal
import subprocess
import sys
import threading
from dataclasses import replace

import pytest
import torch
from typer.testing import CliRunner

import tunesmith
from tests.handwritten.kernels import captured, over
from tests.pending.stored_kernels import scale
from tests.support import ROOT, capture, generated_code, plan_with, publish
from tunesmith.capture.workload import Workload
from tunesmith.cli import app
from tunesmith.coordinator import job, tuning
from tunesmith.coordinator.layers import DECOMPOSITION
from tunesmith.coordinator.settings import Settings
from tunesmith.errors import TunesmithError
from tunesmith.lookup.outbox import outbox
from tunesmith.lookup.source import Source
from tunesmith.pending import kernels, work
from tunesmith.pending.keeping import keep_definitions
from tunesmith.report.assemble import graph_reports
from tunesmith.rules.registry import registered
from tunesmith.storage import misses, queries, schema
from tunesmith.storage.errors import StorageError
from tunesmith.workers.contest import Contest
from tunesmith.workers.protocol import Outcome

STOCK_CALL = "_cdist_forward.default("


def distances(table, ids, centres):
    return torch.cdist(table[ids], centres, p=1)


@pytest.fixture
def inputs():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # on a busy machine, more would hide even a many-fold gain
    yield torch.randn(999, 64), torch.randint(999, [256]), torch.randn(512, 64)
    torch.set_num_threads(threads)


@pytest.fixture
def tune(db):
    def tune(*options):
        given = ["tune", "--db", str(db), "--json", *options]
        printed = CliRunner().invoke(app, given, catch_exceptions=False).stdout
        return json.loads(printed)["misses"]

    return tune


@pytest.fixture
def shared_workers(lend_pool, monkeypatch, tmp_path):
    lend_pool(job)
    monkeypatch.setattr(tuning, "layers_of", lambda _: [DECOMPOSITION])
    monkeypatch.setattr(work, "run_apart", lambda *given: job.run_job(*given, tmp_path))


def test_a_program_that_missed_hits_after_pending(db, database, inputs, tune, shared_workers):
    tunesmith.enable(db)
    assert STOCK_CALL in generated_code(distances, *inputs)[1]
    outbox.flush(60)
    assert [(each["label"], each["state"]) for each in tune("--pending")] == [
        ("distances", "tuned")
    ]
    result, code = generated_code(distances, *inputs)
    assert STOCK_CALL not in code
    torch.testing.assert_close(result, distances(*inputs))
    assert tune("--pending") == []


def test_a_capture_confirms_again_what_made_up_values_gave(
    db, database, inputs, shared_workers, monkeypatch, tmp_path
):
    def tuned(workload):
        ending = job.run_job(workload, Settings.checked(db, None, None), tmp_path).ending
        return ending, queries.current_plan(database, *workload.graphs[0].identity).choices

    async def wrong(*_, **__):
        return Outcome("wrong", "it differs")

    real = Workload("train.py", [capture(distances, *inputs)], registered())
    made_up = replace(real, values_are_made_up=True)
    assert (choices := tuned(made_up)[1]) and tuned(made_up) == ("nothing to do", choices)
    with monkeypatch.context() as patch:
        patch.setattr(Contest, "duel", wrong)
        assert [tuned(real), tuned(real)] == [("finished", {}), ("nothing to do", {})]
    with database.write() as connection:  # as if the budget had ended just then
        connection.execute(schema.plans.update().values(searched=None))
    assert tuned(made_up) == ("finished", {})


def test_a_search_that_was_cut_short_stays_pending(db, database, inputs):
    publish(db, graph := capture(distances, *inputs), {})
    keep_definitions(Workload("train.py", [graph], {}), database)
    assert [each.key for each in misses.in_states(database, ["pending"])] == [graph.key]


def test_what_an_earlier_torch_tuned_is_tuned_again(
    db, database, inputs, tune, shared_workers, monkeypatch
):
    now = capture(distances, *inputs)
    options = {**now.options, "an_option_that_has_gone": True}
    before = replace(
        now, key="its key then", target=replace(now.target, torch="1"), options=options
    )
    publish(db, before, won := plan_with(now, "broadcast_distance"))
    tried_first, decide_all = [], tuning.decide_all

    def deciding(weighted, *rest):
        tried_first.extend(variant for task, _ in weighted for variant in task.required)
        return decide_all(weighted, *rest)

    monkeypatch.setattr(tuning, "decide_all", deciding)
    keep_definitions(Workload("train.py", [before], {}), database)
    assert [each["state"] for each in tune("--stale")] == ["tuned"]
    assert tried_first == [*won.choices.values()]
    tunesmith.enable(db)
    assert STOCK_CALL not in generated_code(distances, *inputs)[1]
    assert graph_reports(database, script := Workload("", [now], registered()))[0].hit
    assert job.untuned_subjects(script, database), "its new trace has yet to confirm it"


def test_the_most_valuable_go_first_and_other_targets_are_named(miss, database, tune, monkeypatch):
    def no_workers(workload, settings):
        jobs.append([each.graph.spec(0).size for each in workload.graphs])
        raise TunesmithError("no workers")

    jobs = []
    monkeypatch.setattr(work, "run_apart", no_workers)
    for size in (2, 200, 20):
        (found, *_) = miss(lambda a: a @ a, [torch.randn(size, size)], dynamic=False)
    here = work.stored_target(found.target)
    seen = misses.Sighting(here, found.key, "graph", "", "", definition=misses.Definition({}))
    misses.record(database, [replace(seen, target=replace(here, model="Z80"))])
    *_, elsewhere = tune("--pending")
    assert jobs == [[(200, 200)], [(20, 20)], [(2, 2)]]
    assert elsewhere["state"] == "pending" and "another target: model Z80" in elsewhere["note"]


def scaled(x):
    y = torch.empty_like(x)
    scale[over(len(x))](x, y, 3, len(x))
    return y


def test_a_kernel_is_launched_again_only_from_an_allowed_module(db, database, tune, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    tunesmith.enable(db)
    scaled(torch.ones(100))
    scaled(torch.ones(100, dtype=torch.int32))
    outbox.flush(60)
    floats, integers = tune("--pending", "--allow-module", "tests.pend")
    assert floats["state"] == "pending" and "module tests.pending.stored_kernels" in floats["note"]
    assert integers["state"] == "waiting" and "no provable bounds" in integers["note"]

    (theirs,) = captured(lambda: scaled(torch.ones(100))).kernels
    (stored,) = misses.in_states(database, ["pending"])
    kernels.require_allowed(data := misses.definition_of(database, stored), ["tests"])
    (ours,) = kernels.relaunched([data], theirs.site.target)
    assert ours.place == theirs.place and ours.site.miss_key == stored.key
    assert [v.spec for v in ours.specimen.recipe.views] == [
        v.spec for v in theirs.specimen.recipe.views
    ]
    assert ours.specimen.recipe.call.kwargs["grid"]({"BLOCK": 16}) == (7,)


def test_a_launch_neither_waits_for_its_miss_nor_suffers_from_it(db, database, monkeypatch):
    def failing(*_):
        askers.add(threading.current_thread())
        raise StorageError("locked")

    askers = set()
    tunesmith.enable(db)
    scaled(torch.ones(100))
    outbox.flush(60)
    with monkeypatch.context() as patch:
        patch.setattr(Source, "ask", failing)
        scaled(torch.ones(200))
    scaled(torch.ones(300))
    outbox.flush(60)
    found = sorted(each.sizes for each in misses.in_states(database, ["pending"]))
    assert (found, askers) == ([[[100]], [[200]], [[300]]], set())


def test_watching_meets_later_misses_and_ends_on_sigterm(db, database, miss):
    command = [sys.executable, "-m", "tunesmith", "tune", "--pending", "--watch", "--db", db]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as it:
        try:
            assert "Watching" in it.stderr.readline()
            miss(lambda x, ids: x[ids * ids], [torch.ones(3), torch.ones(3, dtype=torch.int64)])
            assert "no provable bounds" in it.stdout.readline()
        finally:
            it.terminate()
        assert (it.wait(60), it.stderr.read()) == (128 + signal.SIGTERM, "")


@pytest.mark.parametrize(
    "given", ["", "--watch", "--pending --stale", "--pending x.py", "--stale --widen"]
)
def test_options_that_do_not_go_together_are_refused(tune, given):
    with pytest.raises(TunesmithError, match="--"):
        tune(*given.split())
