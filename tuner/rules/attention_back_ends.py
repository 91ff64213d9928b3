"""The fused attention kernels of a GPU: where each is valid, and each in the common form."""

import math

import torch
from torch import Tensor

from tunesmith.compiler.layouts import hint
from tunesmith.rules.attention_forms import (
    Attention,
    Gradients,
    decomposed,
    decomposed_backward,
    scores_shape,
)
from tunesmith.rules.blocks import padded
from tunesmith.rules.precision import are_plain_floats, widened

aten = torch.ops.aten

_SMALL_WINDOW = 128 * 128  # scores for one head; a fused kernel's tile is about as large
_SMALLEST_TILE = 32
_CPU_VECTOR = 16  # in a shorter row, the CPU kernel takes a NaN score for a masked one
_ALIGNMENT = 8  # of head sizes and strides
_BIAS_ALIGNMENT = 16
_LARGEST_HEAD = {"flash": 256, "cudnn": 128, "efficient": 65536}


def can_run(by: str, call: Attention) -> bool:
    query, key, value, bias, causal, scale = call
    if query.dim() != 4 or not are_plain_floats(query, key, value):
        return False
    if not query.shape[0] == key.shape[0] == value.shape[0] or key.shape[1] != value.shape[1]:
        return False
    if any(each.stride(-1) != 1 for each in call[:3]):
        return False  # every kernel takes this for granted
    if by == "decomposed":
        if query.device.type == "cpu" and key.shape[2] < _CPU_VECTOR:
            return False
        # The kernels skip tiles that a causal mask hides, and any NaN in them. Products do not.
        if causal and not key.shape[2] <= query.shape[2] <= _SMALLEST_TILE:
            return False
        return hint(query.shape[2]) * hint(key.shape[2]) <= _SMALL_WINDOW
    if query.device.type != "cuda" or not all(_is_tileable(each, by) for each in call[:3]):
        return False
    if bias is not None and (by == "flash" or bias.dtype != query.dtype):
        return False
    if scale is not None and scale <= 0:  # some kernels scale after masking with -inf
        return False
    if by == "efficient":
        return query.itemsize <= 4
    if query.itemsize != 2 or query.shape[3] != value.shape[3]:
        return False
    # Flash aligns a causal mask at the last key, and cuDNN's depends on its version.
    if causal and (query.shape[2] != key.shape[2] or bias is not None):
        return False
    return by == "flash" or (query.shape[2] > 1 and key.shape[2] > 1)


def _is_tileable(x: Tensor, by: str) -> bool:
    is_aligned = all(each % _ALIGNMENT == 0 for each in (*x.stride()[:3], x.shape[3]))
    return is_aligned and x.shape[3] <= _LARGEST_HEAD[by]


def _bias(call: Attention) -> Tensor | None:
    """Of the scores' size, with aligned rows. What is broadcast is not copied."""
    if call.bias is None:
        return None
    once = call.bias[tuple(slice(None if step else 1) for step in call.bias.stride())]
    keys = call.key.shape[2]
    rows = once.expand(*once.shape[:-1], keys)
    rows = padded(rows, rows.dim() - 1, 0, -keys % _BIAS_ALIGNMENT, 0).contiguous()
    return rows[..., :keys].expand(scores_shape(call))


def _ungrouped(call: Attention) -> tuple[Tensor, ...]:
    """The efficient kernel wants a key head for each query head."""
    group = call.query.shape[1] // call.key.shape[1]
    if group == 1:
        return call[:3]
    repeated = (x.unsqueeze(2).expand(-1, -1, group, -1, -1).flatten(1, 2) for x in call[1:3])
    return call.query, *(each.contiguous() for each in repeated)


def padded_logsumexp(logsumexp: Tensor) -> Tensor:
    """As the efficient kernel has it."""
    return padded(logsumexp, 2, 0, -logsumexp.shape[2] % 32, math.inf)


def forward(by: str, call: Attention) -> tuple[Tensor, Tensor]:
    if by == "decomposed":
        return decomposed(call)
    if by == "flash":
        output, logsumexp, *_ = aten._scaled_dot_product_flash_attention.default(
            *call[:3], 0.0, call.causal, scale=call.scale
        )
        return output, logsumexp
    if by == "efficient":
        output, logsumexp, *_ = aten._scaled_dot_product_efficient_attention.default(
            *_ungrouped(call), _bias(call), True, 0.0, call.causal, scale=call.scale
        )
        return output, logsumexp[..., : call.query.shape[2]]
    output, logsumexp, *_ = aten._scaled_dot_product_cudnn_attention.default(
        *call[:3], _bias(call), True, 0.0, call.causal, scale=call.scale
    )
    if call.bias is not None:  # cuDNN promises nothing for a fully masked query
        is_masked = call.bias.amax(-1, keepdim=True) == -math.inf
        output, logsumexp = (torch.where(is_masked, 0, each) for each in (output, logsumexp))
    return output, logsumexp.squeeze(-1)


def backward(
    by: str, call: Attention, grad: Tensor, output: Tensor, logsumexp: Tensor
) -> Gradients:
    if by == "decomposed":
        return decomposed_backward(call, grad, output, logsumexp)
    logsumexp = logsumexp.contiguous()
    lengths = (None, None, call.query.shape[2], call.key.shape[2])
    if by == "flash":
        state = [grad.new_empty(size, dtype=torch.uint64) for size in ((2,), ())]
        arguments = (grad, *call[:3], output, logsumexp, *lengths, 0.0, call.causal, *state)
        of_query, of_key, of_value = aten._scaled_dot_product_flash_attention_backward.default(
            *arguments, scale=call.scale
        )
        return of_query, of_key, of_value, None
    state = [grad.new_empty((), dtype=torch.int64) for _ in range(2)]  # unread without dropout
    if by == "cudnn":
        saved = (output, logsumexp.unsqueeze(-1), *state, _bias(call), *lengths)
        of_query, of_key, of_value = aten._scaled_dot_product_cudnn_attention_backward.default(
            grad, *call[:3], *saved, 0.0, call.causal, scale=call.scale
        )
        return of_query, of_key, of_value, None
    saved = (_bias(call), output, padded_logsumexp(logsumexp), *state)
    wanted = [True, True, True, False]
    of_query, *of_heads, _ = aten._scaled_dot_product_efficient_attention_backward.default(
        grad, *_ungrouped(call), *saved, 0.0, wanted, call.causal, scale=call.scale
    )
    if call.query.shape[1] != call.key.shape[1]:
        groups = (widened(each).unflatten(1, (call.key.shape[1], -1)) for each in of_heads)
        of_heads = [each.sum(2).to(grad.dtype) for each in groups]
    return of_query, of_heads[0], of_heads[1], None
