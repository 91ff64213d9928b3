"""`tunesmith status`: what is in force, with the numbers that `revoke` takes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from tunesmith.handwritten.stored import kernel_plan
from tunesmith.report.misses import miss_line
from tunesmith.report.tables import table
from tunesmith.report.units import counted, duration, gain, printable, times
from tunesmith.revoking.kernels import decisions_of
from tunesmith.space.ranges import Span
from tunesmith.space.variant import Variant, is_pin
from tunesmith.storage import queries
from tunesmith.storage.database import Database


def status_of(database: Database, most: int) -> dict[str, Any]:
    status = queries.overview(database, most)
    in_graphs = defaultdict(list)
    for each in queries.choices_in(database, [plan["id"] for plan in status["plans"]]):
        with suppress(ValueError):
            if not is_pin(each.site_key, (variant := Variant.from_json(each.variant)).name):
                in_graphs[each.plan_id].append(_decision(each.decision_id, each.label, variant))
    for plan in status["plans"]:
        plan["decisions"] = in_graphs[plan["id"]] or [*_in_kernel(database, plan)]
    return status


def _in_kernel(database: Database, stored: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    if plan := kernel_plan(stored["choices"]):
        for entry, number in decisions_of(database, stored["target_key"], plan):
            site = " ".join(
                f"{name}={value}" for name, value in {**entry.sizes, **plan.key}.items()
            )
            yield _decision(number, site, entry.configs[0])


def _decision(number: int | None, site: str, choice: Variant) -> dict[str, Any]:
    return {"id": number, "site": site, "choice": str(choice)}


def status_view(status: Mapping[str, Any]) -> RenderableType:
    plans = [
        [
            plan["run_id"],
            plan["workload"],
            plan["label"],
            f"{plan['target'].get('model')}, torch {plan['target'].get('torch')}",
            _changes(plan["choices"]),
            times(gain(plan["stock_seconds"], plan["seconds"])),
            "finished" if plan["searched"] else "unfinished",
        ]
        for plan in status["plans"]
    ]
    decisions = [
        [each["id"] or "", plan["workload"], plan["label"], each["site"], each["choice"]]
        for plan in status["plans"]
        for each in plan["decisions"]
    ]
    runs = [
        [
            run["id"],
            f"{run['created']:%Y-%m-%d %H:%M}",
            run["workload"],
            run["trials"],
            duration(run["seconds"]),
            run["ending"] or "running or killed",
        ]
        for run in status["runs"]
    ]
    tables = [
        table(["run", "workload", "graph", "target", "changes", "gain", "search"], plans),
        table(["decision", "workload", "graph", "site", "in use"], decisions),
        table(["run", "started (UTC)", "workload", "trials", "time", "ending"], runs),
    ]
    spaced = (part for each in tables if each.rows for part in (Text(), each))
    missed = [Text(miss_line(miss)) for miss in status["misses"]]
    return Group(Text(printable(_summary(status))), *spaced, *([Text(), *missed] if missed else []))


def _summary(status: Mapping[str, Any]) -> str:
    trials, shown = status["trials"], len(status["plans"])
    by_status = ", ".join(f"{count} {name}" for name, count in sorted(trials.items()))
    more = f". The latest {shown} are shown; --limit N shows more."
    return (
        f"{status['database']}{' (a snapshot)' if status['is_snapshot'] else ''}: "
        f"{counted(status['plans_in_force'], 'plan')}, {counted(status['tasks'], 'task')}, "
        f"{counted(sum(trials.values()), 'trial')}{f' ({by_status})' if trials else ''}"
        f"{more if shown < status['plans_in_force'] else ''}"
    )


def _changes(stored: Any) -> int | str:
    if plan := kernel_plan(stored):
        return sum(bool(entry.configs) for entry in plan.entries)
    _, choices = Span.split_from(stored)
    with suppress(AttributeError):
        return sum(not is_pin(site, choice.get("name")) for site, choice in choices.items())
    return "damaged"
