"""A comparison of measurements, as the rows and columns of a table."""

from tunesmith.dashboards import columns, wording
from tunesmith.dashboards.comparison import Change, Ratio
from tunesmith.dashboards.reader import Row
from tunesmith.dashboards.view import Column


def ratio_row(ratio: Ratio | None) -> Row:
    values = (ratio.value, ratio.low, ratio.high) if ratio else (None, None, None)
    return dict(zip(("ratio", "low_ratio", "high_ratio"), values, strict=True))


def change_row(change: Change) -> Row:
    return {
        "case": change.case_name,
        "direction": change.direction,
        "provider": change.provider,
        "before_seconds": change.before_seconds,
        "after_seconds": change.after_seconds,
        **ratio_row(change.ratio),
        "verdict": change.verdict,
        "reason": change.reason,
    }


def ratio_interval(row: Row) -> str | None:
    return row["low_ratio"] and f"{row['low_ratio']:.2f} to {row['high_ratio']:.2f}"


def ratio_column(title: str) -> Column:
    return Column("ratio", title, wording.times, "number", detail=ratio_interval)


def change_columns(before: str, after: str) -> list[Column]:
    return [
        columns.CASE,
        Column("provider", "Provider", style="name", detail=lambda row: row["reason"]),
        columns.time("before_seconds", before),
        columns.time("after_seconds", after),
        ratio_column(f"{after} / {before}"),
        columns.state("verdict", "Verdict"),
    ]
