"""Fusing the pointwise operators after one of our templates into it, and making that cheap."""

import functools
from collections.abc import Callable
from typing import Any

import sympy
from torch._inductor.dependencies import MemoryDep
from torch._inductor.scheduler import Scheduler
from torch._inductor.select_algorithm import TritonTemplateKernel
from torch._inductor.virtualized import V

from tunesmith.compiler.scope import wrap

_FUSED = "tunesmith_fused"  # among a buffer's annotations


def output_of(choice: Any, fused: bool) -> Any:
    """The result of a template's one choice, with or without its epilogue."""
    result = choice.output_node()
    if fused:
        _see_through_views()
        V.graph.get_buffer(result.get_name()).annotations[_FUSED] = True
    else:
        V.graph.no_fuse_buffer_names.add(result.get_name())
    return result


@functools.cache
def _see_through_views() -> None:
    wrap(Scheduler, "score_fusion_memory", _shared_bytes)


def _shared_bytes(
    stock: Callable[..., Any], scheduler: Any, first: Any, second: Any, *args: Any, **kwargs: Any
) -> Any:
    """Inductor sees nothing shared if the result is read through a reshape, as a linear's is.

    Whether the fusion is legal remains for Inductor to say.
    """
    found = stock(scheduler, first, second, *args, **kwargs)
    template = first.get_template_node()
    score, *rest = found if isinstance(found, tuple) else [found]
    if score or template is None or _FUSED not in template.annotations:
        return found
    written = {dep.normalize() for dep in first.read_writes.writes if isinstance(dep, MemoryDep)}
    reads = (dep for dep in second.read_writes.reads if isinstance(dep, MemoryDep))
    score = sum(scheduler.dep_size_hint(dep) for dep in reads if dep.normalize() in written)
    return (score, *rest) if isinstance(found, tuple) else score


class EpilogueKernel(TritonTemplateKernel):
    """Loads a value for each column as one row, where Inductor would load a whole tile.

    What depends on such values alone, like a frozen batch norm's square root and division, is
    then done once for each column.
    """

    _column = ""  # the name of the tile's column indices

    def store_output(self, indices: Any, *args: Any, **kwargs: Any) -> Any:
        self._column = indices[-1]
        return super().store_output(indices, *args, **kwargs)

    def _generate_index_from_tma_index(self, *args: Any, **kwargs: Any) -> Any:
        self._column = args[0]  # the last to be made are the columns
        return super()._generate_index_from_tma_index(*args, **kwargs)

    def load(self, name: str, index: Any) -> Any:
        symbols = list(index.free_symbols)
        if self._load_mask or len(symbols) != 1 or not self._is_column(symbols[0]):
            return super().load(name, index)
        width = self.kexpr(self.rename_indexing(self.output_node.get_size()[-1]))
        whole = self.template_mask, self.template_out_shape
        self.template_mask = f"({self._column} < {width})"
        self.template_out_shape = ("1", "BLOCK_N")  # type: ignore[assignment]
        try:
            column = sympy.Symbol(self._column, integer=True)
            return super().load(name, index.xreplace({symbols[0]: column}))
        finally:
            self.template_mask, self.template_out_shape = whole

    def _is_column(self, symbol: Any) -> bool:
        if symbol.name == self._column:
            return True
        loop = self.range_tree_nodes.get(symbol)
        innermost = 1, self.output_node.get_size()[-1]
        return loop is not None and (loop.divisor, loop.length) == innermost


class ChannelsLastKernel(EpilogueKernel):
    """Gives a convolution's template a result whose last dimension is the channels.

    An epilogue runs in the order of memory, and fuses only if that is the order of dimensions.
    """

    def size(self, name: Any, index: Any) -> Any:
        if name is None and index:
            index = -1 if index == 1 else index - 1
        return super().size(name, index)

    def store_output(self, indices: Any, *args: Any, **kwargs: Any) -> Any:
        batch, channel, *places = indices
        return super().store_output((batch, *places, channel), *args, **kwargs)
