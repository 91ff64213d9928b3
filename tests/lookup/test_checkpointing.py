import torch
from torch.utils.checkpoint import checkpoint

import tunesmith
from tests.support import capture, generated_code, plan_with, publish


def test_a_rule_applies_inside_a_checkpoint_and_in_its_recomputation(db):
    def model(x, w):
        return checkpoint(lambda x: (x @ w).tanh() @ w, x, use_reentrant=False)

    inputs = [torch.randn(4, *size, requires_grad=True) for size in ((2, 3), (3, 3))]
    captured = capture(model, *inputs)
    publish(db, captured, plan_with(captured, "multiply_and_sum"))
    tunesmith.enable(db=db)
    results, code = generated_code(model, *inputs, backward=True)
    assert "extern_kernels.bmm" not in code
    assert code.count("tanh(") >= 2
    expected = model(*inputs)
    torch.testing.assert_close(results, (expected, *torch.autograd.grad(expected.sum(), inputs)))
