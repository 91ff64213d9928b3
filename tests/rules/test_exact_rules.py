"""Beyond the contract suite: rules that round only once, and selections, at every parameter."""

import itertools
import math
import random

import pytest
import torch

from tunesmith.rules.registry import registered

aten = torch.ops.aten
FLOATS = [torch.float32, torch.float64, torch.bfloat16]
EXACT = [
    rule
    for rule in registered().values()
    if rule.name.startswith(("multiply_and", "broadcast_dist", "shifted_mul", "two_stage_arg"))
    or rule.name in ("block_maxima", "repeated_maximum")
]
SPECIAL = [math.nan, math.inf, -math.inf]


def tensor(*size, dtype=torch.float32, special=(), ties=False):
    """Laid out back to front, and with gaps."""
    values = torch.randn(*size) * 3
    values = (values.round() if ties else values).to(dtype)
    for value in special:
        values[torch.rand(size) < 0.03] = value
    spaced = torch.empty(*reversed(size), 2, dtype=dtype)[..., 0]
    return spaced.permute(*reversed(range(len(size)))).copy_(values)


def results(op, *args):
    """What each valid variant of each rule for this call returns."""
    found = [
        rule.function(*args, **variant.params)
        for rule in EXACT
        if rule.op == str(op)
        for variant in rule.branch(args, {})
    ]
    assert found, "no rule applies"
    return found


def is_declined(op, *args):
    return not any(list(r.branch(args, {})) for r in EXACT if r.op == str(op))


def assert_as_exact_as_rounding(op, *args):
    exact = op(*(a.double() if isinstance(a, torch.Tensor) else a for a in args))
    dtype = args[0].dtype
    tolerance = {torch.float64: 1e-12, torch.float32: 3e-5, torch.bfloat16: 2**-8}[dtype]
    for result in results(op, *args):
        assert result.dtype == dtype
        torch.testing.assert_close(
            result.double(), exact, rtol=tolerance, atol=min(tolerance, 3e-5), equal_nan=True
        )


@pytest.mark.parametrize("special", [(), SPECIAL])
@pytest.mark.parametrize("dtype", FLOATS)
def test_products(dtype, special):
    for rows, depth, columns in [(4, 4, 4), (1, 1, 1), (1, 37, 70), (100, 3, 50), (2, 31, 1)]:
        a, b = (
            tensor(5, *s, dtype=dtype, special=special) for s in [(rows, depth), (depth, columns)]
        )
        assert_as_exact_as_rounding(aten.bmm.default, a, b)
        assert_as_exact_as_rounding(aten.mm.default, a[0], b[0])


@pytest.mark.parametrize("special", [(), SPECIAL])
@pytest.mark.parametrize("p", [0.5, 1.0, 2.0, 3.0])
def test_distances(p, special):
    a, b = tensor(2, 7, 5, special=special), tensor(2, 9, 5, special=special)
    assert_as_exact_as_rounding(aten._cdist_forward.default, a, b, p, 2)


def test_euclidean_distances_keep_nan_and_are_infinite_from_an_infinite_point():
    a, b = tensor(30, 3, special=SPECIAL), tensor(40, 3)
    (result,) = results(aten._euclidean_dist.default, a, b)
    exact = torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")
    torch.testing.assert_close(result, exact, equal_nan=True)


@pytest.mark.parametrize("seed", range(30))
def test_depthwise_convolutions(seed):
    pick = random.Random(seed).choice
    rank, channels, dtype = pick([1, 2, 3]), pick([1, 3]), pick(FLOATS)
    filters = channels * pick([1, 2])

    def each(*values):
        return [pick(values) for _ in range(rank)]

    x = tensor(2, channels, *each(7, 8), dtype=dtype, special=pick([(), SPECIAL]))
    weight = tensor(filters, 1, *each(1, 2, 3), dtype=dtype)
    bias = pick([None, tensor(filters, dtype=dtype)])
    stride, padding, dilation = each(1, 2, 3), each(0, 1, 2), each(1, 2)
    assert_as_exact_as_rounding(
        aten.convolution.default, x, weight, bias, stride, padding, dilation, False, [0], channels
    )


def awkward_rows(length, dtype):
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        ends = [torch.full((1, length), end, dtype=dtype) for end in (limits.min, limits.max)]
        return torch.cat([tensor(3, length, dtype=dtype, ties=True), *ends])
    mixes = [(), [math.nan], [math.inf], [-math.inf], SPECIAL]
    rows = [tensor(2, length, dtype=dtype, special=mix, ties=True) for mix in mixes]
    for filler, lone in itertools.product(SPECIAL, [1.0, *SPECIAL]):
        rows.append(torch.full((1, length), filler, dtype=dtype))
        rows[-1][0, length // 2] = lone
    return torch.cat([*rows, tensor(2, length, dtype=dtype)])


@pytest.mark.parametrize("length", [128, 1031])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32])
@pytest.mark.parametrize("op", [aten.argmax.default, aten.argmin.default])
def test_argmax_and_argmin_find_the_first(op, dtype, length):
    rows = awkward_rows(length, dtype)
    for x, dim in [(rows, -1), (rows.T, 0), (rows.T[None], 1), (rows[:3].T, None)]:
        for keepdim in (False, True):
            for result in results(op, x, dim, keepdim):
                assert torch.equal(result, op(x, dim, keepdim))


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(("length", "k"), [(256, 1), (256, 8), (1031, 5)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32])
def test_topk_gives_the_same_values_at_distinct_places(dtype, length, k, largest):
    rows = awkward_rows(length, dtype)
    for x, dim in [(rows, -1), (rows.T, 0)]:
        expected = x.topk(k, dim, largest).values
        for values, indices in results(aten.topk.default, x, k, dim, largest):
            for found in (values, x.gather(dim, indices)):
                torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)
            assert (indices.sort(dim).values.diff(dim=dim) > 0).all()


def test_rules_decline_what_they_cannot_do():
    small, ints, rows = torch.ones(2, 3, 3), torch.ones(2, 3, 3).int(), torch.ones(2, 4096)
    convolution = [torch.ones(1, 4, 8), torch.ones(4, 1, 3), None, [1], [0], [1]]
    assert is_declined(aten.bmm.default, ints, ints)
    assert is_declined(aten.bmm.default, small[..., :0], small[:, :0])
    assert is_declined(aten.mm.default, torch.ones(64, 64), torch.ones(64, 64))
    assert is_declined(aten._cdist_forward.default, small, small, math.inf, None)
    assert is_declined(aten._cdist_forward.default, small, small, 0.0, None)
    assert is_declined(aten.convolution.default, *convolution, True, [0], 4)
    assert is_declined(aten.convolution.default, *convolution, False, [0], 2)
    assert is_declined(aten.argmax.default, rows[:0], -1)
    assert is_declined(aten.argmax.default, torch.tensor(1.0))
    assert is_declined(aten.topk.default, rows, 0)
    assert is_declined(aten.topk.default, rows, 4, -1, True, False)
