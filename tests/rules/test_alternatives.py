"""Where Inductor's table has a branch, a site offers the other one and the ATen kernel."""

import pytest
import torch

import tunesmith
from tests.support import capture, generated_code, plan_with, publish
from tunesmith.rules.alternatives import tunable_sites
from tunesmith.rules.registry import registered


def offers(captured):
    sites = tunable_sites(captured.graph, registered(), captured.options)
    return {variant.name for tunable in sites for variant in tunable.space}


@pytest.mark.parametrize(("sizes", "decomposed"), [((8, 1, 16, 1), True), ((8, 4, 16, 4), False)])
def test_a_product_has_both_branches(db, sizes, decomposed):
    batch, rows, depth, columns = sizes
    inputs = torch.randn(batch, rows, depth), torch.randn(batch, depth, columns)
    assert ("bmm(" not in generated_code(lambda a, b: a @ b, *inputs)[1]) == decomposed
    captured = capture(lambda a, b: a @ b, *inputs)
    assert "multiply_and_sum" in offers(captured)
    assert ("aten" in offers(captured)) == decomposed
    if decomposed:
        publish(db, captured, plan_with(captured, "aten"))
        tunesmith.enable(db)
        result, code = generated_code(lambda a, b: a @ b, *inputs)
        assert "= torch.ops.aten.bmm.default(" in code
        torch.testing.assert_close(result, torch.bmm(*inputs))


def test_the_aten_kernel_is_not_offered_where_stock_calls_it():
    captured = capture(lambda x: x.masked_scatter(x > 0, x), torch.randn(4, 64))
    assert offers(captured) == {"gathered_masked_scatter"}
