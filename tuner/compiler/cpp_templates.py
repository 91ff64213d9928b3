"""Inductor's C++ template for a matrix product, in its own cache blocks: others can be wrong."""

from collections.abc import Mapping
from typing import Any

from torch._inductor import ir, lowering
from torch._inductor.kernel.mm_common import mm_args
from torch._inductor.select_algorithm import realize_inputs

from tunesmith.compiler.epilogues import output_of


def lower_product(a: Any, b: Any, bias: Any, settings: Mapping[str, Any]) -> Any:
    """The right operand is packed into panels on each call, as it may have changed."""
    from torch._inductor.codegen.cpp_bmm_template import CppBmmTemplate
    from torch._inductor.codegen.cpp_gemm_template import CppGemmTemplate

    *_, layout, a, b = mm_args(ir.ExternKernel.require_contiguous(a), b)
    ir.as_storage_and_layout(b, freeze=True)
    operands = [a, b]
    if bias is not None:
        operands.insert(0, realize_inputs(lowering.expand(bias, layout.size)))
    template: Any = CppGemmTemplate if len(layout.size) == 2 else CppBmmTemplate
    choices: list[Any] = []
    template.add_choices(choices, layout, operands, has_bias=bias is not None)
    return output_of(choices[0], settings["fused"])
