"""Where the bias of a matrix product is added."""

from typing import Any

from torch import Tensor

from tunesmith.compiler.primitives import stored
from tunesmith.rules.matmul import _is_small, multiply_and_sum
from tunesmith.rules.precision import widened
from tunesmith.rules.products import BIASED, is_plain_product, product, with_bias
from tunesmith.rules.registry import rule


def _can_move_bias(bias: Tensor, a: Tensor, b: Tensor, *, added: str, **scales: Any) -> bool:
    """float32 and float64, as half precision would round twice; `inside` for addmm on a GPU."""
    stock_may_separate = a.is_cuda and a.dim() == 2
    is_wide = is_plain_product(bias, a, b, **scales) and a.itemsize >= 4
    return is_wide and (added == "after" or stock_may_separate)


@rule(*BIASED, params={"added": ("inside", "after")}, when=_can_move_bias)
def placed_bias(bias: Tensor, a: Tensor, b: Tensor, *, added: str, **scales: Any) -> Tensor:
    """Adds the bias inside the library call, or after it in the code that follows."""
    if added == "after":
        return with_bias(product(a, b), bias, **scales)
    # Inductor takes the bias out only if all that reads the result is pointwise.
    return stored(product(bias, a, b, **scales))


def _is_small_with_bias(bias: Tensor, a: Tensor, b: Tensor, **scales: Any) -> bool:
    """Floats, with two of M, K and N at most 32, or one at most 4."""
    return is_plain_product(bias, a, b, **scales) and _is_small(a, b)


@rule(*BIASED, when=_is_small_with_bias)
def multiply_and_sum_with_bias(bias: Tensor, a: Tensor, b: Tensor, **scales: Any) -> Tensor:
    """Multiplies by broadcasting, sums and adds the bias, all in generated code."""
    return with_bias(multiply_and_sum(widened(a), widened(b)), bias, **scales).to(a.dtype)
