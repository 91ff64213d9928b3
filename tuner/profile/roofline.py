"""The least time that a region could take."""

from collections import Counter
from collections.abc import Mapping

import torch

from tunesmith.graph.ir import Graph
from tunesmith.graph.samples import REGULAR_FLOATS
from tunesmith.profile.ceilings import BANDWIDTH, TF32
from tunesmith.profile.flops import flops_of
from tunesmith.profile.traffic import bytes_moved
from tunesmith.target import Target


def demands_of(graph: Graph, target: Target) -> dict[str, int]:
    """Bytes, and FLOPs of each type, by the name of the ceiling that limits them."""
    demands = Counter({BANDWIDTH: bytes_moved(graph)})
    for index in sorted(graph.live):
        if flops := flops_of(graph, index):
            node = graph.nodes[index]
            dtype = graph.spec(node.operands[0]).dtype
            if dtype == torch.float32 and target.convolution_tf32 and "convolution" in node.op:
                demands[TF32] += flops
            elif dtype in REGULAR_FLOATS:  # the others have no plain product to measure
                demands[str(dtype).removeprefix("torch.")] += flops
    return dict(demands)


def floor_of(demands: Mapping[str, int], ceilings: Mapping[str, float]) -> tuple[float, str]:
    """The seconds, and whether "memory" or "compute" sets them."""
    seconds = {name: amount / ceilings[name] for name, amount in demands.items()}
    moving, computing = seconds.pop(BANDWIDTH), sum(seconds.values())
    return (computing, "compute") if computing > moving else (moving, "memory")
