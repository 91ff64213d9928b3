"""Attention on another back end than the one that PyTorch picked, or decomposed.

The four operators spell the same arguments differently, so these rules read them by name.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from tunesmith.compiler.primitives import results_of
from tunesmith.graph.operators import Operator, bind
from tunesmith.rules.attention_back_ends import backward, can_run, forward, padded_logsumexp
from tunesmith.rules.attention_forms import Attention
from tunesmith.rules.registry import rule

aten = torch.ops.aten

_BACK_ENDS = ("efficient", "cudnn", "flash", "decomposed")
_OPERATORS = {
    "flash": "_scaled_dot_product_flash_attention",
    "efficient": "_scaled_dot_product_efficient_attention",
    "cudnn": "_scaled_dot_product_cudnn_attention",
    "cpu": "_scaled_dot_product_flash_attention_for_cpu",
}


def _call(named: Mapping[str, Any]) -> Attention:
    bias = named.get("attn_bias", named.get("attn_mask"))
    operands = (named["query"], named["key"], named["value"])
    return Attention(*operands, bias, named["is_causal"], named["scale"])


def _wants_bias_gradient(named: Mapping[str, Any]) -> bool:
    return named.get("attn_bias") is not None and named.get("grad_input_mask", [False])[-1]


def _can_reroute(source: str, by: str, named: Mapping[str, Any]) -> bool:
    call = _call(named)
    if named["dropout_p"] or named.get("return_debug_mask") or not can_run(by, call):
        return False
    if call.bias is not None and not call.bias.is_floating_point():
        return False
    if source in ("flash", "cudnn") and call.causal and call.query.shape[2] != call.key.shape[2]:
        return False  # they may align the mask at the last key
    return by == "decomposed" or not _wants_bias_gradient(named)


def _forward_results(
    source: str, by: str, named: Mapping[str, Any], expected: Any
) -> tuple[Any, ...]:
    output, logsumexp = forward(by, _call(named))
    # The rest describe dropout and ragged batches, and are uninitialised without those.
    results = [
        output.new_empty(each.shape, dtype=each.dtype, device=each.device)
        if isinstance(each, Tensor)
        else each
        for each in expected
    ]
    if named.get("compute_log_sumexp", True):
        logsumexp = padded_logsumexp(logsumexp) if source == "efficient" else logsumexp
        results[1] = logsumexp.to(expected[1].dtype).reshape(expected[1].shape)
    return output, *results[1:]


def _backward_results(
    source: str, by: str, named: Mapping[str, Any], expected: Any
) -> tuple[Any, ...]:
    call, logsumexp = _call(named), named["logsumexp"]
    logsumexp = logsumexp.flatten(2)[..., : call.query.shape[2]]
    if source == "cudnn" and call.bias is not None:
        logsumexp = torch.where(logsumexp == -math.inf, 0, logsumexp)
    grad = named.get("grad_out", named.get("grad_out_"))
    *results, of_bias = backward(by, call, grad, named["out"], logsumexp)
    if _wants_bias_gradient(named) and of_bias is not None:
        return *results, of_bias.sum_to_size(expected[3].shape)
    return *results, *expected[3:]


def _offer(source: str, direction: str, results: Callable[..., tuple[Any, ...]]) -> None:
    name = _OPERATORS[source] + direction

    def operator() -> Operator:
        return getattr(aten, name).default

    def is_valid(*args: Any, by: str, **kwargs: Any) -> bool:
        """No dropout, on a back end that fits; decomposed up to 128 by 128, or 32 if causal."""
        return _can_reroute(source, by, bind(operator(), args, kwargs))

    def reroute(*args: Any, by: str, **kwargs: Any) -> tuple[Any, ...]:
        """Calls another fused kernel, or decomposes into matrix products and a softmax."""
        op = operator()
        return results(source, by, bind(op, args, kwargs), results_of(op, *args, **kwargs))

    reroute.__name__ = f"reroute_{source}_attention{direction}"
    others = ["decomposed"] if source == "cpu" else [by for by in _BACK_ENDS if by != source]
    rule(operator(), params={"by": others}, when=is_valid)(reroute)


for _source in _OPERATORS:
    _offer(_source, "", _forward_results)
    _offer(_source, "_backward", _backward_results)
