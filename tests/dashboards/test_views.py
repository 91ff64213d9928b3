"""What each view says, against rows whose answers are known."""

import math
from datetime import timedelta

import pytest
from pytest import approx
from scipy import stats

from tests.dashboards import made_up
from tests.dashboards.made_up import (
    BIG,
    SMALL,
    Site,
    add_task,
    bench,
    decide,
    screen,
    start,
    variant,
)
from tunesmith.dashboards import wording
from tunesmith.dashboards.intervals import median_interval
from tunesmith.dashboards.pages import run as run_page
from tunesmith.dashboards.pages import task as task_page
from tunesmith.dashboards.reader import Reader
from tunesmith.dashboards.routes import VIEWS
from tunesmith.dashboards.view import Parameters
from tunesmith.handwritten.plan import Entry, KernelPlan
from tunesmith.handwritten.stored import plan_record
from tunesmith.space.ranges import SizeRange
from tunesmith.space.variant import STOCK, Variant
from tunesmith.storage import schema
from tunesmith.storage.leases import LAPSE
from tunesmith.storage.records import PlanRecord, SiteRecord, TaskRecord, TrialRecord


def pick(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def publish(journal, graph, seconds, stock_seconds, target=BIG):
    journal.publish(target, PlanRecord(graph, graph, {}, "all", seconds, stock_seconds), [])


def test_a_gain_weighs_graphs_by_their_calls_and_counts_those_left_as_stock(place):
    journal = start(place, block=20, head=10, loss=10)
    publish(journal, "block", 1.0, 3.0)
    publish(journal, "head", 1.0, 2.0)
    kept = decide(journal, add_task(journal, "sum", [screen(2.0)]), STOCK.to_json(), 0.5, 0.5)
    journal.publish(
        BIG, PlanRecord("loss", "loss", {}, "all"), [SiteRecord("s", "sum", 2, kept.id)]
    )
    journal.end("finished", 100.0)
    elsewhere = start(place, target=SMALL, block=1)
    publish(elsewhere, "block", 4.0, 5.0, SMALL)
    elsewhere.end("finished", 7.0)
    rows = sorted(Site(place).json("")["workloads"], key=lambda row: row["device"])
    assert pick(rows, "device", "stock_seconds", "seconds", "gain") == [
        ("Big", 4.5, 2.0, 2.25),
        ("Small", 5.0, 4.0, 1.25),
    ]
    assert pick(rows, "tuning_seconds", "trials", "steps_to_pay_back") == [(100, 1, 40), (7, 0, 7)]


def test_a_workload_has_its_latest_graphs_and_only_plans_in_force(db, site):
    publish(start(db, old=1), "old", 1.0, 9.0)
    journal = start(db, new=1, revoked=1)
    publish(journal, "new", 1.0, 2.0)
    publish(journal, "revoked", 1.0, 5.0)
    with journal.database.write() as connection:
        connection.execute(schema.plans.update().filter_by(label="revoked").values(withdrawn=True))
    graphs = site.json("workload?name=train.py")["graphs"]
    assert pick(graphs, "graph", "gain") == [("new", 2.0), ("revoked", None)]
    assert pick(site.json("workload?name=train.py&run=1")["graphs"], "graph") == [("old",)]


def test_a_site_has_the_time_of_what_the_plan_uses_and_its_share_of_the_roofline(place):
    journal, fast, frugal = start(place, graph=1), variant(size=8), variant(size=2)
    made_up.add_ceilings(journal, bandwidth=100.0, float32=1000.0)
    demands = {"won": {"bandwidth": 10, "float32": 200}, "dropped": {"bandwidth": 10}}
    final, sites = TrialRecord("final", frugal, "ok", None, 1.0, 2.0), []
    for name, count in [("won", 3), ("dropped", 2), ("fell back", 1)]:
        task = add_task(journal, name, [final], demands=demands.get(name))
        sites.append(SiteRecord(name, name, count, decide(journal, task, fast, 0.25, 1.0).id))
    choices = {"won": fast, "fell back": frugal}
    journal.publish(BIG, PlanRecord("graph", "graph", choices, "all", 3.0, 6.0), sites)
    rows = Site(place).json("workload?name=train.py")["sites"]
    assert pick(rows, "task", "in_use", "seconds", "bound", "share_of_roofline") == [
        ("won", "tiles size=8", 0.25, "compute", approx(0.8)),
        ("dropped", "stock", 1.0, "memory", approx(0.1)),
        ("fell back", "tiles size=2", 0.5, None, None),
    ]


def test_a_handwritten_kernel_has_a_site_for_each_size(place):
    journal, config = start(place, **{"triton/add": 10}), Variant.of("config", {"BLOCK": 64})
    task = journal.add_task(BIG, TaskRecord("task", "triton", "add n=8", {}))
    entries = tuple(
        Entry({"n": n}, SizeRange.at((n,)), "", "", key, (config,), (n / 2,), n, "listed")
        for n, key in [(8, "task"), (4, None)]
    )
    journal.publish(BIG, plan_record("triton/add", "add", KernelPlan({}, {}, "", entries)), [])
    found = Site(place).json("workload?name=train.py")
    assert pick(found["summary"], "stock_seconds", "seconds") == [(6.0, 3.0)]
    assert pick(found["sites"], "task", "task_id", "seconds", "in_use") == [
        ("add n=8", task, 4.0, "config BLOCK=64"),
        ("n=4", None, 2.0, "config BLOCK=64"),
    ]


def test_a_run_is_live_until_its_heartbeat_lapses(place):
    journal, site = start(place, graph=1), Site(place)
    pool = {"device": "cuda", "builders": 4, "devices": 2, "seconds": 10.0}
    pool["activities"] = {"building": 10.0, "checking": 4.0, "timing": 6.0}
    progress = {"stage": "searching", "tasks": 4, "tasks_done": 1, "best_gain": 1.5}
    journal.beat(progress, {"stages": {"searching": 12.0}, "pools": [pool]})
    found = site.json("run?id=1")
    assert pick(found["summary"], "state", "tasks_done", "seconds") == [("running", 1, 12.0)]
    assert pick(found["workers"], "workers", "busy_share") == [(4, 0.25), (2, 0.5)]
    assert all(
        "<main data-live" in site.get(page).text
        for page in ("", "run?id=1", "workload?name=train.py")
    )
    with journal.database.write() as connection:
        lapsed = schema.now() - timedelta(seconds=LAPSE + 2)
        connection.execute(schema.runs.update().values(heartbeat=lapsed))
    assert site.json("run?id=1")["summary"][0]["state"] == "killed"
    assert "data-live" not in site.get("run?id=1").text


def test_failures_that_differ_in_their_numbers_have_one_cause(db, site, monkeypatch):
    reasons = [f"needs {size} bytes at 0x{size:x}" for size in (10, 200, 3000)] + ["no such op"]
    add_task(start(db), "mm", [TrialRecord("screen", variant(), "failed", why) for why in reasons])
    monkeypatch.setattr(run_page, "_MOST_FAILURES", 2)
    assert "the latest 2 of 4" in site.get("run?id=1").text
    found = site.json("run?id=1")["failures"]
    assert pick(found, "cause", "trials") == [("needs N bytes at N", 3), ("no such op", 1)]


def test_the_axis_that_sets_the_time_matters_most_and_spans_the_heat_map(db, site):
    trials = [
        screen(block / 128 * (1 + warps / 100), block=block, warps=warps, idle=idle)
        for block in (16, 128, 32)
        for warps in (1, 8)
        for idle in (0, 1)
    ]
    add_task(start(db), "mm", [*trials, screen(0.5, "aten")])
    found = site.json("task?id=1")
    assert pick(found["axes"], "axis", "at_stake", "best_value") == [
        ("block", approx(8), "16"),
        ("rule", approx(4 / 1.01), "tiles"),
        ("warps", approx(1.08 / 1.01), "1"),
        ("idle", 1, "0"),
    ]
    assert found["axes"][0]["variance_explained"] > 0.99
    assert pick(found["heat_map"], "x", "y", "best_gain")[0] == ("16", "1", approx(8 / 1.01))
    turned = site.json("task?id=1&x=idle&y=block")["heat_map"]
    assert set(pick(turned, "x_axis", "y_axis")) == {("idle", "block")}


def test_a_task_says_when_its_winner_has_been_revoked(db, site):
    journal = start(db)
    decide(journal, task := add_task(journal, "mm"), variant(size=8), 0.5, 1.0)
    for size in (4, 8):
        journal.add_trial(task, TrialRecord("confirm", variant(size=size), "revoked"))
        assert ("revoked" in site.json("task?id=1")["summary"][0]) == (size == 8)


def test_a_thinned_chart_keeps_the_best_trial_and_its_download_has_all(place, monkeypatch):
    monkeypatch.setattr(task_page, "_MOST_WHOLE", 50)
    monkeypatch.setattr(task_page, "_STRETCHES", 10)
    journal = start(place)
    add_task(journal, "before", [screen(0.01)])
    task = add_task(
        journal, "mm", [screen(0.1 if n == 41 else 2 - n / 100, n=n) for n in range(95)]
    )
    add_task(journal, "after", [screen(0.01)])
    search = task_page.task_view(Reader(place), Parameters(id=str(task))).sections[0]
    best = dict(pick(search.rows, "trial", "best_gain"))
    assert best == {
        n: approx(10 if n > 41 else 1 / (2.01 - n / 100)) for n in [*range(10, 91, 10), 95]
    }
    assert Site(place).csv(f"task?id={task}", "search")["trial"].tolist() == [*range(1, 96)]


def test_pages_of_a_table_have_each_row_once_and_downloads_have_all(place, monkeypatch):
    monkeypatch.setattr("tunesmith.dashboards.reader._AT_ONCE", 7)
    monkeypatch.setattr("tunesmith.storage.batches._SIZE", 4)
    add_task(start(place), "mm", [screen(1.0, n=f"<{n}>") for n in range(25)])
    site = Site(place)
    pages = [site.get(f"run?id=1&trials_page={page}").text for page in (1, 2, 3, 99)]
    found = [[n for n in range(25) if f"n=&lt;{n}&gt;" in page] for page in pages]
    assert found == [[*range(15, 25)], [*range(5, 15)], [*range(5)], [*range(5)]]
    expected = [f"tiles n=<{n}>" for n in range(25)]
    assert site.csv("run?id=1&trials_page=2", "trials")["variant"].tolist() == expected
    assert [row["variant"] for row in site.json("run?id=1")["trials"]] == expected


@pytest.mark.parametrize("count", [6, 10, 40, 320])
def test_a_medians_interval_is_the_narrowest_that_holds_it_95_times_in_100(count):
    low, high = median_interval(range(1, count + 1))
    assert low + high == count + 1
    assert 2 * stats.binom.cdf(low - 1, count, 0.5) <= 0.05 < 2 * stats.binom.cdf(low, count, 0.5)
    assert median_interval(range(5)) is None


def test_variants_are_named_as_the_command_line_names_them():
    inner = Variant.of("split", {"ways": 4, "layout": "stock"})
    named = Variant.of("im2col", {"pad": True, "by": 2}, "abc").with_inner("mm/1", inner)
    assert wording.variant(named.to_json()) == str(named)


def test_history_marks_what_got_slower_or_broke_and_nothing_else(place):
    steady = {"a": {"ours": 1.0, "eager": 4.0}, "b": {"ours": 2.0, "eager": 8.0}}
    bench(place, steady)
    bench(place, {"a": {"ours": 9.0}}, SMALL)
    bench(place, steady)
    bench(place, steady | {"a": {"ours": 1.5, "eager": "boom"}, "new": {"ours": 100.0}})
    site = Site(place)
    found = site.json("history?suite=norms")
    assert pick(found["history"], "benchmark_id", "regressions") == [(4, 2), (3, 0), (1, 0)]
    assert pick(found["regressions"], "provider", "verdict") == [
        ("ours", "slower"),
        ("eager", "broken"),
    ]
    (figure,) = VIEWS["history"](Reader(place), Parameters(suite="norms")).sections[0].figures
    ours, eager, marks = figure["data"]
    assert (marks["name"], marks["x"]) == ("Regression", [2, 2])
    assert ours["y"][2] / ours["y"][1] == approx(math.sqrt(1.5))  # the new case moves nothing
    assert (ours["y"][2], eager["y"][2]) == approx((2, 8))  # on the one case that both timed
    sides = site.json(f"targets?suite=norms&a={BIG.key}")["cells"]
    assert pick(sides, "case", "ratio", "verdict")[0] == ("a", approx(6), "A is faster")
    assert pick(site.json("benchmarks")["suites"], "runs", "latest_id") == [(4, 4)]


@pytest.mark.parametrize("ending", [None, "interrupted"])
def test_an_unfinished_benchmark_run_is_compared_with_nothing(db, site, ending):
    bench(db, {"a": {"ours": 50.0}}, ending=ending)
    for page in ("history", "targets"):
        assert "No run of it has finished" in site.get(f"{page}?suite=norms").text
    bench(db, {"a": {"ours": 1.0}})
    bench(db, {"b": {"ours": 1.0}}, ending=ending)  # it lacks the cell that then gets slower
    bench(db, {"a": {"ours": 2.0}})
    bench(db, {"a": {"ours": 50.0}}, SMALL, ending=ending)
    assert "only on Big" in site.get("targets?suite=norms").text
    history = site.json("history?suite=norms")["history"]
    assert pick(history, "benchmark_id", "regressions") == [(4, 1), (2, 0)]
    bench(db, {"a": {"ours": 6.0}}, SMALL)
    bench(db, {"a": {"ours": 50.0}}, SMALL, ending=ending)
    sides = site.json(f"targets?suite=norms&a={BIG.key}")["cells"]
    assert pick(sides, "case", "ratio") == [("a", approx(3))]


def test_a_large_suites_history_is_charted_whole_and_checked_a_page_at_a_time(
    db, site, monkeypatch
):
    monkeypatch.setattr("tunesmith.dashboards.pages.history._MOST_CELLS", 2)
    for seconds in (1.0, 2.0, 2.0, 2.0, 2.0):
        bench(db, {"a": {"ours": seconds}})
    first, second = (
        VIEWS["history"](Reader(db), Parameters(suite="norms", history_page=page)).sections
        for page in "12"
    )
    (figure,) = first[0].figures
    assert figure["data"][0]["y"] == approx([1, 2, 2, 2, 2])
    assert figure["layout"]["shapes"][0]["x1"] == 2.5
    assert (first[1].rows.count, second[1].rows.count) == (0, 1)
    assert pick(site.json("history?suite=norms")["regressions"], "benchmark_id") == [(2,)]
