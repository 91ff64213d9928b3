"""A GPU's fused attention with every score written out, a tile at a time.

Its kernels have no float64, and one of them is no reference for another, which rounds otherwise.
What only a kernel defines stays the kernel's: layouts, padding, and fully masked queries.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from tunesmith.graph import operators
from tunesmith.graph.ir import GETITEM, Graph

_FORWARD = tuple(
    f"aten._scaled_dot_product_{back_end}_attention.default"
    for back_end in ("flash", "efficient", "cudnn")
)
OPERATORS = (*_FORWARD, *(op.replace("attention", "attention_backward") for op in _FORWARD))
_MOST_SCORES = 1 << 22  # at a time; a tile keeps a handful of tensors of that size
_MASKED = -(2.0**20)  # a logsumexp below this is all mask: float32 has lost the scores beside it

Named = Mapping[str, Any]


def is_unwritten(graph: Graph, index: int) -> bool:
    """The results after the logsumexp describe dropout and ragged batches, which checks lack."""
    node = graph.nodes[index]
    return node.op == GETITEM and node.args[1] > 1 and graph.nodes[node.operands[0]].op in _FORWARD


def refine(op: str, args: Any, kwargs: Any, results: list[Any]) -> None:
    """Overwrite the kernel's `results`, in the type of `args`, where their meaning is sure."""
    named = operators.bind(operators.resolve(op), args, kwargs)
    if _is_defined(op, named):
        (_forward if op in _FORWARD else _backward)(named, results)


def _is_defined(op: str, named: Named) -> bool:
    query, key, value, bias = named["query"], named["key"], named["value"], named.get("attn_bias")
    if named["dropout_p"] or not all(x.dim() == 4 and x.numel() for x in (query, key, value)):
        return False
    if len(query) != len(key) or key.shape[:2] != value.shape[:2]:
        return False
    if bias is not None and not (bias.is_floating_point() and bias.dim() == 4):
        return False
    # The others may align a causal mask at the last key.
    return not named["is_causal"] or query.shape[2] == key.shape[2] or "efficient" in op


class _Tile:
    """Some queries of some heads, against all of their keys."""

    def __init__(self, named: Named, batches: slice, heads: slice, rows: slice) -> None:
        query, key, bias = named["query"], named["key"], named.get("attn_bias")
        all_heads, all_rows, columns = (
            torch.arange(size, device=query.device) for size in (*query.shape[1:3], key.shape[2])
        )
        self.at = (batches, heads, rows)
        self._key_heads = all_heads[heads] // (query.shape[1] // key.shape[1])
        self.query = query[self.at]
        self.key, self.value = (x[batches, self._key_heads] for x in (key, named["value"]))
        self.scale = query.shape[3] ** -0.5 if named["scale"] is None else named["scale"]
        self.scores = self.query @ self.key.mT * self.scale
        if bias is not None:
            self.scores += bias.expand(*query.shape[:3], key.shape[2])[self.at]
        if named["is_causal"]:
            self.scores.masked_fill_(columns > all_rows[rows, None], -math.inf)

    def add_for_keys(self, totals: Tensor, terms: Tensor) -> None:
        totals[self.at[0]].index_add_(1, self._key_heads, terms)


def _tiles(named: Named) -> Iterator[_Tile]:
    batches, heads, queries, size = named["query"].shape
    rows = max(_MOST_SCORES // named["key"].shape[2], 1)
    # With few queries, a head's keys and values outweigh its scores.
    whole_heads = max(rows // max(queries, size, named["value"].shape[3]), 1)
    steps = (max(whole_heads // heads, 1), whole_heads, rows)
    cuts = (
        [slice(start, min(start + step, count)) for start in range(0, count, step)]
        for count, step in zip((batches, heads, queries), steps, strict=True)
    )
    return (_Tile(named, *at) for at in itertools.product(*cuts))


def _as_column(logsumexp: Tensor) -> Tensor:
    """cuDNN's is one already."""
    return logsumexp if logsumexp.dim() == 4 else logsumexp.unsqueeze(3)


def _forward(named: Named, results: list[Any]) -> None:
    output, logsumexp = results[:2]
    for tile in _tiles(named):
        total = tile.scores.logsumexp(3, keepdim=True)
        written = [(output, (tile.scores - total).exp() @ tile.value)]
        if named.get("compute_log_sumexp", True):
            written.append((_as_column(logsumexp), total))
        for result, exact in written:
            result[tile.at] = torch.where(total < _MASKED, result[tile.at], exact)


def _backward(named: Named, results: list[Any]) -> None:
    logsumexp = _as_column(named["logsumexp"])
    if bool((logsumexp < _MASKED).any()):  # such a query's gradient may reach every key
        return
    of_query, of_key, of_value = (result.zero_() for result in results[:3])
    wants_bias = named.get("attn_bias") is not None and named.get("grad_input_mask", [False])[-1]
    for tile in _tiles(named):
        grad = named.get("grad_out", named.get("grad_out_"))[tile.at]
        weights = (tile.scores - logsumexp[tile.at]).exp()
        shared = (grad * named["out"][tile.at]).sum(3, keepdim=True)
        of_scores = weights * (grad @ tile.value.mT - shared)
        of_query[tile.at] = of_scores @ tile.key * tile.scale
        tile.add_for_keys(of_key, of_scores.mT @ tile.query * tile.scale)
        tile.add_for_keys(of_value, weights.mT @ grad)
        if wants_bias:  # the one kernel that gives this takes a bias of the scores' size
            results[3][tile.at] = of_scores
