"""The contract suite: every built-in rule passes it, and wrong rules do not."""

import math
from unittest import mock

import pytest
import torch

import tunesmith
from tunesmith.contract import case
from tunesmith.contract.suite import check_as_on_gpu
from tunesmith.rules import inductor_templates
from tunesmith.rules.registry import registered

aten = torch.ops.aten
BUILT_IN = {rule.name: rule.function for rule in registered().values()}
# Their bodies call kernels that only a GPU has.
ONLY_ON_GPU = {
    f"reroute_{back_end}_attention{direction}"
    for back_end in ("flash", "efficient", "cudnn")
    for direction in ("", "_backward")
}


def examples_for(name):
    """For rules that want a bias vector, or larger matrices than the suite's own."""
    if name != "cpp_product" and "cublas" not in name:
        return []
    a, b = torch.randn(67, 19), torch.randn(19, 17)
    return [(a, b), (b[0], a, b), (a[None], b[None])]


@pytest.mark.parametrize("name", sorted(BUILT_IN.keys() - ONLY_ON_GPU))
def test_built_in(name, monkeypatch):
    # Products that are worth a template's trials are too slow to check by the hundred.
    assert all(rule.version for rule in registered().values())  # taken before the change
    monkeypatch.setattr(inductor_templates, "_LEAST_CPU_WORK", 0)
    examples = examples_for(name)
    try:
        checks = tunesmith.check_rule(BUILT_IN[name], *examples)
    except tunesmith.TunesmithError as error:
        if "declined every case" not in str(error):
            raise
        checks = check_as_on_gpu(BUILT_IN[name], *examples)
    assert checks >= 10


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
# tests/gpu has the attention back ends, whose other results are uninitialised.
@pytest.mark.parametrize("name", sorted(name for name in BUILT_IN if "attention" not in name))
def test_built_in_on_a_gpu(name):
    try:
        assert tunesmith.check_rule(BUILT_IN[name], device="cuda")
    except tunesmith.TunesmithError as error:
        if "declined every case" not in str(error):
            raise
        pytest.skip("it is for a CPU, or for larger operands")


@pytest.mark.parametrize(("index", "runs"), [(2, True), (3, False)])
def test_an_index_out_of_range_never_reaches_a_gpu(index, runs, monkeypatch):
    """A simulation, in which the tensors only say that they are elsewhere."""
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    monkeypatch.setattr(case, "_step", step := mock.Mock())
    case.Case(torch.index_select, (torch.ones(3), 0, torch.tensor([index]))).operators()
    assert step.called == runs


def softmax_without_its_maximum(x, dim, half_to_float):
    wide = x.double().exp()
    return (wide / wide.sum(dim, keepdim=True)).to(x.dtype)


def logsumexp_of_a_masked_row(x, dim, keepdim=False):
    if not x.is_floating_point() or not x.numel():
        return NotImplemented
    top = x.double().amax(dim, keepdim=True)
    top = torch.where(top == math.inf, 0, top)
    total = (x - top).exp().sum(dim, keepdim=True).log() + top
    return (total if keepdim else total.squeeze(dim)).to(x.dtype)


def last_of_ties(x, dim=None, keepdim=False):
    if dim is None or not x.dim() or not x.is_floating_point():
        return NotImplemented
    return x.shape[dim] - 1 - x.flip(dim).argmax(dim, keepdim)


def drops_the_remainder(a, b):
    whole = a.shape[1] // 64 * 64 or a.shape[1]
    return a[:, :whole] @ b[:whole]


def assumes_contiguous(a, b):
    return a.view(-1).view(a.shape) @ b if a.numel() else NotImplemented


def ignores_the_type(a, b):
    return a.float() @ b.float()


def mutates(a, b):
    return a.mul_(1) @ b


@pytest.mark.parametrize(
    ("op", "function", "message"),
    [
        (aten._softmax.default, softmax_without_its_maximum, "with (infinities|fully)"),
        (aten.logsumexp.default, logsumexp_of_a_masked_row, "NaN or infinity"),
        (aten.argmax.default, last_of_ties, "misplaced indices"),
        (aten.mm.default, drops_the_remainder, "differs from the reference"),
        (aten.mm.default, assumes_contiguous, "raises RuntimeError: view size"),
        (aten.mm.default, ignores_the_type, "where the operator returns"),
        (aten.mm.default, mutates, "changes an argument"),
    ],
)
def test_a_users_wrong_rule_is_named_with_its_case(op, function, message):
    tunesmith.rule(op)(function)
    with pytest.raises(tunesmith.TunesmithError, match=f"{function.__name__} is wrong.*{message}"):
        tunesmith.check_rule(function)


def test_a_rule_that_no_case_reaches_needs_an_example():
    @tunesmith.rule(aten.mm.default, when=lambda a, b: a.shape == (7, 77))
    def narrow(a, b):
        return (b.T @ a.T).T

    with pytest.raises(tunesmith.TunesmithError, match="declined every case"):
        tunesmith.check_rule(narrow)
    assert tunesmith.check_rule(narrow, (torch.randn(7, 77), torch.randn(77, 3))) > 10
