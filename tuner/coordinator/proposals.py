"""Decisions on their way into a graph's plan, and the groups in which they are tried."""

from collections import defaultdict
from dataclasses import dataclass

from tunesmith.graph.site import operator_of
from tunesmith.space.variant import Variant

_MOST_GROUPS = 8  # each costs a compile of the whole graph


@dataclass(frozen=True)
class Proposal:
    site_key: str
    variant: Variant
    saving: float  # seconds per call of the graph, as measured alone
    corrects_stock: bool
    fallback: "Proposal | None" = None  # slower, but needing no more memory than stock


Group = list[Proposal]


def saving_of(group: Group) -> float:
    return sum(proposal.saving for proposal in group)


def all_but(groups: list[Group], left_out: Group) -> Group:
    return [proposal for group in groups if group is not left_out for proposal in group]


def halves(group: Group) -> list[Group]:
    return [group[: len(group) // 2], group[len(group) // 2 :]]


def grouped(proposals: list[Proposal]) -> list[Group]:
    """By operator and rule, and then finer while they are few. The largest saving goes first."""
    kinds: dict[tuple[str, str], Group] = defaultdict(list)
    for proposal in sorted(proposals, key=lambda proposal: -proposal.saving):
        kinds[operator_of(proposal.site_key), proposal.variant.name].append(proposal)
    groups = list(kinds.values())
    while len(groups) < min(len(proposals), _MOST_GROUPS):
        groups.remove(largest := max((group for group in groups if group[1:]), key=saving_of))
        groups += halves(largest)
    return sorted(groups, key=lambda group: -saving_of(group))
