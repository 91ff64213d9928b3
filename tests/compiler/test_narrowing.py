import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from tunesmith.compiler.narrowing import slice_early


def narrowed(function):
    inputs = torch.randn(4, 6, 8), torch.randn(6, 1), torch.randn(8)
    module = make_fx(function, tracing_mode="fake")(*inputs)
    slice_early(module)
    module.graph.lint()
    torch.testing.assert_close(module(*inputs), function(*inputs))
    products = module.graph.find_nodes(op="call_function", target=torch.ops.aten.mul.Tensor)
    return [tuple(node.meta["val"].shape) for node in products]


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x, column, row: (x * column + row)[..., :5].sin(), (4, 6, 5)),
        (lambda x, column, row: (x * row + column)[:, 1::2].sin(), (4, 3, 8)),
        (lambda x, column, row: (x * x + row)[-3:].sin(), (3, 6, 8)),
        (lambda x, column, row: (x * column)[1:, :, 2:].sin(), (3, 6, 6)),
    ],
)
def test_only_what_is_read_is_computed(function, shape):
    assert narrowed(function) == [shape]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, column, row: ((y := x * row)[..., :5].sin(), y),
        lambda x, column, row: (x * row)[..., :5],
        lambda x, column, row: (x * row)[1:].as_strided((4,), (1,)),
        lambda x, column, row: (x * row).cumsum(-1)[..., 3:].sin(),
    ],
)
def test_what_others_read_whole_or_by_its_strides_is_left(function):
    assert narrowed(function) == [(4, 6, 8)]
