"""Before format 0004 a miss was a task, which held a plan's key and one point of sizes."""

from typing import Any

import sqlalchemy as sa

from tunesmith.storage.records import MISS
from tunesmith.storage.schema import now, tasks

IS_MISS = sa.column("kind") == MISS
UNDEFINED = "it was recorded without a definition"


def early_misses(connection: sa.Connection) -> list[dict[str, Any]]:
    """As rows of `misses`."""
    query = sa.select(tasks.c.key, tasks.c.target_key, tasks.c.label, tasks.c.definition)
    rows: dict[tuple[str, str], dict[str, Any]] = {}
    for key, target, label, stored in connection.execute(query.where(IS_MISS).order_by(tasks.c.id)):
        match stored:
            case {"graph": str(key), "sizes": list(point)}:
                pass
            case _:
                point = []
        is_kernel = key.startswith("triton/")
        key = f"{key}{point}" if is_kernel else key
        first = {"key": key, "target_key": target, "kind": "kernel" if is_kernel else "graph"}
        first |= {"label": label, "workload": "", "sizes": [], "weight": 0, "count": 0}
        first |= {"created": now(), "last_seen": now(), "state": "waiting", "note": UNDEFINED}
        row = rows.setdefault((key, target), first | {"definition": None})
        row["count"] += 1
        row["sizes"] += [point] if point else []
    return list(rows.values())
