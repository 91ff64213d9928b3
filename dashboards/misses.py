"""What lookups asked for and did not find."""

from tunesmith.dashboards import columns, records, wording
from tunesmith.dashboards.reader import Reader
from tunesmith.dashboards.view import Column, Listed, Section
from tunesmith.storage.misses import in_states
from tunesmith.storage.schema import misses

_COLUMNS = (
    Column("graph", "Graph or kernel", style="name", detail=lambda row: row["note"]),
    Column("sizes", "Sizes", lambda sizes: wording.shortened(sizes, 60)),
    columns.DEVICE,
    columns.state("state", "State"),
    columns.number("count", "Misses"),
    Column("last_seen", "Last seen", wording.moment),
)


def misses_section(reader: Reader, workload: str | None = None) -> Section:
    targets, is_all = records.targets_in(reader), workload is None
    rows = [
        {
            "workload": miss.workload or None,
            "graph": miss.label,
            "kind": miss.kind,
            "sizes": ", ".join(" by ".join(map(str, point)) for point in miss.sizes) or None,
            **records.target_named(targets, miss.target_key),
            "state": miss.state,
            "count": miss.count,
            "last_seen": miss.last_seen if reader.has(misses) else None,
            "note": miss.note,
        }
        for miss in in_states(reader, ["pending", "waiting"])
        if miss.count and workload in (None, miss.workload)
    ]
    return Section(
        "misses",
        "Misses",
        "Compiles that found no plan and ran as stock. `tunesmith tune --pending` tunes them.",
        Listed(rows),
        (columns.WORKLOAD, *_COLUMNS) if is_all else _COLUMNS,
        if_empty=None if is_all else "No miss is waiting to be tuned.",
        page_size=10,
    )
