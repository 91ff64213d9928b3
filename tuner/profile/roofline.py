"""What a region asks of a device, which sets the least time that it could take."""

from collections import Counter

import torch

from tunesmith.graph.ir import Graph
from tunesmith.graph.samples import REGULAR_FLOATS
from tunesmith.profile.ceilings import TF32
from tunesmith.profile.flops import flops_of
from tunesmith.profile.traffic import bytes_moved
from tunesmith.storage.ceilings import BANDWIDTH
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
