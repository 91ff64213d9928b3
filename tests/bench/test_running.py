import json
import sys
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

from tests.support import plan_with, publish, write_script
from tunesmith.bench import job
from tunesmith.bench.providers import NO_PLAN
from tunesmith.bench.suite import Suite
from tunesmith.bench.tracing import traced
from tunesmith.bench.tuning import call_each_case
from tunesmith.bench.view import results_of, results_view
from tunesmith.capture.call import capture_call, capture_calls
from tunesmith.cli import app
from tunesmith.compiler.measuring import WouldBenchmark, forbidding_benchmarks
from tunesmith.coordinator.settings import Settings
from tunesmith.graph.reference import can_widen
from tunesmith.report.tables import as_text
from tunesmith.storage.database import Database
from tunesmith.target import Target

PASSES = 3


@pytest.fixture(scope="module")
def measure(pool, run, tmp_path_factory):
    db, path = tmp_path_factory.mktemp("bench") / "bench.db", list(sys.path)
    suite = Suite.read(Path(__file__).with_name("suite.py"))
    sys.path[:] = path
    (running_sum,) = (each for each in suite.benchmarks if each.name == "running_sum")
    planned, _ = capture_calls("suite", lambda: call_each_case(running_sum)).graphs
    publish(db, planned, plan_with(planned, "only_the_last"))

    def embed_twice(weight, indices):
        return [torch.embedding(weight, each) for each in (indices, indices[:3], indices + 1)]

    workload = capture_call(embed_twice, [torch.randn(9, 4), torch.arange(5)], {})
    assert (planned.timing, workload.graphs[0].timing) == ("device", "wall")  # tuned as timed

    def measure(only, limit=600):
        request = job.Request(suite, Target.current("cpu"), "mine", None, only, PASSES, limit)
        started = job.BenchmarkRun(request, Settings.checked(db, None, None))
        run(started.run_on(pool, workload))
        return results_of(Database(db), started.log.id)

    return measure


@pytest.fixture(scope="module")
def results(measure):
    return measure(
        ["product", "faults", "layer", "running_sum", "double", "rand_like", "no_*", "embedding"]
    )


def cells_of(results, case, direction="forward"):
    return {
        row["provider"]: row
        for row in results["measurements"]
        if (row["case_name"], row["direction"]) == (case, direction)
    }


def statuses(results, *case):
    return {provider: row["status"] for provider, row in cells_of(results, *case).items()}


def test_a_cell_has_its_time_its_work_and_its_run(results):
    row = cells_of(results, "product rows=32")["eager"]
    assert row["low_seconds"] <= row["seconds"] <= row["high_seconds"]
    assert len(row["samples"]) == len(row["yardsticks"]) >= PASSES
    assert (row["flops"], row["bytes"]) == (2 * 32 * 16 * 8, 4 * (32 * 16 + 16 * 8 + 32 * 8))
    assert row["gb_per_second"] == pytest.approx(row["bytes"] / row["seconds"] / 1e9)
    assert row["roofline_share"] > 0 and row["compile_seconds"] > 0
    assert row["peak_bytes"] >= row["bytes"]
    assert row["parameters"] == {"rows": 32}
    assert cells_of(results, "product rows=32", "backward")["eager"]["flops"] == 3 * row["flops"]
    assert (results["suite"], results["label"], results["ending"]) == ("suite", "mine", "finished")
    assert results["target"]["torch"] == torch.__version__


def test_results_and_gradients_are_checked_and_rounding_is_allowed(results):
    forward = {"eager": "ok", "raises": "failed", "wrong_gradient": "ok", "rounds_otherwise": "ok"}
    assert statuses(results, "product rows=32") == forward
    assert statuses(results, "product rows=32", "backward") == forward | {"wrong_gradient": "wrong"}
    assert cells_of(results, "product rows=32", "backward")["wrong_gradient"]["seconds"] is None


def test_a_modules_weights_get_their_gradients_and_these_are_checked(results):
    cells = cells_of(results, "layer", "backward")
    assert (cells["eager"]["status"], cells["wrong_for_the_weight"]["status"]) == ("ok", "wrong")
    assert cells["eager"]["flops"] == 3 * 2 * 4 * 16 * 300


