"""The launches of Inductor's flex attention templates. Axes are named as its kernel options are."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch

from tunesmith.compiler.flex import has_cpu_partitions
from tunesmith.compiler.legality import DESCRIPTOR_ALIGNMENT, H100
from tunesmith.graph.flex import FlexCall
from tunesmith.graph.spec import TensorSpec
from tunesmith.graph.symbolic import SymbolicInt
from tunesmith.space.space import Branch
from tunesmith.space.variant import Value

FORWARD, BACKWARD = "flex_forward", "flex_backward"
DECODING, CPU_DECODING = "flex_decoding", "flex_cpu_decoding"

_BLOCKS = (16, 32, 64, 128, 256)  # a dot needs 16
_SPLITS = tuple(2**power for power in range(9))
_LAUNCH = {"num_warps": (1, 2, 4, 8), "num_stages": (1, 2, 3, 4, 5), "USE_TMA": (False, True)}
AXES: Mapping[str, Mapping[str, tuple[Value, ...]]] = {
    FORWARD: {"BLOCK_M": _BLOCKS, "BLOCK_N": _BLOCKS, **_LAUNCH},
    # It keeps two accumulators, for which neither 256 rows nor one warp leave enough registers.
    BACKWARD: {
        **{f"BLOCK_{side}": _BLOCKS[:-1] for side in ("M1", "N1", "M2", "N2")},
        **_LAUNCH,
        "num_warps": (2, 4, 8),
    },
    DECODING: {
        "BLOCK_M": _BLOCKS[:-1],
        "BLOCK_N": _BLOCKS,
        "SPLIT_KV": _SPLITS,
        **_LAUNCH,
    },
    CPU_DECODING: {"PARTITION_SIZE": tuple(2**power for power in range(4, 14))},
}

_UNMASKED_MULTIPLE = 128  # the templates check no bounds on lengths that this divides
_DECODING_BELOW = 128  # queries
_MOST_SHARED_BYTES = H100.shared_memory  # no GPU has more
_PROGRAMS = 2 * H100.processors  # as stock's split aims at
_LEAST_CPU_KEYS = 512  # for each query; below it the C++ template cuts nothing

Launch = Mapping[str, Any]


def template_branches(call: FlexCall) -> list[Branch]:
    """For a call whose tensors are specs. An option that the user gave is no axis."""
    query, options = call.operands[0], call.options
    if query.device == "cpu":
        return [_cpu_decoding(call)] if has_cpu_partitions() and not call.is_backward else []
    if call.is_backward:
        return [_backward(call)]
    back_end = options.get("BACKEND", "AUTO")
    branches = [] if back_end == "TRITON_DECODE" else [_forward(call)]
    return [_decoding(call), *branches] if back_end != "TRITON" and _can_decode(call) else branches


def _branch(name: str, call: FlexCall, is_legal: Callable[[Launch], bool], start: Launch) -> Branch:
    given = {axis: value for axis, value in call.options.items() if axis in AXES[name]}
    axes = {axis: values for axis, values in AXES[name].items() if axis not in given}
    takes_descriptors = _takes_descriptors(call)

    def is_offered(params: Mapping[str, Value]) -> bool:
        may_load = takes_descriptors or not params.get("USE_TMA")
        return bool(axes) and may_load and is_legal({**params, **given})

    return Branch(name, axes, is_offered, start={a: v for a, v in start.items() if a in axes})


def _forward(call: FlexCall) -> Branch:
    query, _, value = call.operands

    def is_legal(launch: Launch) -> bool:
        rows, columns = launch["BLOCK_M"], launch["BLOCK_N"]
        return _tiles(call, rows, columns) and _fits(call, launch["num_stages"], columns)

    is_narrow = max(query.size[3], value.size[3]) * query.dtype.itemsize <= 256
    start = {"BLOCK_M": 128 if is_narrow else 64, "BLOCK_N": 64 if is_narrow else 32}
    return _branch(FORWARD, call, is_legal, _start(**start, num_warps=4))


def _backward(call: FlexCall) -> Branch:
    def is_legal(launch: Launch) -> bool:
        m1, n1, m2, n2 = (launch[f"BLOCK_{side}"] for side in ("M1", "N1", "M2", "N2"))
        # Each program holds N1 keys or M2 queries, and steps through the other side.
        is_nested = n1 % m1 == 0 and m2 % n2 == 0
        is_tiled = _tiles(call, m1, n1) and _tiles(call, m2, n2)
        return is_nested and is_tiled and _fits(call, launch["num_stages"], max(m1, n2))

    block = 32 if call.operands[0].dtype == torch.float32 else 64
    start = {axis: block for axis in AXES[BACKWARD] if axis.startswith("BLOCK_")}
    return _branch(BACKWARD, call, is_legal, _start(**start, num_warps=4))


def _decoding(call: FlexCall) -> Branch:
    query, key, _ = call.operands
    group = query.size[1] // key.size[1]
    all_rows = max(_power_of_two(query.size[2] * group), _BLOCKS[0])

    def is_legal(launch: Launch) -> bool:
        rows, columns = launch["BLOCK_M"], launch["BLOCK_N"]
        # The queries of a group of heads share a tile. Further splits would have no keys.
        is_used = group <= rows <= all_rows
        is_used &= launch["SPLIT_KV"] <= _power_of_two(math.ceil(key.size[2] / columns))
        return (
            is_used and _tiles(call, rows, columns) and _fits(call, launch["num_stages"], columns)
        )

    programs = _PROGRAMS // (query.size[0] * key.size[1])
    splits = _power_of_two(min(programs, key.size[2] // 64, _SPLITS[-1]))
    start = _start(BLOCK_M=min(all_rows, 128), BLOCK_N=64, SPLIT_KV=splits, num_warps=2)
    return _branch(DECODING, call, is_legal, start)


def _cpu_decoding(call: FlexCall) -> Branch:
    query, key, _ = call.operands
    is_static = not any(isinstance(size, SymbolicInt) for size in (*query.size, *key.size))

    def is_legal(launch: Launch) -> bool:
        size = launch["PARTITION_SIZE"]
        is_long = key.size[2] / query.size[0] >= max(2 * size, _LEAST_CPU_KEYS)
        return bool(is_static and query.size[2] == 1 and is_long and size % call.block_size[1] == 0)

    return _branch(CPU_DECODING, call, is_legal, {})


def _start(**launch: int) -> Launch:
    return {**launch, "num_stages": 3, "USE_TMA": False}


def _power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def _can_decode(call: FlexCall) -> bool:
    query, key, _ = call.operands
    group, mask_heads = query.size[1] // key.size[1], call.partial_blocks[1].size[1]
    return bool(
        query.size[2] < _DECODING_BELOW
        and not any(isinstance(size, SymbolicInt) for size in query.size[:2])
        and group == _power_of_two(group)
        and (mask_heads == 1 or (group == 1 and mask_heads == query.size[1]))
        and not any(map(call.options.get, ("FORCE_USE_FLEX_ATTENTION", "OUTPUT_MAX")))
    )


def _tiles(call: FlexCall, *blocks: int) -> bool:
    """May a tile have so many queries and keys?"""
    lengths = [operand.size[2] for operand in call.operands[:2]]
    for block, sparse, length in zip(blocks, call.block_size, lengths, strict=True):
        may_overrun = isinstance(length, SymbolicInt) or length % block
        if sparse % block or (block > _UNMASKED_MULTIPLE and may_overrun):
            return False
    return True


def _fits(call: FlexCall, stages: int, streamed_rows: int) -> bool:
    """By the least that the pipeline needs, so that nothing that would have worked is refused."""
    _, key, value = call.operands
    row_bytes = sum(_power_of_two(x.size[3]) * x.dtype.itemsize for x in (key, value))
    return bool((stages - 1) * streamed_rows * row_bytes <= _MOST_SHARED_BYTES)


def _takes_descriptors(call: FlexCall) -> bool:
    def is_aligned(spec: TensorSpec) -> bool:
        steps = (step * spec.dtype.itemsize for step in (*spec.stride[:3], spec.size[3]))
        return spec.stride[3] == 1 and all(step % DESCRIPTOR_ALIGNMENT == 0 for step in steps)

    return all(map(is_aligned, filter(None, (*call.operands, call.given.get("grad_out")))))
