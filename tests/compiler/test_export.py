"""Exported graphs. These stop at AOTInductor's C++; tests/cli/test_deployment.py builds it."""

import re
from unittest import mock

import pytest
import torch
from torch import nn
from torch._inductor.graph import GraphLowering
from torch.export import Dim, export

import tunesmith
from tests.compiler.test_dynamic import publish_range
from tests.support import capture, plan_with, publish
from tunesmith.capture.call import capture_calls
from tunesmith.capture.workload import Workload
from tunesmith.compiler.options import generates_triton
from tunesmith.graph.samples import Kept
from tunesmith.report.assemble import graph_reports
from tunesmith.rules.registry import registered
from tunesmith.storage.database import Database

STOCK_CALL = "aoti_torch_cpu_bmm_out("


class Tiles(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(10, 16)

    def forward(self, ids):
        tiles = self.table(ids).view(-1, 4, 4) * torch.tensor(0.5)
        return tiles @ tiles


def exported(sizes=None):
    return export(Tiles(), (torch.arange(8),), dynamic_shapes=sizes and [{0: sizes}])


def wrapper_code(program):
    """Of the last build, which is the one that the package holds."""
    codes, generate = [], GraphLowering.codegen_with_cpp_wrapper

    def recording(lowering):
        codes.append(generate(lowering))
        return codes[-1]

    with (
        mock.patch.object(GraphLowering, "codegen_with_cpp_wrapper", recording),
        mock.patch("torch._inductor.codecache.AotCodeCompiler.compile", return_value=[]),
    ):
        torch._inductor.aot_compile(program.module(), *program.example_inputs)
    return codes[-1][0].value


def test_a_build_is_captured_as_one_call_and_then_gets_its_plan(db):
    program, stock = exported(), []
    (captured,) = capture_calls("build", lambda: stock.append(wrapper_code(program))).graphs
    assert (captured.name, captured.calls, captured.graph.gradients) == ("Tiles, exported", 1, ())
    ids, _ = captured.samples.values()
    assert torch.equal(ids.values, torch.arange(8))
    assert generates_triton("cuda", captured.options)
    publish(db, captured, plan_with(captured, "multiply_and_sum"))
    tunesmith.enable(db)
    assert [STOCK_CALL in code for code in (*stock, wrapper_code(program))] == [True, False]


def test_the_key_has_no_names_or_weights_but_has_the_range():
    class Renamed(nn.Module):
        def __init__(self):
            super().__init__()
            self.unused, self.words = nn.Linear(2, 2), nn.Embedding(10, 16)

        def forward(self, tokens):
            other = self.words(tokens).view(-1, 4, 4) * torch.tensor(0.5)
            return other @ other

    renamed = export(Renamed(), (torch.arange(8),), dynamic_shapes=[{0: Dim("m", min=2, max=9)}])
    programs = [exported(), *(exported(Dim("n", min=2, max=most)) for most in (9, 10))]
    keys = [capture(program).key for program in programs]
    assert len(set(keys)) == 3
    assert capture(renamed).key == keys[1]


@pytest.mark.parametrize("sizes", [Dim("n", min=2), Dim("n", max=64)])
def test_a_range_that_cannot_be_covered_says_why(sizes):
    assert "Dim(min=, max=)" in capture(exported(sizes)).skipped


def test_a_dynamic_graph_gets_a_plan_only_if_it_won_at_every_size(db):
    program = exported(Dim("n", min=2, max=64))
    captured = capture(program)
    assert sorted(captured.seen.examples) == [(2,), (3,), (8,), (31,), (64,)]
    (ids,) = captured.seen.examples[31,].samples.values()
    assert isinstance(ids, Kept) and torch.equal(ids.values, torch.arange(31) % 8)
    plan = plan_with(captured, "multiply_and_sum")
    tunesmith.enable(db)
    for most, applies in [(31, False), (64, True)]:
        publish_range(db, captured, plan, 2, most, seen=captured.seen.range)
        (report,) = graph_reports(Database(db), Workload("", [captured], registered()))
        assert report.hit == applies == (STOCK_CALL not in wrapper_code(program))
        assert applies or "wins for 2 to 31" in report.note


@pytest.mark.parametrize("fault", ["assumes an even size", "specialises", "raises"])
def test_a_plan_that_fails_leaves_stock_an_undamaged_graph(db, fault):
    @tunesmith.rule(torch.ops.aten.bmm)
    def faulty(a, b):
        if armed and fault == "raises":
            raise RuntimeError("a fault")
        if armed:
            assert int(a.shape[0]) if fault == "specialises" else a.shape[0] % 2 == 0
        return (a[..., None] * b[:, None]).sum(2)

    armed, program = False, exported(Dim("n", min=2, max=64))
    captured = capture(program)
    publish_range(db, captured, plan_with(captured, "faulty"), 2, 64)
    armed = True
    tunesmith.enable(db)
    with mock.patch("tunesmith.lookup.service.warn_once") as warning:
        code = wrapper_code(program)
    warning.assert_called_once()
    assert STOCK_CALL in code
    assert re.search(r"\{s\d+, 4L, 4L\}", code), "its size is no longer dynamic"


def test_tune_refuses_inputs_beside_an_exported_program():
    with pytest.raises(tunesmith.TunesmithError, match="its own example inputs"):
        tunesmith.tune(exported(), torch.arange(8))
