"""Operators of our own, each lowered to one Triton template, so that nothing is benchmarked."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch._inductor import config, ir, lowering
from torch._inductor.select_algorithm import SymbolicGridFn, TritonTemplate
from torch._inductor.virtualized import V

from tunesmith.compiler.epilogues import output_of
from tunesmith.graph.operators import Operator


def runs_on(tensor: torch.Tensor) -> bool:
    return tensor.is_cuda


@functools.cache
def own_operator(schema: str, eager: Callable[..., Any], lower: Callable[..., Any]) -> Operator:
    """`eager` computes it in ATen, on fake tensors too. `lower` gets Inductor's tensors."""
    name = _library().define(schema, tags=(torch.Tag.flexible_layout,))
    _library().impl(name, eager, "CompositeExplicitAutograd")
    _library().impl(name, eager, "Meta")
    op = getattr(torch.ops.tunesmith, name).default
    lowering.register_lowering(op, type_promotion_kind=None)(lower)
    lowering.add_needs_realized_inputs(op)
    return op


@functools.cache
def _library() -> Any:
    return torch.library.Library("tunesmith", "FRAGMENT")


def lowered(op: Operator, *args: Any) -> Any:
    """An ATen operator on Inductor's tensors."""
    return lowering.lowerings[op](*args)


def converted(tensor: Any, dtype: torch.dtype) -> Any:
    return lowering.to_dtype(tensor, dtype)


def summed_in_one_launch(tensor: Any, dim: int) -> Any:
    with config.patch(split_reductions=False):
        return lowering.sum_(tensor, [dim])


def sizes_of(tensor: Any) -> list[Any]:
    """Integers, and expressions for those that are dynamic."""
    return _plain(tensor.get_size())


def size_hint(size: Any) -> int:
    return int(V.graph.sizevars.optimization_hint(sympy.sympify(size)))


def size_ranges() -> Mapping[Any, Any]:
    return dict(V.graph.sizevars.shape_env.var_to_range)


def _plain(numbers: Sequence[Any]) -> list[Any]:
    simple = (sympy.sympify(V.graph.sizevars.simplify(number)) for number in numbers)
    return [int(number) if number.is_Integer else number for number in simple]


@dataclass(frozen=True)
class Operand:
    """A tensor in memory, with strides that are fixed."""

    node: Any
    strides: list[int]


def in_memory(tensor: Any, order: Sequence[int] | None = None) -> Operand:
    """As it lies, or with its dimensions from outermost to innermost in `order`."""
    places = list(order or range(len(tensor.get_size())))[::-1]
    ranks = [places.index(dim) for dim in range(len(places))]
    tensor.realize()
    if order:
        node = ir.ExternKernel.require_stride_order(tensor, ranks)
    else:
        node = ir.ExternKernel.realize_input(tensor)
    ir.as_storage_and_layout(node, freeze=True)
    if not all(isinstance(stride, int) for stride in _plain(node.get_stride())):
        node = ir.ExternKernel.copy_input(node)
        ir.as_storage_and_layout(node, freeze=True, stride_order=ranks)
    return Operand(ir.ExternKernel.realize_input(node), _plain(node.get_stride()))


@dataclass(frozen=True)
class Kernel:
    """In `text`, `${...}` and lines that start with % are filled from `values`.

    What is left is a template for Inductor, whose `{{...}}` fuse an epilogue into the store.
    """

    name: str
    text: str
    values: Mapping[str, Any]
    programs: Any
    warps: int
    stages: int = 1

    @property
    def source(self) -> str:
        import jinja2

        environment = jinja2.Environment(
            variable_start_string="${",
            variable_end_string="}",
            line_statement_prefix="%",
            undefined=jinja2.StrictUndefined,
        )
        environment.filters["mask"] = _mask
        return environment.from_string(self.text).render(self.values)


def _mask(checks: Sequence[str]) -> str:
    """The further arguments of a load that must pass these checks."""
    return f", mask={' & '.join(checks)}, other=0.0" if checks else ""


def launched(
    kernel: Kernel, operands: Sequence[Operand], sizes: Sequence[Any], dtype: torch.dtype
) -> Any:
    """The kernel's result, which is contiguous."""
    nodes = tuple(operand.node for operand in operands)
    layout = ir.FixedLayout(nodes[0].get_device(), dtype, [*map(sympy.sympify, sizes)])
    name = f"tunesmith_{kernel.name}"
    template = TritonTemplate(name, SymbolicGridFn(_grid), kernel.source)
    del TritonTemplate.all_templates[name]  # the next site has another text under this name
    choice: Any = template.generate(
        input_nodes=nodes,
        layout=layout,
        num_stages=kernel.stages,
        num_warps=kernel.warps,
        call_sizes=[sympy.sympify(kernel.programs)],
    )
    return output_of(choice, fused=True)


def _grid(programs: Any, meta: Any) -> tuple[Any, int, int]:
    return programs, 1, 1
