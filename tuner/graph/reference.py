"""The right answer: a graph in float64, one operator at a time, on contiguous copies."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx.node import map_aggregate

from tunesmith.graph import fused_attention, operators
from tunesmith.graph.evaluate import call, evaluate
from tunesmith.graph.ir import GETITEM, Graph, map_refs
from tunesmith.graph.samples import REGULAR_FLOATS
from tunesmith.graph.spec import TensorSpec
from tunesmith.workers.memory import free_bytes
from tunesmith.workers.protocol import Reference, Selection

# Operators that return indices, and whether they promise the first of equal elements.
_SELECTIONS = {
    "aten.argmax.default": True,
    "aten.argmin.default": True,
    "aten.max.dim": True,
    "aten.min.dim": True,
    "aten.topk.default": False,
    "aten.sort.default": False,
}
# Their meaning lies in the bits or the strides of their operand.
_AS_RECORDED = ("aten.view.dtype", "aten.as_strided.default", "aten.as_strided_scatter.default")
# It expands the square, and so turns an infinite distance into NaN.
_EXPANDED_DISTANCE = "aten._euclidean_dist.default"
_HEADROOM = 4  # times the live values: copies, the library's scratch, and the comparison


def reference(
    graph: Graph, inputs: Sequence[Tensor], device: str, *, exact: bool
) -> Reference | None:
    """With `exact` off, in the graph's own types. None if it does not fit in memory."""
    if not fits(graph, device):
        return None
    selectors = {
        position: selector
        for position, index in enumerate(graph.results)
        if (selector := _selector(graph, index)) is not None
    }
    values = dict(zip(graph.inputs, map(_widen, inputs) if exact else inputs, strict=True))
    keep = {*graph.results, *(graph.nodes[index].operands[0] for index in selectors.values())}
    with torch.no_grad():
        evaluate(graph, values, graph.live, partial(_step, graph, exact), keep)
    return Reference(
        [_expected(graph, index, values[index]) for index in graph.results],
        {position: _selection(graph, index, values) for position, index in selectors.items()},
    )


def fits(graph: Graph, device: str) -> bool:
    return _HEADROOM * 8 * _most_live_elements(graph) <= free_bytes(device)


def can_widen(graph: Graph, device: str) -> bool:
    """Some calls of fused attention on a GPU run as recorded, and so with eager's rounding."""
    ops = {graph.nodes[index].op for index in graph.live if graph.nodes[index].is_call}
    return device != "cuda" or not any(operators.is_attention(operators.resolve(op)) for op in ops)


def _expected(graph: Graph, index: int, value: Tensor) -> Tensor:
    """Nothing is compared with an empty tensor."""
    return torch.empty(0) if fused_attention.is_unwritten(graph, index) else value


def _widen(value: Any) -> Any:
    if isinstance(value, Tensor) and value.is_floating_point():
        return value.double()
    return torch.float64 if isinstance(value, torch.dtype) and value in REGULAR_FLOATS else value


def _contiguous(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.contiguous()
    return torch.contiguous_format if isinstance(value, torch.memory_format) else value


def _step(graph: Graph, exact: bool, index: int, args: list[Any], kwargs: dict[str, Any]) -> Any:
    node = graph.nodes[index]
    if node.op == GETITEM:
        return call(graph, index, args, kwargs)
    convert = _widen if exact else lambda value: value
    op = operators.resolve(node.op)
    if node.op in fused_attention.OPERATORS:
        results = _each(_as_recorded(graph, index, args, kwargs), convert)
        if exact:
            fused_attention.refine(node.op, args, kwargs, results)
        return results
    # cuDNN's attention does not refuse float64, but reads it as half precision.
    fused_on_gpu = operators.is_attention(op) and args[0].is_cuda
    if node.op not in _AS_RECORDED and not fused_on_gpu:
        prepared = map_aggregate((args, kwargs), convert)
        if not op.is_view:
            prepared = map_aggregate(prepared, _contiguous)
        try:
            if exact and node.op == _EXPANDED_DISTANCE:
                return torch.cdist(
                    prepared[0][0], prepared[0][1], compute_mode="donot_use_mm_for_euclid_dist"
                )
            return _each(call(graph, index, *prepared), convert)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:
            pass  # it has no kernel for this type or layout, and runs as recorded
    return _each(_as_recorded(graph, index, args, kwargs), convert)


def _as_recorded(graph: Graph, index: int, args: list[Any], kwargs: dict[str, Any]) -> Any:
    node = graph.nodes[index]
    specs = map_refs((node.args, node.kwargs), graph.spec)
    return call(graph, index, *_restore(specs, [args, kwargs]))


def _each(result: Any, convert: Any) -> Any:
    return (
        [convert(item) for item in result] if isinstance(result, list | tuple) else convert(result)
    )


def _restore(spec: Any, value: Any) -> Any:
    if isinstance(spec, TensorSpec):
        differs = TensorSpec.of(value) != spec and tuple(value.shape) == spec.size
        return spec.holding(value) if differs else value
    if isinstance(spec, list):
        return [_restore(*pair) for pair in zip(spec, value, strict=True)]
    if isinstance(spec, dict):
        return {name: _restore(spec[name], value[name]) for name in spec}
    return value


def _selector(graph: Graph, index: int) -> int | None:
    """The node whose indices this result is, if any."""
    node = graph.nodes[index]
    if node.op == GETITEM:
        source = node.operands[0]
        return source if node.args[1] == 1 and graph.nodes[source].op in _SELECTIONS else None
    return index if node.op in _SELECTIONS else None


def _selection(graph: Graph, index: int, values: dict[int, Any]) -> Selection:
    node = graph.nodes[index]
    source = node.operands[0]
    dim = operators.bind(operators.resolve(node.op), node.args, node.kwargs)["dim"]
    dtype = graph.spec(source).dtype
    rounded = dtype.is_floating_point and not graph.nodes[source].is_input
    return Selection(
        values[source], dim, _SELECTIONS[node.op], torch.finfo(dtype).eps if rounded else 0.0
    )


def _most_live_elements(graph: Graph) -> int:
    def elements(index: int) -> int:
        result = graph.nodes[index].result
        return result.numel if isinstance(result, TensorSpec) else 0

    results = set(graph.results)
    live = most = sum(map(elements, graph.inputs))
    for index in sorted(graph.live.difference(graph.inputs)):
        live += elements(index)
        most = max(most, live)
        for operand in graph.nodes[index].operands:
            if graph.users[operand][-1] == index and operand not in results:
                live -= elements(operand)
    return most
