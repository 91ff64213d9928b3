"""Telling another order of arithmetic from a small fault, by measuring a kernel's rounding."""

import pytest
import torch
import triton.language as tl

import tunesmith
from tests.handwritten.kernels import config, interpreted, listed, objection, over
from tunesmith.handwritten.repeats import objection_to_repeats
from tunesmith.space.variant import Variant
from tunesmith.workers.errors import TrialError

SIDE, DEPTH = 16, 516


@pytest.fixture(autouse=True)
def _same_values():
    torch.manual_seed(0)


def product(a, b, c, n, BLOCK: tl.constexpr):
    """16 is split over programs, 32 drops the tail, and 128 is 1% off."""
    side, total = tl.arange(0, 16), tl.full([16, 16], 0, tl.float32)
    end = n - n % BLOCK if BLOCK == 32 else n
    for start in range(tl.program_id(0) * BLOCK, end, BLOCK * tl.num_programs(0)):
        k = start + tl.arange(0, BLOCK)
        left = tl.load(a + side[:, None] * n + k[None], k[None] < n, 0.0)
        total += tl.dot(left, tl.load(b + k[:, None] * 16 + side[None], k[:, None] < n, 0.0))
    total *= 1.01 if BLOCK == 128 else 1.0
    tl.atomic_add(c + side[:, None] * 16 + side[None], total.to(c.dtype.element_ty))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("values", [torch.rand, torch.randn])
def test_a_split_product_passes_but_not_a_dropped_tail_or_one_percent(task_of, dtype, values):
    a, b = values(SIDE, DEPTH).to(dtype), values(DEPTH, SIDE).to(dtype)
    kernel = listed(product, [256, 16, 32, 128])
    grid = lambda meta: (4 if meta["BLOCK"] == 16 else 1,)  # noqa: E731
    task = task_of(lambda: kernel[grid](a, b, torch.zeros(SIDE, SIDE, dtype=dtype), DEPTH))
    assert objection(task, config(16)) is None
    assert "differs" in objection(task, config(32))
    assert "differs" in objection(task, config(128))


def leaky(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + i).to(tl.float32)
    v = tl.where(v > 0.7, v, v / 8) * (1.01 if BLOCK == 1024 else 1.0)
    tl.store(y + i, v.to(y.dtype.element_ty, fp_downcast_rounding="rtne"))


def leaky_in_bfloat16(kernel):
    x = torch.randn(2048).bfloat16()
    return lambda: kernel[over(2048)](x, torch.empty_like(x), 2048)


def test_a_threshold_does_not_pass_for_rounding(task_of):
    task = task_of(leaky_in_bfloat16(listed(leaky, [2048, 512, 1024])))
    assert objection(task, config(512)) is None
    assert "differs" in objection(task, config(1024))


def test_one_percent_from_a_reference_is_found_in_bfloat16(task_of):
    def task_from(default):
        decorate = tunesmith.autotune(
            {"BLOCK": [1024, 2048]},
            reference=lambda x: torch.where(x > 0.7, x, x / 8),
            default={"BLOCK": default},
        )
        return task_of(leaky_in_bfloat16(decorate(interpreted(leaky))))

    task = task_from(2048)
    off = task.candidate(Variant.of("config", {"BLOCK": 1024}))
    assert "differs" in objection_to_repeats(task.problem, off, b"")
    with pytest.raises(TrialError, match="disagrees with its reference"):
        task_from(1024).problem.inputs(1)


def test_a_sum_that_cancels_to_noise_may_differ_beside_exact_outputs(task_of):
    def cancels(x, y, signs, noise, n, BLOCK: tl.constexpr):
        i, total = tl.arange(0, 64), tl.full([64], 0, tl.float32)
        for step in range(2 * n):
            row = (step * (BLOCK + 1)) % (2 * n)
            total += tl.load(x + row % n * 64 + i) * (1 - 2 * (row // n))
        tl.store(noise + i, total + (1e-3 if BLOCK == 4 else 0.0))
        tl.store(y + i, 2 * tl.load(x + i))
        tl.store(signs + i, tl.load(x + i) > 0)

    outputs = torch.empty(64), torch.empty(64, dtype=torch.bool), torch.empty(64)
    kernel = listed(cancels, [0, 2, 4])
    task = task_of(lambda: kernel[(1,)](torch.randn(8, 64), *outputs, 8))
    assert objection(task, config(2)) is None
    assert "output 2 differs" in objection(task, config(4))
