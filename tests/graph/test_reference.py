import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.support import capture, whole_problem
from tunesmith.graph import reference


def test_the_reference_is_float64_through_every_cast():
    problem = whole_problem(
        capture(lambda x: (x.float() / 3).bfloat16() * 3, torch.randn(50).bfloat16())
    )
    (x,) = problem.inputs(0)
    (exact,) = problem.reference([x], exact=True).outputs
    torch.testing.assert_close(exact, x.double(), rtol=1e-15, atol=0)
    assert problem.reference([x], exact=False).outputs[0].dtype == torch.bfloat16


class WrongOnChannelsLast(TorchDispatchMode):
    """Stands in for an eager kernel with a layout bug, of which a CPU has none to hand."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        affected = "avg_pool2d" in str(op) and not args[0].is_contiguous()
        return result * 2 if affected else result


def test_the_reference_is_right_where_eager_is_wrong_for_a_layout():
    def pool(x):
        return torch.nn.functional.avg_pool2d(x, 2)

    x = torch.randn(2, 3, 4, 4).contiguous(memory_format=torch.channels_last)
    problem = whole_problem(capture(pool, x))
    with WrongOnChannelsLast():
        eager = pool(x)
        (exact,) = problem.reference([x], exact=True).outputs
    torch.testing.assert_close(exact.float(), pool(x))
    torch.testing.assert_close(eager, 2 * pool(x))


def test_a_graph_too_large_for_float64_has_no_reference(monkeypatch):
    problem = whole_problem(capture(lambda x: x @ x, torch.randn(4, 4)))
    monkeypatch.setattr(reference, "free_bytes", lambda device: 100)
    assert problem.reference(problem.inputs(0), exact=True) is None


@pytest.mark.parametrize(
    ("function", "first_of_ties"), [(torch.argmax, True), (lambda x: x.topk(2)[1], False)]
)
def test_indices_come_with_what_they_index(function, first_of_ties):
    problem = whole_problem(capture(function, torch.randn(3, 5)))
    (x,) = problem.inputs(0)
    selection = problem.reference([x], exact=True).selections[0]
    assert torch.equal(selection.source, x.double())
    assert (selection.first_of_ties, selection.epsilon) == (first_of_ties, 0)
