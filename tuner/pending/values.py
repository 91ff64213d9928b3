"""Made-up values for a stored graph's inputs."""

import math

import torch

from tunesmith.graph import operators
from tunesmith.graph.ir import GETITEM, Graph, Ref
from tunesmith.graph.samples import Kept, Remade, Sample
from tunesmith.graph.spec import TensorSpec
from tunesmith.pending.bounds import ANY, Bounds, input_bounds
from tunesmith.pending.errors import NeedsCapture

_MOST_KEPT = 1 << 25  # elements of indices and masks, which the coordinator makes
_ANY_INTEGERS = 100  # from 1, since one may be a divisor
_POSITIVE = Remade(0.5, 0.15, 0.1, 0.9)  # fit for a scale, a variance or a probability
_NEED_POSITIVE = ("log", "sqrt", "rsqrt", "pow", "reciprocal", "binary_cross_entropy", "xlogy")


def made_up_samples(graph: Graph) -> dict[int, Sample]:
    """Raises NeedsCapture where no values are known to be valid."""
    bounds, generator = input_bounds(graph), torch.Generator().manual_seed(0)
    specs = {index: graph.spec(index) for index in graph.inputs if graph.nodes[index].result}
    if sum(each.numel for each in specs.values() if not each.dtype.is_floating_point) > _MOST_KEPT:
        raise NeedsCapture(f"its indices and masks have over {_MOST_KEPT:,} elements")
    samples: dict[int, Sample] = {}
    for index, spec in specs.items():
        if spec.dtype.is_floating_point:
            samples[index] = _floats(graph, index)
        elif spec.dtype == torch.bool:
            samples[index] = Kept(torch.rand(spec.size, generator=generator) < 0.5)
        else:
            samples[index] = Kept(_integers(spec, bounds.get(index, ANY), generator))
    return samples


def _integers(spec: TensorSpec, bounds: Bounds, generator: torch.Generator) -> torch.Tensor:
    bounds = Bounds(1, _ANY_INTEGERS) if bounds == ANY else bounds
    kind = torch.iinfo(spec.dtype)
    low, high = int(max(bounds.low, kind.min)), int(min(bounds.high, kind.max))
    count = max(high - low + 1, 1)
    if bounds.distinct:
        drawn = torch.randperm(spec.numel, generator=generator) * (count // max(spec.numel, 1))
    else:
        drawn = torch.randint(count, [spec.numel], generator=generator)
    return (low + drawn).reshape(spec.size).to(spec.dtype)


def _floats(graph: Graph, index: int) -> Remade:
    """Weights are scaled as when a model is initialised, or a deep one would overflow."""
    readers = _readers(graph, index)
    for user, operand in readers:
        node, size = graph.nodes[user], graph.spec(operand).size
        terms = 0
        if operators.is_product(node.op) and node.operands[-1] == operand and len(size) > 1:
            terms = size[-2]
        elif node.op == "aten.convolution.default" and node.args[1] == Ref(operand):
            terms = math.prod(size[1:])
        if terms and user in graph.forward:
            spread = 1 / math.sqrt(terms)
            return Remade(0, spread, -4 * spread, 4 * spread)
    names = {graph.nodes[user].op.partition(".")[2].partition(".")[0] for user, _ in readers}
    is_scale = index in graph.provenance.parameters and len(graph.spec(index).size) < 2
    is_variance = any("batch_norm" in name for name in names) and len(graph.spec(index).size) == 1
    is_number = not graph.spec(index).size
    needs_positive = is_scale or is_variance or is_number or names.intersection(_NEED_POSITIVE)
    return _POSITIVE if needs_positive else Remade()


def _readers(graph: Graph, index: int) -> list[tuple[int, int]]:
    """The nodes that compute with it, through views and casts, each with the operand it reads."""
    found, waiting = [], [index]
    while waiting:
        for user in graph.users[operand := waiting.pop()]:
            node = graph.nodes[user]
            if node.opaque or node.op == GETITEM:
                continue
            only_moves = operators.resolve(node.op).is_view or node.op == "aten._to_copy.default"
            if only_moves and isinstance(node.result, TensorSpec) and node.operands == [operand]:
                waiting.append(user)
            else:
                found.append((user, operand))
    return found
