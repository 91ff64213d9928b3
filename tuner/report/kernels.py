"""Reading from the database what each launch of a handwritten kernel would get, and why."""

from collections import defaultdict
from collections.abc import Sequence

from tunesmith.handwritten import stored
from tunesmith.handwritten.captured import CapturedLaunch
from tunesmith.handwritten.plan import NOT_REACHED, Entry, KernelPlan, usable
from tunesmith.handwritten.site import Site
from tunesmith.report.no_plan import why_no_plan
from tunesmith.report.rejections import rejections_in
from tunesmith.report.result import GraphReport, Rejection, SiteReport
from tunesmith.report.units import gain
from tunesmith.space.ranges import SizeRange
from tunesmith.space.variant import STOCK
from tunesmith.storage import queries
from tunesmith.storage.database import Database
from tunesmith.workers.errors import TrialError

_KEPT_TO_LIST = "kept to its list, as the program may launch other kernels with its best_config"


def kernel_reports(
    database: Database | None, launches: Sequence[CapturedLaunch]
) -> list[GraphReport]:
    """One for each kernel, with a site for each launch that capture kept."""
    by_kernel = defaultdict(list)
    for captured in launches:
        by_kernel[captured.site.identity, captured.site.target].append(captured)
    return [_kernel_report(database, group) for group in by_kernel.values()]


def _kernel_report(database: Database | None, launches: list[CapturedLaunch]) -> GraphReport:
    launches = sorted(launches, key=lambda each: (str(each.site.key), each.site.point))
    site = launches[0].site
    sites = [_site_report(database, captured) for captured in launches]
    hits = [each for each in sites if each.hit]
    return GraphReport(
        site.name,
        site.identity,
        site.target.device,
        sum(each.occurrences for each in sites),
        len(hits) == len(sites),
        None,
        sites,
        sum((each.stock_seconds or 0) * each.occurrences for each in hits) or None,
        sum((each.seconds or 0) * each.occurrences for each in hits) or None,
        kind="kernel",
    )


def _site_report(database: Database | None, captured: CapturedLaunch) -> SiteReport:
    site = captured.site

    def miss(why: str, rejected: Sequence[Rejection] = ()) -> SiteReport:
        choice = "default" if site.is_declared else STOCK.name
        return SiteReport(site.label, captured.calls, False, choice, note=why, rejected=[*rejected])

    if captured.skipped:
        return miss(f"skipped: {captured.skipped}")
    if database is None:
        return miss("the database does not exist yet")
    try:
        choices = captured.choices()
    except TrialError as error:
        return miss(f"skipped: {error}")
    plan = stored.current_plan(database, site)
    entries = list(plan.covering(site.point, site.constants))
    for entry, variant, scope in usable(entries, choices, site.constants):
        if scope == "extents" and entry.extents != captured.extents:
            continue
        kept = _KEPT_TO_LIST if captured.is_passed_on else None
        seconds = entry.seconds[entry.configs.index(variant)]
        return SiteReport(
            site.label,
            captured.calls,
            True,
            str(variant),
            str(variant),
            entry.stock_seconds,
            seconds,
            gain(entry.stock_seconds, seconds),
            "; ".join(filter(None, [_coverage(site, entry, scope), kept, entry.note])) or None,
            _rejections(database, site, entry),
        )
    if entries:
        closed = "its stored configurations are not open to this launch"
        why = entries[0].note or (closed if entries[0].configs else NOT_REACHED)
        return miss(why, _rejections(database, site, entries[0]))
    return miss(_why_no_entry(database, site, plan))


def _coverage(site: Site, entry: Entry, scope: str) -> str | None:
    if scope == "extents":
        return "for exactly these sizes"
    if entry.point != site.point:
        return f"tuned at {SizeRange.at(entry.point)}"
    return f"for {entry.covers}" if entry.covers != SizeRange.at(entry.point) else None


def _rejections(database: Database, site: Site, entry: Entry) -> list[Rejection]:
    """Wrong results first: most of the rest did not fit the device."""
    task_id = entry.task and queries.task_id(database, site.target.key, entry.task)
    rejected = rejections_in(database, task_id) if task_id else []
    return sorted(rejected, key=lambda each: each.status != "wrong")


def _why_no_entry(database: Database, site: Site, plan: KernelPlan) -> str:
    if plan.entries:
        tuned = ", ".join(dict.fromkeys(str(entry.covers) for entry in plan.entries))
        return f"it was tuned for other sizes: {tuned}"
    if why := why_no_plan(database, site.target, site.plan_key):
        return why
    namesakes = [each.plan for each in stored.kernel_plans(database, site.name)]
    same = [each for each in namesakes if each.identity == site.identity]
    if namesakes and not same:
        return "its source, or a function or constant that it uses, has changed since it was tuned"
    if any((each.key, each.dtypes) == (site.key, site.dtypes) for each in same):
        return "its configurations have changed since it was tuned"
    return "it has not been tuned with this key and these types"
