"""Made-up results, stored as a tuning run stores them."""

from tunesmith.handwritten.plan import KERNEL, Entry, KernelPlan
from tunesmith.handwritten.stored import DescribedTarget, plan_record
from tunesmith.space.ranges import SizeRange
from tunesmith.space.variant import Variant
from tunesmith.storage import queries, schema
from tunesmith.storage.database import Database
from tunesmith.storage.journal import Journal
from tunesmith.storage.records import (
    DecisionRecord,
    PlanRecord,
    SiteRecord,
    TaskRecord,
    TrialRecord,
)

TARGET = DescribedTarget({"device": "cpu", "model": "a CPU", "torch": "2"})


def variant(name):
    return Variant(name).to_json()


def journal_at(place):
    return Journal(Database(place, writable=True), "train.py")


def tune_graph(place, graph="graph", **winners):
    """One run, with a winner for each site. Returns its decisions' ids."""
    journal, sites = journal_at(place), []
    for site, name in winners.items():
        task = journal.add_task(TARGET, TaskRecord(site, "site", site, {}))
        for tried, status in [("slow", "ok"), ("bad", "wrong"), (name, "ok")]:
            journal.queue_trial(task, TrialRecord("screen", variant(tried), status))
        final = journal.add_trial(task, TrialRecord("final", variant(name), "ok", None, 1.0, 2.0))
        decision = journal.add_decision(DecisionRecord(task, variant(name), "all", final))
        sites.append(SiteRecord(site, site, 1, decision.id))
    choices = {site: variant(name) for site, name in winners.items()}
    journal.publish(TARGET, PlanRecord(graph, graph, choices, "all"), sites)
    journal.end("finished", 1.0)
    return [site.decision_id for site in sites]


def tune_kernel(place, rankings):
    """One run, with configurations' names by size, the best first."""
    journal, entries = journal_at(place), []
    for size, names in rankings.items():
        task = journal.add_task(TARGET, TaskRecord(f"n={size}", KERNEL, "kernel", {}))
        for name in names:
            journal.queue_trial(task, TrialRecord("screen", variant(name), "ok"))
        journal.add_decision(DecisionRecord(task, variant(names[0]), "all"))
        results = tuple(map(Variant, names)), (1.0,) * len(names), 2.0, "listed"
        entries.append(Entry({"n": size}, SizeRange.at((size,)), "", "", f"n={size}", *results))
    plan = kernel_plan(place).with_entries(entries)
    journal.publish(TARGET, plan_record("kernel", "kernel", plan), [])


def kernel_plan(place):
    stored = queries.current_plan(Database(place), TARGET.key, "kernel")
    return KernelPlan.from_json(stored.choices) if stored else KernelPlan({}, {}, "kernel")


def kernel_winners(place):
    entries = kernel_plan(place).entries
    return {entry.point[0]: config.name for entry in entries for config in entry.configs[:1]}


def in_force(place, graph="graph"):
    plan = queries.current_plan(Database(place), TARGET.key, graph)
    return plan and {site: choice["name"] for site, choice in plan.choices.items()}


def everything(place):
    database = Database(place)
    with database.read() as connection:
        return {
            name: connection.execute(database.select(table).order_by(*table.primary_key)).all()
            for name, table in schema.metadata.tables.items()
            if schema.has(table, database.format) and table is not schema.leases
        }
