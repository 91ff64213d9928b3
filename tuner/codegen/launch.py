"""The legal launch configurations of a generated kernel."""

import math
from collections.abc import Mapping

from tunesmith.codegen.source import KernelSource
from tunesmith.compiler import kernels
from tunesmith.space.space import Branch
from tunesmith.space.variant import LAUNCH, Value

_WARP = 32  # threads
_WARPS = (1, 2, 4, 8, 16, 32)  # a block holds at most 1,024 threads
_MOST_PER_THREAD = 128  # elements; more spill from registers, and take minutes to compile
_MOST_PROGRAMS_IN_Z = 65535
_FLOORS = {"x": "min_xblock", "r0_": "min_rblock"}


def launch_branch(source: KernelSource, start: Mapping[str, Value] | None = None) -> Branch:
    """Sizes are powers of two, since `tl.arange` takes no others."""
    axes: dict[str, tuple[Value, ...]] = {}
    fixed_extent = 1  # of a persistent reduction's rows, which every tile spans whole
    for prefix, size in source.size_hints.items():
        block = f"{prefix.upper()}BLOCK"
        if block in source.parameters:
            axes[block] = _block_sizes(source, prefix, size)
        elif prefix.startswith("r"):
            fixed_extent *= size
    blocks, most = list(axes), kernels.largest_tile()
    least_per_thread = source.least_elements_per_thread

    def is_legal(params: Mapping[str, Value]) -> bool:
        tile = fixed_extent * math.prod(int(params[block]) for block in blocks)
        threads = _WARP * int(params["num_warps"])
        has_work = threads <= max(tile, _WARP) and tile >= least_per_thread * threads
        return has_work and tile <= min(most, _MOST_PER_THREAD * threads)

    return Branch(LAUNCH, {**axes, "num_warps": _WARPS}, is_legal, start=start or {})


def _block_sizes(source: KernelSource, prefix: str, size: int) -> tuple[int, ...]:
    least = source.metadata.get(_FLOORS.get(prefix, "")) or 1
    if prefix.startswith("z"):
        least = math.ceil(size / _MOST_PROGRAMS_IN_Z)
    most = min(max(size, least), kernels.largest_block(prefix) or 1)
    return tuple(block for power in range(most.bit_length()) if (block := 1 << power) >= least)
