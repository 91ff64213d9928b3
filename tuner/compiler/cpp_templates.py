"""One configuration of Inductor's C++ template for a matrix product."""

from collections.abc import Mapping
from typing import Any

from torch._inductor import config, ir, lowering
from torch._inductor.kernel.mm_common import mm_args
from torch._inductor.select_algorithm import realize_inputs

from tunesmith.compiler.epilogues import output_of

OWN_BLOCKING = "inductor"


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
    if settings["blocking"] != OWN_BLOCKING:
        template = _blocked(template, [*map(int, settings["blocking"].split("x"))])
    choices: list[Any] = []
    template.add_choices(choices, layout, operands, has_bias=bias is not None)
    return output_of(choices[0], settings["fused"])


def _blocked(template: Any, sizes: list[int]) -> Any:
    """Inductor's option for this holds for a whole graph, and counts in register blocks."""

    def cache_blocking(self: Any, threads: int) -> Any:
        counts = (max(n // unit, 1) for n, unit in zip(sizes, self.register_blocking, strict=True))
        with config.patch({"cpp.gemm_cache_blocking": ",".join(map(str, counts))}):
            return template._cache_blocking(self, threads)

    return type(template.__name__, (template,), {"_cache_blocking": cache_blocking})
