"""The small functions inside flex attention, as plain data over registered operators."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch.fx.node import map_aggregate

from tunesmith.graph import operators
from tunesmith.graph.ir import GETITEM, Node, Ref, map_refs
from tunesmith.graph.spec import plain

SCATTER = "flex_lib.zeros_and_scatter.default"  # the gradient of an element of a captured tensor


@dataclass(frozen=True, eq=False)
class Mod:
    """A score_mod, a mask_mod, or a score_mod's gradient. References count arguments first."""

    arguments: int
    steps: tuple[Node, ...]
    returned: Any  # a reference, or a list of references and Nones

    def __call__(self, *given: Any) -> Any:
        return self.run(*given, convert=lambda constant: constant)

    def run(self, *given: Any, convert: Callable[[Any], Any]) -> Any:
        """`convert` sees each argument of each step."""
        values = list(given)
        for step in self.steps:
            args, kwargs = map_refs((step.args, step.kwargs), values.__getitem__)
            args, kwargs = map_aggregate((args, kwargs), convert)
            values.append(_function(step.op)(*args, **kwargs))
        return map_refs(self.returned, values.__getitem__)

    def maker_of(self, ref: Ref) -> Node | None:
        """None for an argument."""
        return self.steps[ref.index - self.arguments] if ref.index >= self.arguments else None

    @property
    def returns_first_argument(self) -> bool:
        return bool(self.returned == Ref(0))

    @property
    def is_always_true(self) -> bool:
        maker = self.maker_of(self.returned) if isinstance(self.returned, Ref) else None
        return maker is not None and maker.op in ("aten.new_ones.default", "aten.ones.default")

    def to_json(self) -> list[Any]:
        steps = [[step.op, step.args, step.kwargs] for step in self.steps]
        return [self.arguments, plain(steps), plain(self.returned)]


def _function(name: str) -> Callable[..., Any]:
    if name == GETITEM:
        return lambda items, place: items[place]
    function: Callable[..., Any] = _scatter() if name == SCATTER else operators.resolve(name)
    return function


def _scatter() -> Any:
    import torch.nn.attention.flex_attention  # which registers it

    return torch.ops.flex_lib.zeros_and_scatter.default
