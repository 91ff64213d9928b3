import json
import random
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from tests.storage.conftest import new_place, server  # noqa: F401
from tunesmith.cli import app
from tunesmith.dashboards.comparison import compare
from tunesmith.errors import TunesmithError
from tunesmith.storage.benchmarks import BenchmarkLog, latest_measurements, runs_where
from tunesmith.storage.database import Database
from tunesmith.storage.estimates import Estimate
from tunesmith.storage.merging import merge
from tunesmith.target import Target


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)


def row(case="a", seconds=1.0, noise=0.01, machine=1.0, **more):
    """Simulated: independent noise, on a machine that slows everything alike."""

    def series(centre):
        return [centre * machine * random.lognormvariate(0, noise) for _ in range(15)]

    samples = series(seconds)
    cell = {"case_name": case, "parameters": {}, "direction": "forward", "provider": "eager"}
    timed = {"seconds": Estimate.of(samples).value, "samples": samples, "yardsticks": series(1e-4)}
    return cell | {"status": "ok", "reason": None} | timed | more


FAILED = {"status": "wrong", "reason": "it differs", "samples": None, "yardsticks": None}


def compared(before, after, *threshold, targets="tt"):
    sides = zip((before, after), targets, strict=True)
    return compare(*([r | {"target_key": key} for r in side] for side, key in sides), *threshold)


def verdicts(*sides, **more):
    return [change.verdict for change in compared(*sides, **more).changes]


def test_an_interval_covers_the_truth_about_nineteen_times_in_twenty():
    truth = Estimate.of(random.lognormvariate(0, 0.1) for _ in range(100_000)).value
    intervals = [Estimate.of(row(noise=0.1)["samples"]).interval for _ in range(1000)]
    assert 930 < sum(low < truth < high for low, high in intervals) < 975


def test_a_change_must_be_both_significant_and_over_the_threshold():
    scattered = [1.5**step for step in range(15)]
    before = [row("slow"), row("fast"), row("small", noise=1e-3), row("noisy", samples=scattered)]
    after = [row("slow", 1.1), row("fast", 0.9), row("small", 1.03, noise=1e-3)]
    after.append(row("noisy", samples=[1.3 * each for each in scattered]))
    assert verdicts(before, after) == ["slower", "faster", "same", "unclear"]
    assert verdicts(before, after, 0.02)[2] == "slower"


def test_many_noisy_cases_give_no_more_false_alarms_than_one():
    def side():
        return [row(str(case), noise=0.2) for case in range(100)]

    assert sum(bool(compared(side(), side()).regressions) for _ in range(20)) <= 2


def test_a_few_disturbed_passes_hide_nothing():
    slowed = row(seconds=1.1)
    slowed["samples"][:3] = [9, 9, 9]
    (change,) = compared([row()], [slowed]).changes
    assert (change.verdict, change.ratio.value) == ("slower", pytest.approx(1.1, rel=0.02))


def test_a_run_that_was_mostly_in_a_slow_state_is_no_regression():
    stuck = row(seconds=1.2)
    stuck["samples"][7] = 1.0
    assert verdicts([row()], [stuck]) == ["unclear"]


def test_a_slower_machine_is_no_regression_but_a_slower_target_is():
    found = compared([row()], [row(machine=1.2)])
    assert not found.regressions
    assert found.drift == pytest.approx(1.2, rel=0.02)
    assert verdicts([row()], [row(seconds=1.2, machine=1.2)]) == ["slower"]
    assert verdicts([row()], [row(machine=1.2)], targets="tu") == ["slower"]


def test_cells_that_fail_or_have_no_partner_stay_out_of_the_mean():
    before = [row("a"), row("b"), row("c"), row("d", **FAILED), row("e", **FAILED), row("gone")]
    after = [row("a", 2), row("b", 8), row("c", **FAILED), row("d"), row("e", **FAILED), row("new")]
    found = compared(before, after)
    assert [c.verdict for c in found.changes[2:]] == [
        "broken",
        "fixed",
        "failing",
        "added",
        "removed",
    ]
    assert [change.case_name for change in found.regressions] == ["a", "b", "c"]
    assert found.mean.low < 4 < found.mean.high < 4.2


def test_one_sample_proves_nothing():
    (change,) = compared([row(samples=[1.0])], [row(samples=[2.0])]).changes
    assert (change.verdict, change.ratio.low) == ("unclear", None)


