"""The reference for a GPU's attention operators, whose kernels are played by CPU arithmetic."""

import math
from functools import partial

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from tests.attention_calls import backward_call, forward_call, graph_of, operands
from tunesmith.graph import fused_attention, operators
from tunesmith.graph.reference import reference
from tunesmith.workers.compare import Judge


def attention(query, key, value, bias, causal):
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = query @ key.mT / query.shape[3] ** 0.5 + (0 if bias is None else bias)
    if causal:
        scores = scores + torch.full(scores.shape[2:], -math.inf).triu(1)
    return scores.softmax(3) @ value, scores.logsumexp(3)


class Kernels(TorchDispatchMode):
    """Results of the GPU's sizes, types and layouts, filled with a mark."""

    MARK = 7

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if str(op) not in fused_attention.OPERATORS:
            return op(*args, **(kwargs or {}))
        assert args[0].dtype != torch.float64
        with FakeTensorMode():
            like = op(*map(partial(remade, "cuda"), args))
        results = [remade("cpu", each) for each in like]
        return tuple(each.fill_(self.MARK) if torch.is_tensor(each) else each for each in results)


def remade(device, x):
    if not torch.is_tensor(x):
        return x
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device)


def drawn(**problem):
    with FakeTensorMode():
        *tensors, bias, causal = operands(**problem)
    tensors = [remade("cpu", x).normal_() for x in tensors]
    return *tensors, None if bias is None else torch.randn(bias.shape).to(bias.dtype), causal


def reference_of(op, args, outputs):
    with Kernels():
        graph, _ = graph_of(op, args, outputs)
        return reference(graph, list(filter(torch.is_tensor, args)), "cpu", exact=True)


def widened(given):
    return [x.double().requires_grad_() if torch.is_tensor(x) else x for x in given]


close = partial(torch.testing.assert_close, rtol=1e-11, atol=1e-11)
CASES = [
    ("flash", {"key_heads": 2, "causal": True}),
    ("flash", {"queries": 1}),
    ("cudnn", {"masked": True}),
    ("efficient", {"masked": True, "dtype": torch.float32}),
    ("efficient", {"queries": 20, "keys": 16, "causal": True}),
]


@pytest.mark.parametrize("most_scores", [49 * 20, 49 * 49 * 3, 1 << 22])
@pytest.mark.parametrize(("back_end", "problem"), CASES)
def test_both_directions_are_float64_however_they_are_tiled(
    back_end, problem, most_scores, monkeypatch
):
    monkeypatch.setattr(fused_attention, "_MOST_SCORES", most_scores)
    given = drawn(**problem)
    wide = widened(given)
    output, logsumexp = attention(*wide)
    queries = output.shape[2]

    ours, saved = reference_of(*forward_call(back_end, *given), 2).outputs
    close(ours, output)
    close(saved.flatten(2)[..., :queries], logsumexp)
    assert (saved.flatten(2)[..., queries:] == Kernels.MARK).all()

    with Kernels():
        op, args = backward_call(back_end, *given)
    named = operators.bind(op, args, {})
    leaves = wide[: 4 if back_end == "efficient" and given[3] is not None else 3]
    if len(leaves) == 4:
        named["grad_input_mask"][3] = True
    with Kernels():
        graph, _ = graph_of(op, args, len(leaves))
        exact = {id(named["out"]): ours, id(named["logsumexp"]): saved}
        inputs = [exact.get(id(x), x) for x in args if torch.is_tensor(x)]
        gradients = reference(graph, inputs, "cpu", exact=True).outputs
    close(gradients, list(torch.autograd.grad(output, leaves, args[0].double())))


@pytest.mark.parametrize("mask", [-math.inf, torch.finfo(torch.bfloat16).min])
def test_a_fully_masked_query_keeps_the_kernels_results(mask):
    given = drawn(masked=True)
    given[3][:, :, 0] = mask
    output, logsumexp = reference_of(*forward_call("cudnn", *given), 2).outputs
    assert (output[:, :, 0] == Kernels.MARK).all() and (logsumexp[:, :, 0] == Kernels.MARK).all()
    close(output[:, :, 1:], attention(*widened(given))[0][:, :, 1:])

    with Kernels():
        op, args = backward_call("cudnn", *given)
    operators.bind(op, args, {})["logsumexp"][:, :, 0] = mask
    assert all((each == Kernels.MARK).all() for each in reference_of(op, args, 3).outputs)


def test_a_causal_mask_that_is_not_square_keeps_flashs_results():
    call = forward_call("flash", *drawn(queries=16, keys=20, causal=True))
    assert (reference_of(*call, 1).outputs[0] == Kernels.MARK).all()


def test_another_rounding_and_unwritten_state_pass_and_a_wrong_result_does_not():
    given = drawn(queries=32, keys=2000, dtype=torch.float32)
    exact = reference_of(*forward_call("efficient", *given), 4)
    state = [torch.tensor(Kernels.MARK)] * 2
    judge = Judge([*attention(*given), *state], lambda _: exact, torch.finfo(torch.float32).eps)
    output, logsumexp = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(*given[:3])
    state = [torch.tensor(0)] * 2
    assert judge.objection([output, logsumexp, *state]) is None
    assert "output 0" in judge.objection([output * 1.001, logsumexp, *state])
