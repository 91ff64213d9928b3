"""Structural choices in a plan. Their keys list the graph nodes that their kernels came from."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from torch.fx import Node

from tunesmith.codegen.source import KernelSource
from tunesmith.compiler import structure
from tunesmith.compiler.origins import node_key
from tunesmith.compiler.scope import Hook
from tunesmith.space.space import Branch
from tunesmith.space.variant import STOCK, STRUCTURE, Variant

KEY_PREFIX = f"{STRUCTURE}/"
EVERY_KERNEL = f"{KEY_PREFIX}*"  # for a trial, whose graph is one group of kernels
_AXES = (
    "addressing",
    "mix_order",
    "order",
    "reduction",
    "softmax",
    "split",
    "tiling",
    "vector_width",
)


def site_key(nodes: Iterable[Node]) -> str:
    return KEY_PREFIX + "+".join(sorted({*map(node_key, nodes)}))


def structure_branch(offers: Mapping[str, Sequence[str]]) -> Branch:
    axes = {axis: (STOCK.name, *values) for axis, values in sorted(offers.items())}
    return Branch(STRUCTURE, axes, start=dict.fromkeys(axes, STOCK.name), is_ordered=False)


@dataclass(frozen=True)
class _Following:
    variant: Variant

    def pick(self, axis: str, offered: Collection[str]) -> str | None:
        value = str(self.variant.params.get(axis))
        return value if value in offered else None


def hook_for(choices: Mapping[str, Variant]) -> Hook:
    for site, variant in choices.items():
        is_known = variant.name == STRUCTURE and set(_AXES).issuperset(variant.params)
        if not is_known or not re.fullmatch(r"\*|[0-9a-f+]+", site.removeprefix(KEY_PREFIX)):
            raise ValueError(f"'{variant}' is not a structure")
    sites = [(set(site.removeprefix(KEY_PREFIX).split("+")), choices[site]) for site in choices]
    # A node can lie in two sites, as where a first layer fuses otherwise. The closer fit has it.
    sites.sort(key=lambda site: (len(site[0]), sorted(site[0])))
    return partial(structure.choosing, partial(_picker, sites))


def _picker(sites: list[tuple[set[str], Variant]], nodes: Sequence[Node]) -> _Following | None:
    keys = {*map(node_key, nodes)}
    fitting = (variant for listed, variant in sites if keys <= listed or "*" in listed)
    return next(map(_Following, fitting), None)


def launch_within(source: KernelSource) -> Variant | None:
    """The launch that was tuned with the structure of the kernel now being written."""
    picker = structure.current.get()
    launches = dict(picker.variant.inner) if isinstance(picker, _Following) else {}
    return launches.get(source.shape_key)
