"""Reading a graph's provenance from a trace, and handing it to another trace."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import fx
from torch._inductor.utils import GPU_ALIGN_BYTES
from torch.fx import traceback
from torch.utils.checkpoint import CheckpointPolicy

from tunesmith.compiler.trace import STATIC_INPUT, Trace
from tunesmith.graph.provenance import Checkpoint, Provenance


def provenance_of(trace: Trace, indices: Mapping[fx.Node, int]) -> Provenance:
    calls = {node: index for node, index in indices.items() if node.op == "call_function"}
    # Updates of inputs are tagged otherwise, and come last.
    forward = [i for node, i in calls.items() if node.meta.get("partitioner_tag") == "is_forward"]
    return Provenance(
        _checkpoints(calls) if trace.forward_outputs is not None else {},
        max(forward, default=-1) + 1,
        tuple(index for node, index in indices.items() if node in trace.parameters),
        {
            index: offset
            for node, index in indices.items()
            if node.op == "placeholder" and (offset := _unaligned_offset(node.meta.get("val")))
        },
    )


def _checkpoints(calls: Mapping[fx.Node, int]) -> dict[int, Checkpoint]:
    # torch numbers regions through the whole process.
    regions = sorted({node.meta.get("ac_graph_id") for node in calls} - {None})  # type: ignore[type-var]
    found = {}
    for node, index in calls.items():
        policy, region = node.meta.get("recompute"), node.meta.get("ac_graph_id")
        if policy is not None or region is not None:
            found[index] = Checkpoint(
                None if policy is None else policy.name,
                None if region is None else regions.index(region),
                bool(node.meta.get("has_backward_hook")),
            )
    return found


def _unaligned_offset(value: object) -> int:
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
        return 0
    offset = value.storage_offset()
    return offset % max(GPU_ALIGN_BYTES // value.itemsize, 1) if isinstance(offset, int) else 0


@contextmanager
def tagging(checkpoint: Checkpoint | None) -> Iterator[None]:
    """Whatever is traced inside gets these tags, as does what it is decomposed into."""
    if checkpoint is None:
        yield
        return
    with traceback.preserve_node_meta():
        meta = traceback.get_current_meta()
        meta["recompute"] = checkpoint.policy and CheckpointPolicy[checkpoint.policy]
        meta["has_backward_hook"] = checkpoint.has_backward_hook
        if checkpoint.region is not None:
            meta["ac_graph_id"] = checkpoint.region
        yield


def mark_parameters(module: fx.GraphModule, parameters: Iterable[fx.Node]) -> None:
    """AOTAutograd looks for them only in a graph that has these marks of Dynamo's."""
    module.meta["dynamo_compile_id"] = None
    vars(module)["_param_name_to_source"] = {}
    for node in module.graph.find_nodes(op="placeholder"):
        vars(node)["_dynamo_source"] = None
    for node in parameters:
        node.meta["tensor_dict"] = {STATIC_INPUT: "unguarded"}
