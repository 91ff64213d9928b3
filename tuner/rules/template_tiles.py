"""Which of the legal tiles are worth trying on a product of some size, and which to try first."""

from collections.abc import Mapping
from typing import Any

from tunesmith.compiler.legality import DotLoop, Gpu, Tile, objection
from tunesmith.space.space import Branch
from tunesmith.space.variant import Value

Axes = Mapping[str, tuple[Any, ...]]

_BLOCKS = (16, 32, 64, 128, 256)  # a tensor core's least, to the most that registers hold
TILES: Axes = {
    "block_m": _BLOCKS,
    "block_n": _BLOCKS,
    "block_k": _BLOCKS,
    "stages": (1, 2, 3, 4, 5, 6),
    "warps": (2, 4, 8, 16),
    "fused": (True, False),
}
# Accumulators for each thread. With fewer, threads repeat each other; with more, registers spill.
_LEAST_SUMS, _LEAST_SUMS_OF_MANY, _MOST_SUMS = 4, 32, 128
_LEAST_STEP = 64  # bytes of a row in each step, as a load fetches no fewer efficiently
_USUAL_GROUP = 8
_SMALL_TILE = 64 * 32  # up to this, a tile pays only by giving idle processors work
_MOST_ASPECT = 4  # a thinner tile loads more for each product than a square one half its size
_MOST_WAVES = 8  # of small tiles
_FULL_ENOUGH = 0.7  # of the processors, for a larger tile to be the better start
_SHALLOW = 256  # up to this depth a product is bound by memory, and wants many blocks in flight


def tile_grid(
    axes: Axes, sizes: tuple[int, int, int, int], loops: Mapping[Value, DotLoop], gpu: Gpu
) -> Branch:
    """`sizes` are the batch, M, N and one step's K. `loops` has one for each way to load."""
    batch, m, n, k = sizes
    fitted = {
        f"block_{axis}": tuple(b for b in _BLOCKS if b < 2 * size or b == _BLOCKS[0])
        for axis, size in zip("mnk", (m, n, k), strict=True)
    }
    least_step = min(_LEAST_STEP // loops["plain"].dtype.itemsize, fitted["block_k"][-1])
    fitted["block_k"] = tuple(step for step in fitted["block_k"] if step >= least_step)
    axes = {**axes, **fitted}

    def is_worth_trying(point: Mapping[str, Any]) -> bool:
        rows, columns, warps = point["block_m"], point["block_n"], point["warps"]
        sums = rows * columns // (32 * warps)
        if sums > _MOST_SUMS or sums < (_LEAST_SUMS if warps <= 4 else _LEAST_SUMS_OF_MANY):
            return False
        down, across = -(-m // rows), -(-n // columns)
        can_grow = rows < fitted["block_m"][-1] or columns < fitted["block_n"][-1]
        is_crowded = batch * down * across > _MOST_WAVES * gpu.processors
        if can_grow and is_crowded and rows * columns <= _SMALL_TILE:
            return False
        short, long = sorted((rows, columns))
        if (
            long > _MOST_ASPECT * short
            and short < fitted["block_n" if rows > columns else "block_m"][-1]
        ):
            return False
        loop = loops[point.get("loads", "plain")]
        # Of equals, one: stages beyond the steps, and orders of tiles that all run at once.
        steps = -(-loop.depth // point["block_k"])
        if point["stages"] > steps + 1 or (point["stages"] == 1 and steps > 2 and loop.is_aligned):
            return False
        has_order = min(down, across) > 1 and down * across > 2 * gpu.processors
        if (
            not (has_order and point["fused"])
            and point.get("group_m", _USUAL_GROUP) != _USUAL_GROUP
        ):
            return False
        if loop.descriptor_axes and warps < 4:  # which Inductor avoids as unsafe
            return False
        tile = Tile(rows, columns, point["block_k"], point["stages"], warps)
        return objection(tile, loop, gpu) is None

    return Branch("", axes, is_worth_trying, start=_start(axes, sizes, loops["plain"], gpu))


def _start(
    axes: Axes, sizes: tuple[int, int, int, int], loop: DotLoop, gpu: Gpu
) -> dict[str, Value]:
    """128 by 128 with rows of 128 bytes, halved until the processors have work."""
    batch, m, n, _ = sizes
    rows, columns = (min(axes[axis][-1], 128) for axis in ("block_m", "block_n"))
    if loop.depth <= _SHALLOW or not loop.has_tensor_cores:
        rows = min(rows, 64)
    while max(rows, columns) > 32:
        if batch * -(-m // rows) * -(-n // columns) >= _FULL_ENOUGH * gpu.processors:
            break
        rows, columns = (rows // 2, columns) if rows > columns else (rows, columns // 2)
    step = min(axes["block_k"][-1], 128 // loop.dtype.itemsize)
    start: dict[str, Value] = {
        "block_m": rows,
        "block_n": columns,
        "block_k": step,
        # Three stages of the largest tile leave room for two blocks on a processor.
        "stages": min(3 if rows * columns > 64 * 64 else 4, -(-loop.depth // step) + 1),
        "warps": min(8 if rows * columns >= 128 * 128 else 4, axes["warps"][-1]),
        "fused": True,
        "group_m": _USUAL_GROUP,
        "loads": "plain",
    }
    return {axis: value for axis, value in start.items() if axis in axes}
