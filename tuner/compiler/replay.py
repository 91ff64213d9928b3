"""Compiling a stored graph as torch.compile compiled the program that it came from.

A training graph goes in as one autograd function, so that Inductor partitions it into forward
and backward, and saves and recomputes, as it does for the user.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch._functorch import config as functorch_config
from torch._functorch._aot_autograd.functional_utils import from_fun, to_fun
from torch._guards import TracingContext, tracing
from torch._inductor import compile_fx, config

from tunesmith.compiler import flex, upsampling
from tunesmith.compiler.constraint import Constraint
from tunesmith.compiler.fakes import Symbols
from tunesmith.compiler.hook import unhandled
from tunesmith.compiler.options import CUDA_GRAPHS, as_patches
from tunesmith.compiler.provenance import mark_parameters, tagging
from tunesmith.compiler.rewrites import Rewrites
from tunesmith.digest import digest
from tunesmith.graph import operators
from tunesmith.graph.evaluate import call, evaluate
from tunesmith.graph.ir import TANGENT, Graph
from tunesmith.graph.spec import TensorSpec
from tunesmith.graph.symbolic import Point
from tunesmith.workers.errors import TrialError
from tunesmith.workers.protocol import Program

_graphs: dict[str, "_Step"] = {}
NOT_VALID_HERE = "its code is not valid at these sizes"
_LEAST_COVERAGE = 0.25  # of a dynamic graph's work, for which a candidate's code must be valid


@dataclass(frozen=True)
class Sizing:
    """For a dynamic graph: the sizes to compile it for, and the program's work at each size."""

    hints: Point | None = None  # default: the graph's present ones
    weights: Mapping[Point, int] = field(default_factory=dict)


class _Step:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.key = digest(graph.key, graph.provenance.to_json())
        self.tangents = [index for index in graph.inputs if graph.nodes[index].op == TANGENT]
        self.primals = [index for index in graph.inputs if index not in self.tangents]
        self.gradients = dict(graph.gradients)
        self.updated = dict(graph.updates)
        self.returned = list(dict.fromkeys(graph.outputs))
        self.differentiable = self._match_tangents()

    def _match_tangents(self) -> list[int]:
        """For each tangent, an output of its size and type. Which one makes no difference."""
        free, matched = list(self.returned), []
        for spec in map(self.graph.spec, self.tangents):
            alike = (
                i
                for i in free
                if (s := self.graph.spec(i)).size == spec.size and s.dtype == spec.dtype
            )
            if (output := next(alike, None)) is None:
                raise ValueError(f"the gradient {spec} belongs to no output")
            free.remove(output)
            matched.append(output)
        return matched

    def at(self, point: Sequence[Any]) -> "_Step":
        moved = copy.copy(self)
        moved.graph = self.graph.at(point)
        return moved

    def _call(self, index: int, args: list[Any], kwargs: dict[str, Any]) -> Any:
        op = self.graph.nodes[index].op
        with tagging(self.graph.provenance.checkpoints.get(index)):
            if op in upsampling.OPERATORS:
                return upsampling.call(operators.resolve(op), args)
            if op in operators.FLEX:
                return flex.call(op, args)
            return call(self.graph, index, args, kwargs)

    def forward(self, primals: Sequence[Tensor]) -> dict[int, Any]:
        values = {
            index: _before_update(tensor) if index in self.updated else tensor
            for index, tensor in zip(self.primals, primals, strict=True)
        }
        # What only the backward pass reads keeps its place too: order decides fusion.
        saved = self.graph.ancestors(self.gradients.values()).difference(self.tangents)
        early = {index for index in saved if index < self.graph.provenance.backward_from}
        evaluate(self.graph, values, self.graph.forward | early, self._call)
        return values

    def backward(self, values: dict[int, Any], given: Sequence[Tensor]) -> list[Tensor | None]:
        for tangent, output in zip(self.tangents, self.differentiable, strict=True):
            values[tangent] = given[self.returned.index(output)]
        needed = self.graph.ancestors(self.gradients.values())
        evaluate(self.graph, values, needed, self._call)
        return [values[self.gradients[i]] if i in self.gradients else None for i in self.primals]


def _before_update(tensor: Tensor) -> Tensor:
    """Its present value, which a later update leaves alone. A clone would stay in the code."""
    snapshot: Tensor = to_fun(from_fun(tensor))
    return snapshot


class _Training(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: _Step, *primals: Tensor) -> tuple[Tensor, ...]:
        ctx.step, ctx.values = step, step.forward(primals)
        # Aliases, since autograd attaches itself to whatever is returned.
        results = [ctx.values[i].detach() for i in (*step.returned, *step.updated.values())]
        wanted = {step.returned.index(output) for output in step.differentiable}
        ctx.mark_non_differentiable(*(t for i, t in enumerate(results) if i not in wanted))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.step.backward(dict(ctx.values), given)