def store(db, label, rows, model="Small CPU", commit=None, ending="finished"):
    log = BenchmarkLog(Database(db, writable=True), "suite", label, commit)
    log.put(replace(Target.current("cpu"), model=model), rows)
    if ending:
        log.end(ending, 1.0)
    return log


def command(db, *arguments):
    return CliRunner().invoke(app, ["compare", "--db", str(db), *arguments], catch_exceptions=False)


def test_sides_are_runs_labels_commits_or_targets(new_place):  # noqa: F811
    db = new_place()
    store(db, "main", [row(seconds=5)])
    store(db, "main", [row()], commit="abcdef12")
    store(db, "branch", [row(seconds=2)], commit="abcdef12-dirty")
    store(db, "1", [row(seconds=8)], model="Large CPU")

    def ratio(*sides):
        return round(json.loads(command(db, "--json", *sides).stdout)["mean"]["value"], 1)

    assert ratio("main", "branch") == ratio("2", "3") == ratio("abcdef1", "3") == 2
    assert ratio("run:1", "main") == 0.2
    assert ratio("large", "small") in (0.2, 0.3)
    assert (command(db, "main", "branch").exit_code, command(db, "3", "2").exit_code) == (1, 0)
    for name, cause in [
        ("1", "run:1 or label:1"),
        ("cpu", "several targets"),
        ("9", "latest runs"),
    ]:
        with pytest.raises(TunesmithError, match=cause):
            command(db, name, "main")


def test_what_cannot_be_compared_is_told_from_a_regression(db):
    def refusal(*arguments):
        with pytest.raises(TunesmithError) as raised:
            command(db, *arguments)
        assert raised.value.exit_code == 2
        return str(raised.value)

    assert "Run `tunesmith bench FILE` first" in refusal("1", "2")
    store(db, None, [row("a")])
    store(db, None, [row("b")])
    assert "in common" in refusal("1", "2")
    assert "not a percentage" in refusal("1", "1", "--threshold", "0.05")


@pytest.mark.parametrize("ending", ["interrupted", None])
def test_an_unfinished_run_never_passes_a_regression(db, ending):
    store(db, "main", [row()])
    store(db, "branch", [row()])
    store(db, "main", [row(samples=[1.0])], ending=ending)
    store(db, "slow", [row(seconds=10)])
    found = command(db, "main", "slow")
    assert found.exit_code == 1 and "Run 3, the latest of suite in 'main'" in found.stderr
    store(db, "branch", [], ending=ending)
    for sides in [("1", "branch"), ("1", "main"), ("3", "slow")]:
        with pytest.raises(TunesmithError, match="is unfinished") as raised:
            command(db, *sides)
        assert raised.value.exit_code == 2


def test_names_stay_text_in_markdown(db):
    name = "a|b `c` <img src=x> [d](e) @f\n# g \\| h"
    store(db, "<b>old", [row(name), row("same")])
    store(db, "new", [row(name, 2), row("same")])
    text = command(db, "<b>old", "new", "--markdown").stdout
    html = MarkdownIt().enable("table").render(text)
    assert "<code>a|b `c` &lt;img src=x&gt; [d](e) @f # g \\ | h</code>" in html
    assert "<strong>slower</strong>" in html and "<b>" not in html
    assert html.count("<td") == 2 * 8


def test_merging_twice_adds_nothing_and_completes_a_run_that_was_under_way(new_place):  # noqa: F811
    places = new_place(), new_place()
    store(places[1], "ours", [row(seconds=3)])
    log = store(places[0], "theirs", [row("b", samples=[1.0])], ending=None)
    source, into = (Database(place, writable=True) for place in places)
    assert [merge(source, into)["benchmarks"] for _ in range(2)] == [1, 0]
    log.put(replace(Target.current("cpu"), model="Small CPU"), [row("b"), row("c")])
    log.end("finished", 2.0)
    assert [merge(source, into)["benchmarks"] for _ in range(2)] == [0, 0]
    assert [(run["label"], run["ending"]) for run in runs_where(into)] == [
        ("theirs", "finished"),
        ("ours", "finished"),
    ]
    merged = [(r["case_name"], len(r["samples"])) for r in latest_measurements(into)]
    assert merged == [("a", 15), ("b", 15), ("c", 15)]
