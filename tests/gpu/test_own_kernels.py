"""Our own kernels on a real GPU, by way of a stored plan."""

import pytest
import torch
from torch.nn.functional import conv2d, linear, scaled_dot_product_attention

import tunesmith
from tests.own_kernel_plans import own_plan
from tests.support import capture, generated_code, publish

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
DTYPES = [torch.bfloat16, torch.float16, torch.float32]


def cuda(dtype, *size, scale=1.0):
    return (torch.randn(*size, device="cuda") * scale).to(dtype)


def check(db, function, inputs, roundings=1, **settings):
    torch.compiler.reset()
    captured = capture(function, *inputs)
    publish(db, captured, own_plan(captured.graph, **settings))
    tunesmith.enable(db)
    results, code = generated_code(function, *inputs)
    assert code.count("heuristics.template(") == 1 and "extern_kernels." not in code
    error = roundings * max(torch.finfo(inputs[0].dtype).eps, 1e-5)
    exact = function(*(each.double() for each in inputs))
    torch.testing.assert_close(results, exact, rtol=error, atol=error, check_dtype=False)
    torch.testing.assert_close(torch.compile(function)(*inputs), results, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("rows", "depth", "width"), [(1, 4096, 1024), (37, 1001, 333)])
def test_products_of_one_input(db, dtype, rows, depth, width):
    def model(x, first, second, bias):
        return linear(x, first, bias), linear(x, second).relu()

    weights = [cuda(dtype, size, depth, scale=depth**-0.5) for size in (width, 256)]
    check(db, model, [cuda(dtype, rows, depth), *weights, cuda(dtype, width)])


def test_attention_reads_unsplit_results_where_they_lie(db):
    def model(x, *weights):
        heads = (linear(x, w).unflatten(-1, (-1, 64)).transpose(1, 2) for w in weights)
        return scaled_dot_product_attention(*heads)

    weights = [cuda(torch.bfloat16, 4096, 256, scale=1 / 16) for _ in range(3)]
    check(db, model, [cuda(torch.bfloat16, 1, 16, 256), *weights], roundings=8)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("channels", "taps", "stride"), [(96, 7, 1), (30, 3, 2)])
def test_depthwise_convolutions(db, dtype, channels, taps, stride):
    def model(x, weight, bias):
        return conv2d(x, weight, bias, stride, taps // 2, groups=channels).relu()

    x = cuda(dtype, 3, 14, 19, channels).permute(0, 3, 1, 2)
    weight = cuda(dtype, channels, 1, taps, taps, scale=1 / taps)
    check(db, model, [x, weight, cuda(dtype, channels)])
