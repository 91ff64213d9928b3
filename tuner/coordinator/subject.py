"""One captured graph while it is tuned: its plan so far, and what became of each site."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from tunesmith.capture.workload import CapturedGraph, Workload
from tunesmith.digest import digest
from tunesmith.graph import operators
from tunesmith.graph.ir import FOLLOWS_OPAQUE, GETITEM, Graph
from tunesmith.graph.problem import GraphProblem
from tunesmith.lookup.plan import InvalidPlanError, Plan
from tunesmith.rules.alternatives import tunable_sites
from tunesmith.rules.registry import Rules
from tunesmith.storage import queries
from tunesmith.storage.database import Database
from tunesmith.storage.journal import Journal
from tunesmith.storage.records import PlanRecord, SiteRecord


class Subject:
    def __init__(
        self, captured: CapturedGraph, graph: Graph, rules: Rules, stored: PlanRecord | None
    ) -> None:
        self.captured = captured
        self.rules = rules
        self.set_graph(graph)
        self.problem: GraphProblem | None = None  # the whole graph, once it has been surveyed
        self.unfinished = False
        self._searched = digest([(t.site.key, t.space.key) for t in self.tunable])
        self.plan = Plan()
        self.record = PlanRecord(captured.key, captured.name, {})
        if stored and (plan := _if_valid(stored, rules)):
            self.plan, self.record = plan, replace(stored, note=None)

    def set_graph(self, graph: Graph) -> None:
        self.graph = graph
        self.tunable = tunable_sites(graph, self.rules)
        self.sites = {site.site_key: site for site in _opaque_sites(graph)}

    @property
    def is_tuned(self) -> bool:
        return self.record.searched == self._searched

    def explain(self, site_keys: Iterable[str], note: str | None) -> None:
        for key in site_keys:
            self.sites[key] = replace(self.sites[key], note=note)

    def remark(self, note: str) -> None:
        self.record = replace(self.record, note=note)

    def publish(self, journal: Journal, *, last: bool) -> None:
        searched = self._searched if last and not self.unfinished else None
        record = replace(self.record, choices=self.plan.to_json(), searched=searched)
        journal.publish(self.captured.target, record, list(self.sites.values()))


def untuned_subjects(workload: Workload, database: Database) -> list[Subject]:
    subjects = [
        Subject(each, each.graph, workload.rules, queries.current_plan(database, *each.identity))
        for each in workload.graphs
        if each.graph
    ]
    return [subject for subject in subjects if not subject.is_tuned]


def _if_valid(stored: PlanRecord, rules: Rules) -> Plan | None:
    try:
        plan = Plan.from_json(stored.choices)
        plan.rewrites(rules)
    except InvalidPlanError:
        return None
    return plan


def _opaque_sites(graph: Graph) -> list[SiteRecord]:
    nodes = [graph.nodes[index] for index in sorted(graph.live)]
    counts = Counter(
        (node.op, node.opaque)
        for node in nodes
        if node.opaque and node.op != GETITEM
        # Of the many that merely follow, only those that do real work are worth a line.
        if node.opaque != FOLLOWS_OPAQUE or _computes(node.op)
    )
    return [
        SiteRecord(f"{op}/{digest(why)}", operators.short_name(op), count, note=f"skipped: {why}")
        for (op, why), count in counts.items()
    ]


def _computes(name: str) -> bool:
    try:
        return not operators.is_elementwise(operators.resolve(name))
    except LookupError:
        return False
