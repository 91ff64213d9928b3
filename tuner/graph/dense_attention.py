"""Flex attention with every score written out: the reference, and how a survey gets past it.

torch's own eager form is no reference. It ignores which blocks the mask lists, and holds the
scores of all heads at once.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tunesmith.graph.flex import LN2, FlexCall
from tunesmith.graph.mods import SCATTER, Mod
from tunesmith.graph.samples import REGULAR_FLOATS

_MOST_SCORES = 1 << 22  # at a time; a mod keeps a few dozen tensors of that size


def attend(call: FlexCall) -> list[Tensor | None]:
    """The operator's results, computed in float32 or, if that is what it is given, in float64."""
    return _backward(call) if call.is_backward else _forward(call)


def fused_equivalent(call: FlexCall) -> Callable[[], object]:
    """Plain attention of the same size, whose time is far nearer to the kernel's than ours is."""
    query, *others = call.operands
    key, value = (
        x.repeat_interleave(query.shape[1] // x.shape[1], 1).expand(len(query), -1, -1, -1)
        for x in others
    )
    passes = range(3 if call.is_backward else 1)  # five products against two
    attention = torch.nn.functional.scaled_dot_product_attention
    return lambda: [attention(query, key, value) for _ in passes]


class _Tile:
    """Some queries of one head, against all of its keys."""

    def __init__(self, call: FlexCall, batch: int, head: int, rows: slice) -> None:
        query, key, value = call.operands
        self._call = call
        self.dtype = _working_type(query)
        self.at = (batch, head, rows)
        self.key_at = (batch % len(key), head // (query.shape[1] // key.shape[1]))
        self.query = self.widened(query[self.at])
        self.key, self.value = self.widened(key[self.key_at]), self.widened(value[self.key_at])
        count = partial(torch.arange, dtype=torch.int32, device=query.device)
        self._rows, self._columns = count(query.shape[2])[rows], count(key.shape[2])
        grid = torch.meshgrid(self._rows, self._columns, indexing="ij")
        self._place = [*map(self._rows.new_tensor, (batch, head)), *grid]
        self.products = self.query @ self.key.T * call.given["scale"]
        self.is_visible = self._visible()
        (modified,) = self.through_score_mod(call.given["score_mod"])
        self.scores = self.widened(modified.view_as(self.products))
        self.scores = self.scores.masked_fill(~self.is_visible, -math.inf)

    def widened(self, value: Any) -> Any:
        """Inside the kernels too, a mod's conversions to half precision round nothing."""
        if isinstance(value, Tensor) and value.is_floating_point():
            return value.to(self.dtype)
        return self.dtype if isinstance(value, torch.dtype) and value in REGULAR_FLOATS else value

    def through_score_mod(self, mod: Mod, *more: Tensor) -> list[Tensor]:
        captured = map(self.widened, self._call.given["score_captures"])
        run = partial(mod.run, convert=lambda v: v if torch.is_tensor(v) else self.widened(v))
        return _for_each_score(run, [self.products, *self._place, *more], [*captured])

    def _visible(self) -> Tensor:
        call = self._call
        (kept,) = _for_each_score(call.mask_mod, self._place, call.given["mask_captures"])
        visible = self._listed(*call.partial_blocks) & kept.view_as(self.products).bool()
        return visible | self._listed(*call.full_blocks) if call.full_blocks else visible

    def _listed(self, counts: Tensor, columns: Tensor) -> Tensor:
        at = (self.at[0] % counts.shape[0], self.at[1] % counts.shape[1])
        counts, columns = counts[at], columns[at].long()
        rows, keys = (
            positions.long() // size
            for positions, size in zip(
                (self._rows, self._columns), self._call.block_size, strict=True
            )
        )
        beyond = int(keys[-1]) + 1  # a spare column, for entries that list nothing
        is_entry = torch.arange(columns.shape[1], device=columns.device) < counts[:, None]
        entries = torch.where(is_entry, columns.clamp(max=beyond), beyond)
        return is_entry.new_zeros(len(counts), beyond + 1).scatter(1, entries, True)[rows][:, keys]


def _for_each_score(
    mod: Callable[..., Any], grids: Sequence[Tensor], captured: Sequence[Any]
) -> list[Tensor]:
    """A mod takes scalars. Each tensor that it returns gets a first dimension, of all scores."""

    def tensors(*scalars: Tensor) -> list[Tensor]:
        returned = mod(*scalars, *captured)
        return [x for x in returned if x is not None] if isinstance(returned, list) else [returned]

    dims = tuple(0 if grid.dim() else None for grid in grids)
    results: list[Tensor] = torch.vmap(tensors, dims)(
        *(g.flatten() if g.dim() else g for g in grids)
    )
    return results


def _working_type(query: Tensor) -> torch.dtype:
    return torch.promote_types(query.dtype, torch.float32)


def _tiles(call: FlexCall) -> Iterator[_Tile]:
    query, key, _ = call.operands
    batches, heads, queries, _ = query.shape
    step = max(_MOST_SCORES // key.shape[2], 1)
    for batch, head, row in itertools.product(
        range(batches), range(heads), range(0, queries, step)
    ):
        yield _Tile(call, batch, head, slice(row, row + step))


def _weights(scores: Tensor, logsumexp: Tensor) -> Tensor:
    """A fully masked query attends to nothing."""
    return (scores - logsumexp.masked_fill(logsumexp == -math.inf, 0)[:, None]).exp()


def _forward(call: FlexCall) -> list[Tensor | None]:
    query, _, value = call.operands
    output = query.new_empty(*query.shape[:3], value.shape[3])
    logsumexp, largest = (
        query.new_empty(query.shape[:3], dtype=_working_type(query)) for _ in range(2)
    )
    for tile in _tiles(call):
        total = tile.scores.logsumexp(1)
        output[tile.at] = _weights(tile.scores, total) @ tile.value
        logsumexp[tile.at], largest[tile.at] = total / LN2, tile.scores.amax(1) / LN2
    return [output, logsumexp, largest]


def _backward(call: FlexCall) -> list[Tensor | None]:
    given, joint = call.given, call.given["score_gradient"]
    # It returns gradients of the score, of its four indices, and of each captured tensor.
    makers = {at: joint.maker_of(ref) for at, ref in enumerate(joint.returned[5:], 3) if ref}
    sources = [*call.operands, *given["score_captures"]]
    dtype = _working_type(sources[0])
    totals = {at: torch.zeros_like(sources[at], dtype=dtype) for at in (0, 1, 2, *makers)}
    for tile in _tiles(call):
        output = tile.widened(given["out"][tile.at])
        grad = torch.zeros_like(output)
        if given["grad_out"] is not None:
            grad = tile.widened(given["grad_out"][tile.at])
        shared = (output * grad).sum(1)
        if given["grad_logsumexp"] is not None:
            shared = shared - given["grad_logsumexp"][tile.at] / LN2
        weights = _weights(tile.scores, tile.widened(given["logsumexp"][tile.at]) * LN2)
        of_scores = weights * (grad @ tile.value.T - shared[:, None])
        of_products, *of_captured = tile.through_score_mod(joint, of_scores)
        of_products = of_products.view_as(weights).masked_fill(~tile.is_visible, 0) * given["scale"]
        totals[0][tile.at] = of_products @ tile.key
        totals[1][tile.key_at] += of_products.T @ tile.query
        totals[2][tile.key_at] += weights.T @ grad
        for (at, maker), each in zip(makers.items(), of_captured, strict=True):
            # A scatter has summed over the scores already.
            totals[at] += each[0] if maker and maker.op == SCATTER else each.sum(0)
    return [totals[at].to(x.dtype) if at in totals else None for at, x in enumerate(sources)]
