"""What Ray says of a cluster's nodes, and whether one has our versions."""

import asyncio
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from tunesmith.workers.errors import ClusterError, Lost, Unfit, describe

_SAME_EVERYWHERE = ("tunesmith", "torch", "triton")


@dataclass(frozen=True)
class Node:
    id: str
    host: str
    address: str
    cores: int
    gpus: int

    def __str__(self) -> str:
        return f"{self.host} ({self.address})"

    @property
    def placement(self) -> Mapping[str, Any]:
        """Ray's options for running on this node or not at all."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        return {"scheduling_strategy": NodeAffinitySchedulingStrategy(self.id, soft=False)}

    async def require_our_versions(self) -> None:
        import ray

        def versions() -> dict[str, str]:  # a closure travels whole: the node may lack tunesmith
            from importlib.metadata import distributions

            return {
                name: next((each.version for each in distributions(name=name)), "none")
                for name in _SAME_EVERYWHERE
            }

        asking: Any = ray.remote(versions)
        try:
            theirs = await asking.options(num_cpus=0, **self.placement).remote()
        except ray.exceptions.RayError as error:
            raise Lost(f"Ray cannot run a task there ({describe(error)})") from None
        if others := [(n, ours) for n, ours in versions().items() if theirs[n] != ours]:
            raise Unfit("; ".join(f"it has {n} {theirs[n]}, not {ours}" for n, ours in others))


async def living_nodes() -> list[Node]:
    """Asked from a thread that no exit waits for, since Ray blocks while its head is away."""
    import ray

    answer: Future[list[dict[str, Any]]] = Future()
    answer.set_running_or_notify_cancel()

    def ask() -> None:
        try:
            answer.set_result(ray.nodes())
        except Exception as error:
            answer.set_exception(ClusterError(f"Ray's head does not answer: {describe(error)}"))

    threading.Thread(target=ask, daemon=True).start()
    return [_node(each) for each in await asyncio.wrap_future(answer) if each["Alive"]]


def _node(facts: Mapping[str, Any]) -> Node:
    cores, gpus = (int(facts["Resources"].get(name, 0)) for name in ("CPU", "GPU"))
    host, address = facts["NodeManagerHostname"], facts["NodeManagerAddress"]
    return Node(facts["NodeID"], host, address, cores, gpus)