def run_stored_graph(key: str, sizes: Sequence[Any], *primals: Tensor) -> Sequence[Tensor]:
    step = _graphs[key].at(sizes)
    if step.gradients:
        results = _Training.apply(step, *primals)
    else:
        values = step.forward(primals)
        results = [values[index] for index in (*step.returned, *step.updated.values())]
    with torch.no_grad():
        for index, value in zip(step.updated, results[len(step.returned) :], strict=True):
            primals[step.primals.index(index)].copy_(value)
    return results[: len(step.returned)]  # type: ignore[no-any-return]


def _module(step: _Step) -> torch.fx.GraphModule:
    graph = torch.fx.Graph()
    sizes = [graph.placeholder(f"size_{place}") for place in range(len(step.graph.sizes))]
    primals = {index: graph.placeholder(f"input_{index}") for index in step.primals}
    results = graph.call_function(run_stored_graph, (step.key, sizes, *primals.values()))
    proxy: Any = torch.fx.Proxy(results)
    graph.output(tuple(proxy[position].node for position in range(len(step.returned))))
    module = torch.fx.GraphModule({}, graph)
    mark_parameters(module, [primals[index] for index in step.graph.provenance.parameters])
    return module


def _fake(spec: TensorSpec, offset: int) -> Tensor:
    """Code for an input that is unaligned is right for one that is aligned too."""
    if not offset:
        return spec.empty()
    storage = torch.empty(offset + spec.span, dtype=spec.dtype, device=spec.device)
    return storage.as_strided(spec.size, spec.stride, offset).detach()


def compile_graph(
    graph: Graph, options: Mapping[str, Any], rewrites: Rewrites, sizing: Sizing | None = None
) -> Program:
    """A function from the graph's inputs to its results. Compiling allocates no tensor."""
    sizing, point = sizing or Sizing(), tuple(map(int, graph.sizes))
    hints = sizing.hints if point and sizing.hints else point
    step = _Step(graph.at(hints))
    _graphs[step.key] = step
    symbols = Symbols(hints)
    with symbols.mode:
        spec, offsets = step.graph.at(symbols.numbers).spec, graph.provenance.offsets
        fakes = [
            _fake(spec(index), offsets.get(index, 0)).requires_grad_(index in step.gradients)
            for index in step.primals
        ]
    # The timer takes launch overhead out where CUDA graphs would.
    patches = as_patches({**options, CUDA_GRAPHS: False})
    arguments = {"config_patches": patches, "ignore_shape_env": not point}
    cacheable = {f"{__name__}.{run_stored_graph.__name__}": "1"}  # its first argument names it
    with (
        unhandled(),
        tracing(TracingContext(symbols.mode)),
        torch.set_grad_enabled(bool(step.gradients)),
        config.patch(unsafe_marked_cacheable_functions=cacheable),
        functorch_config.patch(force_non_lazy_backward_lowering=True),
    ):
        inputs = [*symbols.numbers, *fakes]
        compiled = rewrites.compile(compile_fx.compile_fx, _module(step), inputs, arguments)
    if point:
        _require_valid(symbols.assumed, point, sizing.weights)
    return _program(step, compiled, point)


def _require_valid(assumed: Constraint, point: Point, weights: Mapping[Point, int]) -> None:
    if not assumed.holds(point):
        raise TrialError("inconclusive", NOT_VALID_HERE)
    if weights:
        work = torch.tensor([*map(float, weights.values())])
        coverage = float(work[assumed.holds_for_each(list(weights))].sum() / work.sum())
        if coverage < _LEAST_COVERAGE:
            raise TrialError("inconclusive", f"it is valid for {coverage:.0%} of the work seen")


def _program(step: _Step, compiled: Any, point: Point) -> Program:
    graph = step.graph
    at = {index: position for position, index in enumerate(graph.inputs)}
    primal_places = [at[index] for index in step.primals]
    output_places = [step.returned.index(index) for index in graph.outputs]
    roots = [step.returned.index(index) for index in step.differentiable]
    # A counter that every timed call advanced would soon index out of range.
    counters = [at[i] for i in step.updated if not graph.spec(i).dtype.is_floating_point]

    def program(given: Sequence[Tensor]) -> list[Tensor]:
        inputs = list(given)
        for place in counters:
            inputs[place] = inputs[place].clone()
        leaves = [inputs[at[index]].requires_grad_() for index in step.gradients]
        returned = compiled(*point, *[inputs[place] for place in primal_places])
        results = [returned[place] for place in output_places]
        results += [inputs[at[index]] for index in step.updated]
        if graph.runs_backward:
            tangents = [inputs[at[index]] for index in step.tangents]
            results += torch.autograd.grad([returned[place] for place in roots], leaves, tangents)
        return results

    return program
