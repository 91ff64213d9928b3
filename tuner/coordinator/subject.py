"""One captured graph while it is tuned: its plan so far, and what became of each site."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from tunesmith.capture.portions import portions
from tunesmith.capture.workload import CapturedGraph, Workload
from tunesmith.coordinator.leases import plan_lease
from tunesmith.coordinator.made_up import as_made_up, is_made_up
from tunesmith.coordinator.task import Use
from tunesmith.digest import digest
from tunesmith.graph import operators
from tunesmith.graph.ir import FOLLOWS_OPAQUE, GETITEM, Graph
from tunesmith.graph.problem import GraphProblem
from tunesmith.handwritten.plan import NOT_REACHED
from tunesmith.lookup.plan import InvalidPlanError, Plan
from tunesmith.report.result import MINOR
from tunesmith.rules.alternatives import tunable_sites
from tunesmith.rules.registry import Rules
from tunesmith.space.ranges import SizeRange, Span, graph_key_of, range_keys
from tunesmith.space.variant import Variant
from tunesmith.storage import queries
from tunesmith.storage.database import Database
from tunesmith.storage.journal import Journal
from tunesmith.storage.records import PlanRecord, SiteRecord

DROPPED = "dropped: "  # begins the note of a site whose decision lost in the whole graph
FAILED_WHOLE = "in the whole graph, "  # and follows it, if that was wrong or did not run
_LEAST_SHARE = 0.003  # of a graph's time: even at no cost, it would not show above the noise
_FULL_SHARE, _MOST_TOLERANCE = 0.1, 8.0
_SEARCH_VERSION = 2  # raise it when the inner layers gain choices, so that graphs are reopened


class Subject:
    def __init__(
        self,
        captured: CapturedGraph,
        graph: Graph,
        rules: Rules,
        stored: PlanRecord | None,
        span: Span | None = None,
        *,
        values_are_made_up: bool = False,
    ) -> None:
        self.values_are_made_up = values_are_made_up
        self.captured = captured
        self.rules = rules
        self.latest_plan_id = stored and stored.id  # that it has read or published
        if stored and not self._builds_on(stored):
            stored, span = None, None
        self.span = span or _first_span(captured, graph)
        self.may_widen = bool(stored and not stored.searched)  # its walk may have been cut short
        self.set_graph(graph)
        self.problem: GraphProblem | None = None  # the whole graph, once it has been surveyed
        self.unfinished = self._is_concluded = False
        self._searched = digest([(t.site.key, t.space.key) for t in self.tunable], _SEARCH_VERSION)
        self.plan = Plan()
        self.pins: dict[str, Variant] = {}  # stock's own choices, once the last layer has them
        self.record = PlanRecord(captured.key, captured.name, {})
        self.ceilings: set[str] = set()  # the names of those that limit its tasks
        self.dropped_elsewhere: dict[int | None, str] = {}  # why, by decision
        if stored and (plan := _if_valid(stored, rules)):
            self.plan, self.record = plan, replace(stored, note=None)

    def _builds_on(self, stored: PlanRecord) -> bool:
        """If not, the plan's decisions are still at hand, and must win a place again."""
        return self.values_are_made_up or not is_made_up(stored.note)

    @property
    def lease(self) -> str:
        return plan_lease(self.captured.target.key, self._whole_key)

    @property
    def _whole_key(self) -> str:
        return graph_key_of(self.captured.key)

    def catch_up(self, database: Database) -> None:
        """Go on from what another job has published meanwhile."""
        if self.span and self._newer_plan(database):
            self._make_way(database)
        if not ((stored := self._newer_plan(database)) and self._builds_on(stored)):
            return
        span, choices = Span.split_from(stored.choices)
        if (span and span.hints) == (self.span and self.span.hints) and (
            plan := _if_valid(stored := replace(stored, choices=choices), self.rules)
        ):
            self.plan, self.record, self.span, self.latest_plan_id = plan, stored, span, stored.id
            self.accept_drops(database, DROPPED)
            if self.is_tuned:
                self.unfinished, self._is_concluded = False, True

    def accept_drops(self, database: Database, kind: str) -> None:
        """Those of the stored plan that it goes on from, whose notes begin with `kind`."""
        for site in queries.sites_of(database, self.record) if self.record.id else ():
            if site.note and site.note.startswith(kind):
                self.dropped_elsewhere[site.decision_id] = site.note

    def _newer_plan(self, database: Database) -> PlanRecord | None:
        stored = queries.current_plan(database, *self.captured.identity)
        return stored if stored and stored.id != self.latest_plan_id else None

    def _make_way(self, database: Database) -> None:
        """Another job may have put other sizes in the place that this range was to have."""
        assert self.span
        taken = queries.current_plans(
            database, self.captured.target.key, range_keys(self._whole_key)
        )
        key = self.span.key_among({k: plan.choices for k, plan in taken.items()}, self.captured.key)
        self.captured = replace(self.captured, key=key)
        self.record = replace(self.record, graph_key=key)

    def set_graph(self, graph: Graph) -> None:
        self.graph = graph
        self.tunable = tunable_sites(graph, self.rules, self.captured.options)
        self.sites = {site.site_key: site for site in _opaque_sites(graph)}

    def reopen(self) -> None:
        self.unfinished = self._is_concluded = False

    @property
    def is_tuned(self) -> bool:
        return self.record.searched == self._searched

    @property
    def new_pins(self) -> dict[str, Variant]:
        """A dynamic graph keeps stock's code beside its plan's, so pins alone would only cost."""
        if self.span and not self.plan.changes:
            return {}
        return {key: pin for key, pin in self.pins.items() if key not in self.plan.choices}

    def worth_tuning(
        self, uses: list[Use], total_seconds: float, least_share: float = _LEAST_SHARE
    ) -> list[Use]:
        """List them all among its sites, and return those that are not too small."""
        uses = sorted(uses, key=lambda use: -use.seconds)
        seconds: dict[str, float] = defaultdict(float)  # sites that differ can share a task
        for use in uses:
            seconds[use.task.record.key] += use.seconds
            label = use.task.record.label
            self.ceilings.update(use.task.record.demands or ())
            self.sites[use.site_key] = SiteRecord(use.site_key, label, use.occurrences, note=MINOR)
        worthy = []
        for use in uses:
            if (share := seconds[use.task.record.key] / (total_seconds or 1)) >= least_share:
                # The smaller its part, the more a trial must promise.
                tolerance = min(max(_FULL_SHARE / share, 1.0), _MOST_TOLERANCE)
                task = replace(use.task, tolerance=tolerance)
                if (former := self.captured.former.get(use.site_key)) and task.holds(former):
                    task = replace(task, required=(former, *task.required))
                worthy.append(replace(use, task=task))
        self.explain((use.site_key for use in worthy), NOT_REACHED)
        return worthy

    def explain(self, site_keys: Iterable[str], note: str | None) -> None:
        for key in site_keys:
            self.sites[key] = replace(self.sites[key], note=note)

    def remark(self, note: str) -> None:
        self.record = replace(self.record, note=note)

    def publish(self, journal: Journal, *, last: bool) -> None:
        searched = self._searched if last and not self.unfinished else None
        # Its lease may have lapsed, and neither its other ranges nor a stopped job wait for that.
        if self.span and self._newer_plan(journal.database):
            self._make_way(journal.database)
        newer = self._newer_plan(journal.database)
        if newer and newer.searched == self._searched and not searched:
            self.catch_up(journal.database)
            if self.is_tuned:
                return
        choices = self.span.stored_with(self.plan.to_json()) if self.span else self.plan.to_json()
        record = replace(self.record, choices=choices, searched=searched)
        if self.values_are_made_up:
            record = replace(record, note=as_made_up(record.note))
        sites = list(self.sites.values())
        self.latest_plan_id = journal.publish(self.captured.target, record, sites)
        self._is_concluded = last

    def publish_unfinished(self, journal: Journal) -> None:
        """Where work ends in the middle of a layer. One that was never surveyed has no news."""
        self.unfinished |= not self._is_concluded
        if self.problem and not (self._is_concluded or self._newer_plan(journal.database)):
            self.publish(journal, last=False)


