"""The launch configurations of a generated kernel: those that are safe, and those worth a trial."""

import math
from collections.abc import Mapping

from tunesmith.codegen.source import KernelSource
from tunesmith.compiler import kernels
from tunesmith.space.space import Branch
from tunesmith.space.variant import LAUNCH, PINNED, Value, Variant

_WARP = 32  # threads
_WARPS = (1, 2, 4, 8, 16, 32)  # a block holds at most 1,024 threads
_STAGES = (1, 2, 3)  # of a mix-order reduction's loop; each holds a tile in shared memory
_MOST_PER_THREAD = 128  # elements; more spill from registers, and take minutes to compile
_MOST_PROGRAMS_IN_Z = 65535
_FLOORS = {"x": "min_xblock", "r0_": "min_rblock"}

Params = Mapping[str, Value]


def is_valid(source: KernelSource, launch: Variant) -> bool:
    """Stock's own launch need not be one that we would try, but it too comes from the database."""
    if launch.name == LAUNCH:
        return launch in launch_branch(source)
    return launch in Branch(PINNED, _axes(source, is_ours=False))


def launch_branch(source: KernelSource, start: Params | None = None) -> Branch:
    hints = source.size_hints
    blocks = [block for prefix in hints if (block := _block(prefix)) in source.parameters]
    # Every tile spans a persistent reduction's rows whole.
    whole = [hints[p] for p in hints if p.startswith("r") and _block(p) not in blocks]
    most, least_per_thread = kernels.largest_tile(), source.least_elements_per_thread
    processors, rows = source.processors, hints.get("x", 1)

    def is_legal(params: Params) -> bool:
        tile = math.prod(whole) * math.prod(int(params[block]) for block in blocks)
        threads = _WARP * int(params["num_warps"])
        has_work = threads <= max(tile, _WARP) and tile >= least_per_thread * threads
        # Programs that wait for each other must all be on the GPU at once.
        waiting = int(params.get("RSPLIT", 0)) * math.ceil(rows / int(params.get("XBLOCK", 1)))
        return has_work and tile <= min(most, _MOST_PER_THREAD * threads) and waiting <= processors

    return Branch(LAUNCH, _axes(source, is_ours=True), is_legal, start=start or {})


def _axes(source: KernelSource, *, is_ours: bool) -> dict[str, tuple[Value, ...]]:
    axes: dict[str, tuple[Value, ...]] = {
        _block(prefix): _block_sizes(source, prefix, is_ours)
        for prefix in source.size_hints
        if _block(prefix) in source.parameters
    }
    if "RSPLIT" in source.parameters:
        axes["RSPLIT"] = _powers_of_two(1, kernels.most_cooperating())
    if rows := source.metadata.get("RSPLIT_SIZE"):  # its workspace is sized for this
        # torch 2.11 adds a tile's padding into the column sums, so our tiles leave no row over.
        whole = math.gcd(rows, source.fixed_rows or 1) if is_ours else rows
        axes["XBLOCK"] = tuple(block for block in axes["XBLOCK"] if whole % int(block) == 0)
        axes |= {"RSPLIT_SIZE": (rows,), "NUM_STAGES": _STAGES}
    return {**axes, "num_warps": _WARPS}


def _block(prefix: str) -> str:
    return f"{prefix.upper()}BLOCK"


def _block_sizes(source: KernelSource, prefix: str, within_size: bool) -> tuple[int, ...]:
    metadata, size = source.metadata, source.size_hints[prefix]
    least = max(
        metadata.get(_FLOORS.get(prefix, "")) or 1,
        metadata.get("tma_min_block_sizes", {}).get(_block(prefix), 1),
        metadata["min_split_scan_rblock"] if source.is_split_scan else 1,
        math.ceil(size / _MOST_PROGRAMS_IN_Z) if prefix.startswith("z") else 1,
    )
    most = kernels.largest_block(prefix) or 1
    return _powers_of_two(least, min(max(size, least), most) if within_size else most)


def _powers_of_two(least: int, most: int) -> tuple[int, ...]:
    """`tl.arange` takes no other sizes."""
    return tuple(block for power in range(most.bit_length()) if (block := 1 << power) >= least)
