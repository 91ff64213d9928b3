"""Reading from the database what a compile of each captured graph would get, and why."""

from tunesmith.capture.portions import Portion, portions
from tunesmith.capture.workload import CapturedGraph, Workload
from tunesmith.lookup.plan import InvalidPlanError, Plan
from tunesmith.report.kernels import kernel_reports
from tunesmith.report.no_plan import why_no_plan
from tunesmith.report.rejections import rejections_in
from tunesmith.report.result import GraphReport, SiteReport
from tunesmith.report.units import gain
from tunesmith.rules.alternatives import tunable_sites
from tunesmith.rules.registry import Rules
from tunesmith.space.variant import STOCK, name_of
from tunesmith.storage import queries
from tunesmith.storage.database import Database
from tunesmith.storage.records import DecisionRecord, SiteRecord


def graph_reports(database: Database | None, workload: Workload) -> list[GraphReport]:
    """Of its graphs, and then of its handwritten kernels."""
    graphs = [
        _graph_report(database, portion, workload.rules)
        for captured in workload.graphs
        for portion in (portions(captured, database) if database else [Portion(captured)])
    ]
    return graphs + kernel_reports(database, workload.kernels)


def _graph_report(database: Database | None, portion: Portion, rules: Rules) -> GraphReport:
    captured, stored = portion.captured, portion.stored
    heading = (captured.name, captured.key, captured.target.device, captured.calls)

    def miss(why: str) -> GraphReport:
        tunable = tunable_sites(captured.graph, rules, captured.options) if captured.graph else []
        sites = [SiteReport(t.site.label, len(t.nodes), False, str(STOCK)) for t in tunable]
        return GraphReport(*heading, False, why, sites)

    if captured.skipped:
        return miss(f"skipped: {captured.skipped}")
    if database is None:
        return miss("the database does not exist yet")
    if stored is None:
        return miss(why_no_plan(database, captured.target, captured.key) or _untuned(captured))
    try:
        plan = Plan.from_json(stored.choices)
        plan.rewrites(rules)
    except InvalidPlanError as error:
        return miss(f"its plan cannot be used: {error}")
    decisions = queries.decisions_of(database, stored)
    sites = [
        _site_report(database, site, decisions.get(site.decision_id), plan)
        for site in queries.sites_of(database, stored)
    ]
    note = "; ".join(filter(None, [_coverage(portion, plan), stored.note])) or None
    return GraphReport(*heading, True, note, sites, stored.stock_seconds, stored.seconds)


def _coverage(portion: Portion, plan: Plan) -> str | None:
    seen, span = portion.captured.seen, portion.span
    if not (seen and span and span.seen.low):
        return None
    tuned = f"dynamic sizes {span.seen}, timed at {span.start}"
    if not plan.changes:
        return tuned
    inside = seen.only(span.won.__contains__).calls.total()
    return f"{tuned}; the plan wins for {span.won}, which {inside} of these calls are in"


def _untuned(captured: CapturedGraph) -> str:
    if captured.seen:
        return f"it has not been tuned for the dynamic sizes {captured.seen.range}"
    return "it has not been tuned with these operators, sizes, types and options"


def _site_report(
    database: Database, site: SiteRecord, decision: DecisionRecord | None, plan: Plan
) -> SiteReport:
    choice = str(plan.changes.get(site.site_key, STOCK))
    if decision is None:
        hit = site.site_key in plan.choices
        return SiteReport(site.label, site.occurrences, hit, choice, note=site.note)
    return SiteReport(
        site.label,
        site.occurrences,
        True,
        choice,
        name_of(decision.variant),
        decision.stock_seconds,
        decision.seconds,
        gain(decision.stock_seconds, decision.seconds),
        "; ".join(filter(None, [decision.note, site.note])) or None,
        rejections_in(database, decision.task_id),
    )
