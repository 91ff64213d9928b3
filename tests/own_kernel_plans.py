"""Plans that give sites to our own kernels."""

from tests.distances import steps
from tunesmith.graph.regions import operator_nodes
from tunesmith.graph.site import Site
from tunesmith.lookup.plan import Plan
from tunesmith.rules.registry import registered


def own_plan(graph, only="", **wanted):
    """At each site whose label holds `only`, the legal variant nearest to these settings."""
    choices = {}
    for site in (Site.of_node(graph, index) for index in operator_nodes(graph)):
        for name in ("streamed_weights", "depthwise_strips"):
            rule = registered().get((site.op, name))
            if rule and only in site.label and site.key not in choices:
                branch = rule.branch(*site.example())
                near = {**branch.start, **wanted}
                if ranked := sorted((steps(branch, v, near), str(v), v) for v in branch):
                    choices[site.key] = ranked[0][-1]
    assert choices, "no site offers a kernel of our own"
    return Plan(choices)
