"""Flex attention that changes and masks no score, as a call of the library's attention."""

from typing import Any

import torch

from tunesmith.compiler.primitives import conformed
from tunesmith.graph.flex import LN2, FlexCall
from tunesmith.rules import attention_back_ends
from tunesmith.rules.attention_forms import Attention
from tunesmith.rules.precision import are_plain_floats

BACK_ENDS = ("flash", "cudnn", "efficient", "cpu")

_CPU_VECTOR = 16  # in a shorter row, the CPU kernel takes a NaN score for a masked one
# What torch writes into every call. Any other option asks something of the templates.
_UNASKED = {
    "PRESCALE_QK",
    "ROWS_GUARANTEED_SAFE",
    "BLOCKS_ARE_CONTIGUOUS",
    "WRITE_DQ",
    "OUTPUT_LOGSUMEXP",
    "OUTPUT_MAX",
    "BACKEND",
}


def _attention(call: FlexCall) -> Attention:
    return Attention(*call.operands, None, False, call.given["scale"])


def can_replace(by: str, call: FlexCall) -> bool:
    options = call.options
    is_steered = options.keys() - _UNASKED or options.get("BACKEND", "AUTO") != "AUTO"
    if not call.is_plain or is_steered or options.get("OUTPUT_MAX"):
        return False
    if call.is_backward:
        is_of_output = call.given["grad_out"] is not None and call.given["grad_logsumexp"] is None
        # The template's gradients repeat exactly. The library's are summed with atomics.
        if not is_of_output or torch.are_deterministic_algorithms_enabled():
            return False
    if by != "cpu":
        return attention_back_ends.can_run(by, _attention(call))
    query, key, value = call.operands
    return bool(
        query.device.type == "cpu"
        and not call.is_backward
        and are_plain_floats(query, key, value)
        and all(each.stride(3) == 1 for each in call.operands)
        and (query.shape[0], query.shape[3]) == (value.shape[0], value.shape[3])
        and key.shape[2] >= _CPU_VECTOR
    )


def replacement(by: str, call: FlexCall, expected: Any) -> tuple[Any, ...]:
    """The operator's results, laid out as the `expected` ones are."""
    given = call.given
    if call.is_backward:
        saved = given["grad_out"], given["out"], given["logsumexp"] * LN2
        gradients = attention_back_ends.backward(by, _attention(call), *saved)
        unread = (None,) * len(given["score_captures"])
        return *conformed(expected[:3], gradients[:3]), unread
    if by == "cpu":
        output, logsumexp = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default(
            *call.operands, scale=given["scale"]
        )
    else:
        output, logsumexp = attention_back_ends.forward(by, _attention(call))
    # The largest scores were not asked for, and stock leaves them unwritten too.
    results: tuple[Any, ...] = conformed(
        expected, (output, logsumexp / LN2, torch.empty_like(logsumexp))
    )
    return results