def untuned_subjects(workload: Workload, database: Database) -> list[Subject]:
    subjects = [
        Subject(
            portion.captured,
            portion.captured.graph,
            workload.rules,
            portion.stored,
            portion.span,
            values_are_made_up=workload.values_are_made_up,
        )
        for each in workload.graphs
        for portion in portions(each, database)
        if portion.captured.graph
    ]
    for subject in subjects if workload.values_are_made_up else ():
        subject.accept_drops(database, DROPPED + FAILED_WHOLE)  # real values may have shown it
    untuned = (_at_known_sizes(subject) for subject in subjects if not subject.is_tuned)
    return [subject for subject in untuned if subject]


def _first_span(captured: CapturedGraph, graph: Graph) -> Span | None:
    if captured.seen is None:
        return None
    hints, seen = tuple(map(int, graph.sizes)), captured.seen.range
    return Span(hints, seen, SizeRange.at(hints[: len(seen.low)]))


def _at_known_sizes(subject: Subject) -> Subject | None:
    """A range is searched afresh if this run made no call like the one that it was begun with."""
    seen, span = subject.captured.seen, subject.span
    if not (seen and span) or any(each.point == span.hints for each in seen.examples.values()):
        return subject
    # A run that saw only part of the range must not replace a plan for all of it.
    is_narrower = max(map(seen.range.gap_to, [span.seen.low, span.seen.high])) > 2
    if not seen.examples or (is_narrower and subject.plan.choices):
        return None
    captured = subject.captured.at_typical_sizes()
    assert captured.graph
    afresh = Subject(captured, captured.graph, subject.rules, None)
    afresh.values_are_made_up = subject.values_are_made_up
    afresh.latest_plan_id = subject.latest_plan_id
    return afresh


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
