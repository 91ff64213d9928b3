"""What kind of thing an ATen operator is."""

import functools
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch

Operator = Any  # an OpOverload, which torch leaves untyped

NAMESPACES = ("aten", "prims")
CONVOLUTIONS = ("aten.convolution.default", "aten.convolution_backward.default")
FLEX_FORWARD, FLEX_BACKWARD = FLEX = ("flex_attention", "flex_attention_backward")
# They fuse like pointwise operators, but lack the tag.
_ELEMENTWISE = {
    "aten.lift_fresh_copy.default",
    "aten._to_copy.default",
    "aten._unsafe_view.default",
    "aten.copy.default",
}


class _FlexOperator:
    """Answers for a higher-order operator, which has no schema, what an ATen one answers."""

    namespace, tags, is_view = "higher_order", (), False

    def __init__(self, name: str) -> None:
        saved = "out logsumexp grad_out grad_logsumexp score_mod score_gradient"
        names = (
            f"query key value {saved if name == FLEX_BACKWARD else 'score_mod'} "
            "block_mask scale kernel_options score_captures mask_captures"
        )
        arguments = [SimpleNamespace(name=each, default_value=()) for each in names.split()]
        self._schema = SimpleNamespace(arguments=arguments, is_mutable=False)
        self.overloadpacket = SimpleNamespace(__name__=name)

    def __str__(self) -> str:
        return str(self.overloadpacket.__name__)


@functools.cache
def resolve(name: str) -> Operator:
    """The operator called `name`, such as "aten.bmm.default". Raises LookupError otherwise."""
    if name in FLEX:
        return _FlexOperator(name)
    namespace, _, rest = name.partition(".")
    packet, _, overload = rest.partition(".")
    if namespace in NAMESPACES and name.isascii() and not packet.startswith("__"):
        found = getattr(getattr(getattr(torch.ops, namespace), packet, None), overload, None)
        if str(found) == name:
            return found
    raise LookupError(f"there is no operator {name}")


def short_name(name: str) -> str:
    return name.removeprefix("aten.").removesuffix(".default")


def bind(op: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Every argument by name, so that a default equals the same value spelled out."""
    return {
        argument.name: args[position]
        if position < len(args)
        else kwargs.get(argument.name, argument.default_value)
        for position, argument in enumerate(op._schema.arguments)
    }


def mutates(op: Operator) -> bool:
    return bool(op._schema.is_mutable)


def is_elementwise(op: Operator) -> bool:
    """Pointwise operators and views."""
    return bool(torch.Tag.pointwise in op.tags or op.is_view or str(op) in _ELEMENTWISE)


def is_reduction(op: Operator) -> bool:
    return torch.Tag.reduction in op.tags


def is_product(name: str) -> bool:
    """Does it multiply matrices, at the precision that the user allows those?"""
    return "mm." in name or name in ("aten._euclidean_dist.default", *FLEX)


def is_attention(op: Operator) -> bool:
    return any(argument.name == "dropout_p" for argument in op._schema.arguments)


def is_uninitialised(op: Operator) -> bool:
    return "empty" in op.overloadpacket.__name__.split("_")


def is_unrepeatable(op: Operator) -> bool:
    """Attention is not counted: a check switches its dropout off instead."""
    is_random = torch.Tag.nondeterministic_seeded in op.tags and not is_attention(op)
    return is_random or is_uninitialised(op)


def reads_values(op: Operator) -> bool:
    """False for those that take only a size or a type from their tensor."""
    name = op.overloadpacket.__name__
    return not (name.endswith("_like") or name.startswith("new_") or str(op) == "aten.bernoulli.p")
