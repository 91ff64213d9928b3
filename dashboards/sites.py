"""The sites of a step, each with what the plan in force does there."""

from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from tunesmith.dashboards import wording
from tunesmith.dashboards.gains import HANDWRITTEN, Step, kernel_entries
from tunesmith.dashboards.reader import Reader, Row
from tunesmith.storage.ceilings import BANDWIDTH, floor_of
from tunesmith.storage.schema import decisions, plan_sites, plans, tasks, trials

_PINNED = "pinned"  # stock's own launch, kept so that it is not timed again


def sites_of(reader: Reader, step: Step, ceilings: dict[str, float]) -> list[Row]:
    """Those that take the most of a step come first. Times are for one occurrence."""
    graphs = {each["plan_id"]: each for each in step.graphs if each["plan_id"]}
    stored = reader.rows_among(sa.select(plans.c.id, plans.c.choices), plans.c.id, graphs)
    choices = {row["id"]: row["choices"] for row in stored}
    rows = []
    for site in [*_in_graphs(reader, choices), *_in_kernels(reader, choices, step.target)]:
        graph, stock, tuned = graphs[site["plan_id"]], site["stock_seconds"], site["seconds"]
        rows.append(
            {
                "task": site["label"],
                "task_id": site["task_id"],
                "kind": site["kind"],
                "graph": graph["graph"],
                "per_step": graph["per_step"] * site["occurrences"],
                "stock_seconds": stock,
                "seconds": tuned,
                "gain": wording.ratio(stock, tuned),
                "in_use": site["in_use"],
                "note": site["note"],
                **_against_roofline(site, ceilings),
            }
        )
    return sorted(rows, key=lambda row: -row["per_step"] * (row["stock_seconds"] or 0))


def _in_graphs(reader: Reader, choices: dict[int, Any]) -> Iterator[Row]:
    decided = (decisions.c[name] for name in ("task_id", "variant", "seconds", "stock_seconds"))
    query = sa.select(plan_sites, *decided, tasks.c.kind, reader.column(tasks.c.demands))
    query = query.select_from(plan_sites.outerjoin(decisions).outerjoin(tasks))
    for site in reader.rows_among(query.order_by(plan_sites.c.id), plan_sites.c.plan_id, choices):
        plan = choices[site["plan_id"]]
        chosen = plan.get(site["site_key"]) if isinstance(plan, dict) else None
        if not isinstance(chosen, dict) or chosen.get("name") == _PINNED:
            yield site | {"seconds": site["stock_seconds"], "in_use": wording.STOCK}
            continue
        if chosen != site["variant"]:  # the graph had no room for the winner
            site["seconds"] = _seconds_of(reader, site, chosen)
        yield site | {"in_use": wording.variant(chosen)}


def _seconds_of(reader: Reader, site: Row, variant: Any) -> float | None:
    """From its latest final, on the scale of the site's stock."""
    query = sa.select(trials.c.variant, trials.c.seconds, trials.c.stock_seconds)
    query = query.filter_by(task_id=site["task_id"], stage="final", status="ok")
    for trial in reader.rows(query.order_by(trials.c.id.desc()).limit(100)):
        if trial["variant"] == variant:
            gain = wording.ratio(trial["stock_seconds"], trial["seconds"])
            return wording.ratio(site["stock_seconds"], gain)
    return None


def _in_kernels(reader: Reader, choices: dict[int, Any], target: str) -> Iterator[Row]:
    """Calls are recorded for a whole plan, so its sizes share them equally."""
    entries = {plan: kernel_entries(stored) for plan, stored in choices.items()}
    keys = [each["task"] for sizes in entries.values() for each in sizes if each.get("task")]
    query = sa.select(tasks.c.key, tasks.c.id, tasks.c.label).filter_by(target_key=target)
    known = {row["key"]: row for row in reader.rows_among(query, tasks.c.key, keys)}
    for plan, sizes in entries.items():
        timed = sum(bool(each.get("seconds")) for each in sizes) or 1
        for entry in sizes:
            task = known.get(entry.get("task"), {})
            sized = " ".join(f"{name}={size}" for name, size in entry.get("sizes", {}).items())
            yield {
                "plan_id": plan,
                "label": task.get("label") or sized or "any size",
                "task_id": task.get("id"),
                "kind": HANDWRITTEN,
                "occurrences": 1 / timed,
                "stock_seconds": entry.get("stock_seconds"),
                "seconds": next(iter(entry.get("seconds", ())), entry.get("stock_seconds")),
                "in_use": wording.variant(next(iter(entry.get("configs", ())), {})),
                "note": entry.get("note"),
                "demands": None,
            }


def _against_roofline(site: Row, ceilings: dict[str, float]) -> Row:
    demands = site["demands"] or {}
    is_known = demands and demands.keys() <= ceilings.keys()
    floor, bound = floor_of(demands, ceilings) if is_known else (None, None)
    flops = sum(amount for name, amount in demands.items() if name != BANDWIDTH)
    return {
        "bytes": demands.get(BANDWIDTH),
        "flops": flops if demands else None,
        "floor_seconds": floor,
        "bound": bound,
        "stock_share_of_roofline": wording.ratio(floor, site["stock_seconds"]),
        "share_of_roofline": wording.ratio(floor, site["seconds"]),
    }
