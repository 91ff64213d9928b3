"""What the plans in force give a workload: the time of a step, before and after.

A step is one call of the graph that takes the most time in all. The other graphs count in
proportion to their calls.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from tunesmith.dashboards import wording
from tunesmith.dashboards.reader import Reader, Row
from tunesmith.storage.forms import having, listed, number, optional, text
from tunesmith.storage.schema import decisions, plan_is_in_force, plan_sites, plans, runs, tasks

OPERATOR, HANDWRITTEN = "site", "triton"  # kinds of task
_IS_ENTRY = having(
    task=optional(text),
    sizes=having(),
    configs=listed(having()),
    seconds=listed(number),
    stock_seconds=optional(number),
    note=optional(text),
)

Place = tuple[str, str]  # a workload, and a target's key


@dataclass(frozen=True)
class Step:
    workload: str
    target: str
    graphs: list[Row]

    def total(self, column: str) -> float | None:
        return sum(each["per_step"] * (each[column] or 0) for each in self.graphs) or None

    @property
    def times(self) -> Row:
        stock, tuned = self.total("stock_seconds"), self.total("seconds")
        return {"stock_seconds": stock, "seconds": tuned, "gain": wording.ratio(stock, tuned)}


def steps_of(reader: Reader, workloads: Collection[str], run: int | None = None) -> list[Step]:
    """One for each target, with the graphs of the latest run there, or of `run`."""
    among = runs.c.workload.in_(workloads) if run is None else runs.c.id == run
    captured = _captured(reader, among)
    in_force = _plans(reader, {key for graphs in captured.values() for key in graphs})
    steps = []
    for (workload, target), graphs in captured.items():
        rows = [_graph(each, in_force.get((key, target))) for key, each in graphs.items()]
        rows.sort(key=lambda row: -(row["calls"] or 1) * (row["stock_seconds"] or 0))
        for row in rows:
            row["per_step"] = (row["calls"] or 1) / (rows[0]["calls"] or 1)
        steps.append(Step(workload, target, rows))
    return steps


def _captured(reader: Reader, among: sa.ColumnElement[bool]) -> dict[Place, dict[str, Row]]:
    graphs, newest = reader.column(runs.c.graphs), sa.func.max(runs.c.id)
    place = runs.c.workload, plans.c.target_key
    published = sa.select(*place, newest.label("id")).join_from(runs, plans).where(among)
    latest = reader.rows(published.group_by(*place))
    recorded = sa.select(newest.label("id")).where(among, graphs.is_not(None))
    ids = [row["id"] for row in latest + reader.rows(recorded.group_by(runs.c.workload))]
    found: dict[Place, dict[str, Row]] = {}
    read = reader.rows_among(sa.select(runs.c.id, runs.c.workload, graphs), runs.c.id, ids)
    for row in sorted(read, key=lambda row: row["id"]):
        found |= _by_place(each | {"workload": row["workload"]} for each in row["graphs"] or ())
    # Runs before format 0003 did not record their graphs, but their plans name them.
    if unknown := {
        row["workload"] for row in latest if (row["workload"], row["target_key"]) not in found
    }:
        named = sa.select(*place, plans.c.graph_key, plans.c.label).join_from(runs, plans)
        rows = reader.rows(named.where(among, runs.c.workload.in_(unknown)).distinct())
        found = _by_place(iter(rows)) | found
    return found


def _by_place(graphs: Iterator[Row]) -> dict[Place, dict[str, Row]]:
    found: dict[Place, dict[str, Row]] = defaultdict(dict)
    for each in graphs:
        known = found[each["workload"], each["target_key"]]
        first = known.setdefault(each["graph_key"], {"label": each["label"], "calls": None})
        if each.get("calls"):  # a kernel's launches at several sizes share a plan
            first["calls"] = (first["calls"] or 0) + each["calls"]
    return dict(found)


def _plans(reader: Reader, keys: set[str]) -> dict[tuple[str, str], Row]:
    is_kernel = plans.c.graph_key.startswith(f"{HANDWRITTEN}/")
    own = (each for each in plans.columns if each.name not in ("choices", "withdrawn"))
    query = sa.select(*own, sa.case((is_kernel, plans.c.choices)).label("choices"))
    rows = reader.rows_among(query.where(plan_is_in_force(reader.format)), plans.c.graph_key, keys)
    # A graph that is left as stock is never timed whole. Leaving it out would overstate the gain.
    seconds = sa.func.sum(plan_sites.c.occurrences * decisions.c.stock_seconds).label("seconds")
    parts = sa.select(plan_sites.c.plan_id, seconds).select_from(
        plan_sites.join(decisions).join(tasks)
    )
    # As an expression, or SQLite would begin with every task of that kind.
    parts = parts.where(tasks.c.kind.concat("") == OPERATOR).group_by(plan_sites.c.plan_id)
    untimed = [row["id"] for row in rows if not row["seconds"]]
    summed = reader.rows_among(parts, plan_sites.c.plan_id, untimed)
    estimates = {row["plan_id"]: row["seconds"] for row in summed}
    for row in rows:
        row["estimate"] = estimates.get(row["id"])
    return {(row["graph_key"], row["target_key"]): row for row in rows}


def _graph(captured: Row, plan: Row | None) -> Row:
    stock = tuned = None
    note = "it has no plan in force"
    if plan:
        # A kernel's plan holds the sum over its sizes.
        sizes = sum(bool(each.get("seconds")) for each in kernel_entries(plan["choices"])) or 1
        stock, tuned = (plan[name] and plan[name] / sizes for name in ("stock_seconds", "seconds"))
        notes = [plan["note"], None if plan["searched"] else "its search is unfinished"]
        if not (stock and tuned):
            stock = tuned = plan["estimate"]
            notes.append("left as stock" + ("; its time is the sum of its sites'" if stock else ""))
        note = "; ".join(filter(None, notes))
    return {
        "graph": captured["label"],
        "calls": captured["calls"],
        "plan_id": plan and plan["id"],
        "run_id": plan and plan["run_id"],
        "stock_seconds": stock,
        "seconds": tuned,
        "gain": wording.ratio(stock, tuned),
        "note": note or None,
    }


def kernel_entries(choices: Any) -> list[Row]:
    """A handwritten kernel's plan has one for each size. Any other plan has none."""
    match choices:
        case {"triton": {"entries": list(entries)}}:
            return [each for each in entries if _IS_ENTRY(each)]
    return []
