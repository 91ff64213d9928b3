"""The decomposition layer's space: the ATen kernel, and each rule that is valid at a site."""

import functools
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from tunesmith.codegen import flex
from tunesmith.compiler.emitted import emitted_sites
from tunesmith.compiler.lowering import replaces_aten_kernel
from tunesmith.graph import operators
from tunesmith.graph.ir import Graph
from tunesmith.graph.regions import followers, operator_nodes
from tunesmith.graph.site import Site
from tunesmith.rules.grids import GridRule
from tunesmith.rules.registry import Rule, Rules
from tunesmith.space.space import Branch, Space
from tunesmith.space.variant import ATEN, MOST_DEPTH, Variant

_MOST_INNER_SITES = 3  # of one rule, the largest first
_LEAST_INNER_SHARE = 1 / 16  # of the outer site's elements; a second stage is far smaller


@dataclass(frozen=True)
class TunableSite:
    site: Site
    space: Space
    nodes: list[int]


def tunable_sites(
    graph: Graph, rules: Rules, options: Mapping[str, Any] | None = None
) -> list[TunableSite]:
    """The sites of a graph that can be computed in more than one way."""
    occurrences: dict[str, list[int]] = defaultdict(list)
    for index in operator_nodes(graph):
        occurrences[Site.of_node(graph, index).key].append(index)
    alternatives = _Alternatives(rules, options or {})
    found = []
    for nodes in occurrences.values():
        site = Site.of_node(graph, nodes[0])
        following = {graph.nodes[index].op for index in followers(graph, nodes[0])}
        if space := alternatives.space(site, following):
            found.append(TunableSite(site, space, nodes))
    return found


class _Alternatives:
    def __init__(self, rules: Rules, options: Mapping[str, Any]) -> None:
        self._options = options
        self._rules: dict[str, dict[str, Rule]] = defaultdict(dict)
        for rule in rules.values():
            self._rules[rule.op][rule.name] = rule

    def space(self, site: Site, following: Collection[str], path: tuple[str, ...] = ()) -> Space:
        """`path` names the rules that this site lies within, none of which is offered again."""
        if site.op in operators.FLEX:
            return flex.space_of(site)
        op = operators.resolve(site.op)
        # Out of its fused kernel, an operator that only moves or maps elements cannot gain.
        computes = not operators.is_elementwise(op) and operators.reads_values(op)
        if not (computes or self._rules[site.op]):
            return Space(())
        args, kwargs = site.example()
        branches = [
            rule.branch(args, kwargs)
            for rule in self._rules[site.op].values()
            if rule.name not in path and rule.before in (None, *following)
            # A template's search is too long to repeat within each rule that emits a product.
            if not (path and isinstance(rule, GridRule))
        ]
        branches = [branch for branch in branches if next(iter(branch), None)]
        # A rule's pads and reductions were written to fuse.
        may_leave = (
            computes
            and site.tensors
            and not (path and (operators.is_reduction(op) or not branches))
        )
        if may_leave and replaces_aten_kernel(op, args, kwargs, self._options):
            branches.append(Branch(ATEN.name))
        return Space(tuple(branches), functools.cache(functools.partial(self._within, site, path)))

    def _within(self, site: Site, path: tuple[str, ...], variant: Variant) -> dict[str, Space]:
        if variant == ATEN or len(path) + 1 == MOST_DEPTH:
            return {}
        rule = self._rules[site.op][variant.name]
        try:
            emitted = emitted_sites(site, functools.partial(rule.function, **variant.params))
        except Exception:
            return {}  # its own trial reports why
        spaces = {
            inner.key: space
            for inner in sorted(emitted, key=lambda inner: -_elements(inner))
            if self._rules[inner.op] and _is_worth_tuning(inner, site)
            if (space := self.space(inner, (), (*path, rule.name)))
        }
        return dict(list(spaces.items())[:_MOST_INNER_SITES])


def _elements(site: Site) -> int:
    return max((spec.numel for spec in site.tensors), default=0)


def _is_worth_tuning(inner: Site, outer: Site) -> bool:
    share = _elements(inner) / max(_elements(outer), 1)
    # A reduction over more than the operands hold is of a broadcast, which must stay fused.
    is_fused = operators.is_reduction(operators.resolve(inner.op)) and share > 1
    return share >= _LEAST_INNER_SHARE and not is_fused and inner.key != outer.key