def test_a_provider_that_crashes_or_fails_late_takes_no_other_with_it(results):
    cells = cells_of(results, "faults rows=32")
    assert "SIGSEGV" in cells["crashes"]["reason"]
    assert (cells["fails_when_timed"]["status"], cells["fails_when_timed"]["seconds"]) == (
        "failed",
        None,
    )
    assert len(cells["eager"]["samples"]) >= PASSES


def test_a_provider_that_hangs_is_killed(measure, results):
    assert statuses(measure(["patience"], 8), "patience") == {"hangs": "timeout", "eager": "ok"}


def test_only_tuned_gets_the_plan_and_it_says_when_there_is_none(results):
    planned = {"default": "ok", "max-autotune": "ok", "tuned": "wrong"}  # as the plan's rule is
    assert statuses(results, "running_sum size=64") == planned
    missed = cells_of(results, "running_sum size=65")["tuned"]
    assert (missed["status"], missed["reason"]) == ("ok", NO_PLAN)


def test_an_argument_that_is_overwritten_is_put_back_before_each_call(results):
    assert statuses(results, "double") == {"doubles_in_place": "ok", "eager": "ok"}


def test_a_case_that_cannot_be_checked_says_why(results):
    assert "random numbers" in cells_of(results, "rand_like")["eager"]["reason"]
    assert "ZeroDivisionError" in cells_of(results, "no_inputs")["eager"]["reason"]


def test_a_workload_gives_each_different_call_once(results):
    rows = [row for row in results["measurements"] if row["provider"] == "indexing"]
    assert [(row["case_name"], row["status"]) for row in rows] == [
        ("embedding weight=f32[9,4] indices=i64[5]", "ok"),
        ("embedding weight=f32[9,4] indices=i64[3]", "ok"),
    ]


def test_the_table_marks_faults_and_shows_their_text(results):
    text = as_text(results_view(results))
    assert "CRASHED" in text and "WRONG" in text
    assert "raises: ValueError: no <b>luck</b>" in text


def test_the_command_reads_shapes_and_prints_only_json(lend_pool, tmp_path, db, monkeypatch):
    lend_pool(job)
    monkeypatch.setattr(sys, "path", list(sys.path))
    text = """
        import torch, tunesmith
        print("loading")
        tunesmith.benchmark(torch.neg, lambda n: torch.ones(n), providers=["eager"])
    """
    suite, shapes = write_script(tmp_path, text), write_script(tmp_path, "n\n4\n40\n", "shapes.csv")
    options = ["--shapes", shapes, "--only", "n=4", "--passes", 3, "--db", db, "--device", "cpu"]
    result = CliRunner().invoke(app, [*map(str, ["bench", suite, "--json", *options])])
    assert result.exit_code == 0, result.exception
    (row,) = json.loads(result.stdout)["measurements"]
    assert row["case_name"] == "neg n=4"
    assert 3 <= len(row["samples"]) <= 9


def test_a_trace_that_misses_a_kernel_gives_no_reference():
    def in_place(inputs):
        return [torch.zeros(4).add_(inputs[0])]

    def unseen(inputs):
        result = torch.zeros(4)
        result.numpy()[:] += inputs[0].numpy()
        return [result]

    assert traced(in_place, [torch.randn(4)], [torch.randn(4)])
    assert traced(unseen, [torch.randn(4)], [torch.randn(4)]) is None


def test_attention_on_a_gpu_is_not_taken_for_a_float64_reference():
    def graph_of(function):
        inputs = [torch.randn(1, 2, 8, 16)]
        return traced(lambda given: [function(*given * 3)], inputs, inputs).graph

    attention = graph_of(torch.nn.functional.scaled_dot_product_attention)
    assert can_widen(attention, "cpu") and not can_widen(attention, "cuda")
    assert can_widen(graph_of(torch.addcmul), "cuda")


def test_a_builder_stops_at_a_kernel_that_would_autotune():
    triton = pytest.importorskip("triton")
    configs = [triton.Config({}, num_warps=warps) for warps in (1, 2)]

    @triton.autotune(configs, key=[], do_bench=lambda *_, **__: pytest.fail("it was timed"))
    @triton.jit
    def kernel(x):
        pass

    with pytest.raises(WouldBenchmark), forbidding_benchmarks():
        kernel[(1,)](torch.ones(1))
