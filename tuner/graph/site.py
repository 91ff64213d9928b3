"""Sites: an operator with its dtypes, layouts, sizes and scalar arguments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch.fx.node import map_aggregate

from tunesmith.compiler.fakes import shared_fake_mode
from tunesmith.digest import digest
from tunesmith.graph import operators
from tunesmith.graph.ir import Graph, map_refs
from tunesmith.graph.spec import TensorSpec, plain
from tunesmith.graph.symbolic import known


@dataclass(frozen=True)
class Site:
    op: str
    args: Sequence[Any]  # with a TensorSpec for each tensor
    kwargs: Mapping[str, Any]

    @classmethod
    def of_node(cls, graph: Graph, index: int) -> "Site":
        node = graph.nodes[index]
        return cls(node.op, *map_refs((node.args, node.kwargs), graph.spec))

    @classmethod
    def of_call(cls, op: operators.Operator, args: Any, kwargs: Any) -> "Site":
        def described(value: Any) -> Any:
            return TensorSpec.of(value) or known(value)

        return cls(str(op), *map_aggregate((args, kwargs), described))

    @property
    def key(self) -> str:
        """Dynamic sizes count at their present values. Raises TypeError if one has none."""
        if self.op in operators.FLEX:
            # One prefix routes both directions. A score_mod's gradient follows from it.
            arguments = {**self.arguments, "score_gradient": None}
            return f"{operators.FLEX_FORWARD}/{digest(plain(arguments))}"
        return f"{self.op}/{digest(plain(self.arguments))}"

    @property
    def family(self) -> str:
        """Equal for sites that differ only in their sizes, strides and scalars."""
        return f"{self.op}/{digest([(str(each.dtype), len(each.size)) for each in self.tensors])}"

    @property
    def sizes(self) -> dict[str, int]:
        return {
            f"{name}{dimension}": int(size)
            for name, value in self.arguments.items()
            if isinstance(value, TensorSpec)
            for dimension, size in enumerate(value.size)
        }

    @property
    def tensors(self) -> list[TensorSpec]:
        return [value for value in self.arguments.values() if isinstance(value, TensorSpec)]

    @property
    def label(self) -> str:
        return " ".join([operators.short_name(self.op), *map(str, self.tensors)])

    def example(self) -> tuple[Sequence[Any], Mapping[str, Any]]:
        """The arguments, with tensors that have a size, layout and device but no memory."""
        with shared_fake_mode():
            args, kwargs = map_aggregate(
                (self.args, self.kwargs),
                lambda value: value.empty() if isinstance(value, TensorSpec) else value,
            )
        return args, kwargs

    @property
    def arguments(self) -> dict[str, Any]:
        return operators.bind(operators.resolve(self.op), self.args, self.kwargs)


def key_of_call(op: operators.Operator, args: Any, kwargs: Any) -> str | None:
    """The site that this call is, or None if only data decides its sizes."""
    try:
        return Site.of_call(op, args, kwargs).key
    except TypeError:
        return None


def operator_of(site_key: str) -> str:
    return site_key.partition("/")[0]
