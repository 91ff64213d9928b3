"""What a stored graph must be before a worker may run it. Each check raises ValueError."""

import re
from collections.abc import Iterable
from typing import Any

import psutil
import torch
from torch.utils._pytree import tree_leaves

from tunesmith.compiler.fakes import fake_mode
from tunesmith.graph import operators
from tunesmith.graph.evaluate import call, evaluate
from tunesmith.graph.ir import Graph, Node
from tunesmith.graph.spec import TensorSpec
from tunesmith.pending.errors import NotHere

MOST_TENSOR_BYTES = 64 << 30
MOST_INPUT_BYTES = 256 << 30
_MOST_DIMENSIONS = 32
_COPIES = 4  # of a tensor in a worker: the timed, the checked, and a reference in float64
WORD = re.compile(r"[\w+-]{0,64}", re.ASCII)  # text may be pasted into generated code
_TYPES = re.compile(
    r"(Optional\[|List\[)*(Tensor|int|SymInt|float|bool|number|str|Device|Generator)\]*"
)
# The text arguments that choose among an operator's modes. Any other, such as a file's name, bars
# its operator.
_MODES = {"approximate", "reduce", "rounding_mode", "side", "padding", "mode", "interpolation"}
_MODES |= {"UPLO", "driver", "ord", "norm", "indexing"}


def check_operators(graph: Graph) -> None:
    for index, node in enumerate(graph.nodes):
        if not all(0 <= operand < index for operand in node.operands):
            raise ValueError("a node reads one that does not come before it")
        if node.is_input and (node.operands or isinstance(node.result, tuple)):
            raise ValueError("an input is malformed")
        if node.is_call:
            _check_call(node)


def _check_call(node: Node) -> None:
    try:
        op = operators.resolve(node.op)
    except LookupError:
        raise ValueError(f"{node.op!r:.80} is not a registered ATen operator") from None
    schema = op._schema
    is_plain = node.op not in operators.FLEX and all(
        _TYPES.fullmatch(str(each.type)) and ("str" not in str(each.type) or each.name in _MODES)
        for each in schema.arguments
    )
    gives_tensors = is_plain and any("Tensor" in str(each.type) for each in schema.returns)
    if not gives_tensors or operators.mutates(op):
        raise ValueError(f"{node.op} is not a pure operator on tensors")
    if not node.kwargs.keys() <= {each.name for each in schema.arguments}:
        raise ValueError(f"{node.op} is given an argument that it does not have")
    texts = (each for each in tree_leaves((node.args, node.kwargs)) if isinstance(each, str))
    if not all(map(WORD.fullmatch, texts)):
        raise ValueError(f"{node.op} is given text that is not a plain word")


def check_sizes(graph: Graph) -> None:
    results = tree_leaves([node.result for node in graph.nodes])
    check_specs(each for each in results if each)
    if _input_bytes(graph) > MOST_INPUT_BYTES:
        raise ValueError(f"its inputs take over {MOST_INPUT_BYTES >> 30} GiB")


def check_specs(specs: Iterable[TensorSpec]) -> None:
    for spec in specs:
        numbers = (*spec.size, *spec.stride)
        if len(spec.size) > _MOST_DIMENSIONS or not all(
            isinstance(n, int) and n >= 0 for n in numbers
        ):
            raise ValueError("a tensor's sizes or strides are malformed")
        if _bytes(spec) > MOST_TENSOR_BYTES:
            raise ValueError(f"a tensor takes over {MOST_TENSOR_BYTES >> 30} GiB")


def require_memory(needed: int) -> None:
    """Raises NotHere. A worker that filled this machine could take the job with it."""
    if _COPIES * needed > psutil.virtual_memory().total:
        raise NotHere(f"its tensors take {needed / 2**30:.1f} GiB, too much for this machine")


def least_bytes(graph: Graph) -> int:
    """Its inputs, and its largest result."""
    results = tree_leaves([node.result for node in graph.nodes if not node.is_input])
    return _input_bytes(graph) + max((_bytes(each) for each in results if each), default=0)


def _input_bytes(graph: Graph) -> int:
    return sum(_bytes(graph.spec(index)) for index in graph.inputs if graph.nodes[index].result)


def _bytes(spec: TensorSpec) -> int:
    return max(spec.numel, spec.span) * spec.dtype.itemsize


def check_results(graph: Graph) -> None:
    """That each operator gives the sizes that are claimed for it, and which were limited."""

    def step(index: int, args: list[Any], kwargs: dict[str, Any]) -> Any:
        node = graph.nodes[index]
        claimed = tree_leaves(node.result)
        if node.is_input or node.opaque:
            made = [spec and spec.empty() for spec in claimed]
            return made if isinstance(node.result, tuple) else made[0]
        result = call(graph, index, args, kwargs)
        for spec, tensor in zip(claimed, tree_leaves(result), strict=True):
            if spec and tensor is not None and tuple(tensor.shape) != spec.size:
                raise ValueError(f"{node.op} does not give the {spec} that is claimed for it")
            if not spec and isinstance(tensor, torch.Tensor):
                raise ValueError(f"{node.op} gives a tensor that is not described")
        return result

    with fake_mode(), torch.no_grad():
        evaluate(graph, {}, range(len(graph.nodes)), step)
