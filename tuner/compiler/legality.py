"""Which tiles of a matrix product Triton can compile, and a GPU launch.

Nothing that would work is ruled out here. Whether a tile is worth trying is another question.
"""

import functools
from dataclasses import dataclass

import torch

from tunesmith.compiler.kernels import largest_tile

DESCRIPTOR_ALIGNMENT = 16  # bytes, of a tensor's start and of its rows
_MOST_WARPS = 32  # a block has at most 1024 threads
_LEAST_DESCRIPTOR_BYTES = 16  # along the innermost dimension of a block
_LEAST_ASYNCHRONOUS_BYTES = 4  # for each thread; a smaller load does not run ahead
# The least warps and tile for which Triton uses Hopper's wgmma instructions.
_WARP_GROUP, _WARP_GROUP_ROWS, _WARP_GROUP_COLUMNS = 4, 64, 16


@dataclass(frozen=True)
class Gpu:
    capability: int
    shared_memory: int  # bytes that one block may have
    processors: int


H100 = Gpu(90, 232448, 132)


def gpu_of(device: torch.device) -> Gpu:
    """An H100 where none is in sight, as on a cluster's head. Each trial asks its own device."""
    try:
        found = torch.cuda.get_device_properties(device)
    except (AssertionError, RuntimeError, ValueError):
        return H100
    capability = 10 * found.major + found.minor
    return Gpu(capability, found.shared_memory_per_block_optin, found.multi_processor_count)


@dataclass(frozen=True, slots=True)
class Tile:
    m: int
    n: int
    k: int
    stages: int
    warps: int


@dataclass(frozen=True)
class DotLoop:
    """A loop that loads a tile of each operand, and adds their product to an accumulator."""

    dtype: torch.dtype
    depth: int  # the length of the sum; the least, if it varies
    is_aligned: bool  # both operands' rows are, to 16 bytes, so that loads can run ahead
    has_tensor_cores: bool = True  # false for float32 without TF32
    descriptor_axes: str = ""  # if loads are by descriptor: each operand's innermost, of "mnk"


def objection(tile: Tile, loop: DotLoop, gpu: Gpu) -> str | None:
    """Why this tile cannot work, if it is sure not to."""
    m, n, k = tile.m, tile.n, tile.k
    if any(size < 1 or size & (size - 1) for size in (m, n, k, tile.warps)):
        return "a block size or the number of warps is not a power of two"
    if tile.warps > _MOST_WARPS:
        return "it has too many threads"
    least_m, least_n, least_k, most_elements = _limits(loop.dtype, gpu.capability)
    if m < least_m or n < least_n or k < least_k:
        return "it is below the least size of tl.dot"
    if max(m * n, m * k, k * n) > most_elements:
        return "a block has too many elements"
    rows = (getattr(tile, axis) * loop.dtype.itemsize for axis in loop.descriptor_axes)
    if any(row < _LEAST_DESCRIPTOR_BYTES for row in rows):
        return "a descriptor's rows are too short"
    if least_shared_memory(tile, loop, gpu) > gpu.shared_memory:
        return "it needs too much shared memory"
    return None


@functools.cache
def _limits(dtype: torch.dtype, capability: int) -> tuple[int, ...]:
    from triton import language
    from triton.backends.compiler import GPUTarget
    from triton.backends.nvidia.compiler import min_dot_size

    element = getattr(language, str(dtype).removeprefix("torch."))
    return *min_dot_size(GPUTarget("cuda", capability, 32))(element, element), largest_tile()


def least_shared_memory(tile: Tile, loop: DotLoop, gpu: Gpu) -> int:
    """A lower bound, in bytes: the operands' buffers, without barriers or the epilogue's."""
    # wgmma reads its operands from shared memory. Otherwise one stage is held in registers.
    is_wgmma = (
        gpu.capability == H100.capability
        and loop.has_tensor_cores
        and tile.m >= _WARP_GROUP_ROWS
        and tile.n >= _WARP_GROUP_COLUMNS
        and tile.warps >= _WARP_GROUP
    )
    runs_ahead = loop.descriptor_axes or (loop.is_aligned and loop.depth > tile.k)
    buffers = max(tile.stages - (not is_wgmma), 1) if runs_ahead else 1
    least_copy = _LEAST_ASYNCHRONOUS_BYTES * 32 * tile.warps
    operands = (side * tile.k * loop.dtype.itemsize for side in (tile.m, tile.n))
    return sum(size * buffers if size >= least_copy else size for size in operands)
