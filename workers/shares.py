"""What a job asks Ray for on each node, so that no two jobs time on one device.

A device's first builder needs nothing more than the device does. So a job that has a device can
always go on, whoever holds the cores.
"""

from dataclasses import dataclass
from typing import Any

from tunesmith.devices import is_accelerator
from tunesmith.workers.errors import Unfit
from tunesmith.workers.nodes import Node
from tunesmith.workers.protocol import Target

Needs = dict[str, Any]  # options for a Ray actor

_MOST_BUILDERS = 32  # for each device, or node without one; each holds torch, about 500 MB
_MOST_OF_A_NODE = 0.6  # of the one unit that Ray gives a node under its address


@dataclass(frozen=True)
class Share:
    """A device and its builders, or builders alone."""

    device: Needs | None
    builders: list[Needs]


def shares_of(node: Node, target: Target) -> list[Share]:
    if is_accelerator(target.device) and node.gpus:
        # A core stays free for each launching process.
        each, left = divmod(max(node.cores - node.gpus, 0), node.gpus)
        counts = (each + (place < left) for place in range(node.gpus))
        return [Share({"num_cpus": 0, "num_gpus": 1}, _builders(count, 1)) for count in counts]
    if not node.cores:
        raise Unfit("it offers Ray no cores")
    if is_accelerator(target.device):
        return [Share(None, _builders(node.cores, 0))]
    threads = min(target.threads or node.cores, node.cores)
    alone = {"num_cpus": threads, "resources": {f"node:{node.address}": _MOST_OF_A_NODE}}
    return [Share(alone, _builders(node.cores, threads))]  # which pause while it times


def _builders(count: int, free: int) -> list[Needs]:
    count = max(1, min(count, _MOST_BUILDERS))
    return [{"num_cpus": int(place >= free)} for place in range(count)]
