"""Benchmark runs and their measurements as flat rows, for pages and for frames alike."""

from functools import partial

import sqlalchemy as sa

from tunesmith.dashboards import records, wording
from tunesmith.dashboards.reader import Reader, Row, Stored
from tunesmith.dashboards.view import Choice, Parameters, RequestError, address
from tunesmith.storage.benchmarks import IS_FINISHED
from tunesmith.storage.schema import benchmarks, measurements

NONE_FINISHED = "No run of it has finished. Only those are compared."


def benchmarks_where(reader: Reader, *conditions: records.Condition) -> Stored:
    count = sa.select(sa.func.count()).where(measurements.c.benchmark_id == benchmarks.c.id)
    counts = count.label("measurements"), count.where(measurements.c.status != "ok").label("failed")
    query = sa.select(benchmarks, *counts).where(*conditions)
    return Stored(reader, query, benchmarks.c.id, lambda rows: [*map(_benchmark, rows)])


def _benchmark(row: Row) -> Row:
    return {
        **_named(row["id"], row),
        "state": row["ending"] or records.UNKNOWN,
        **{name: row[name] for name in ("seconds", "measurements", "failed")},
    }


def _named(number: int, row: Row) -> Row:
    return {
        "benchmark_id": number,
        "started": row["created"],
        "suite": row["suite"],
        "label": row["label"],
        "commit": row["git_commit"],
    }


def measurements_where(reader: Reader, *conditions: records.Condition) -> Stored:
    of_run = benchmarks.c["created", "suite", "label", "git_commit"]
    query = sa.select(measurements, *of_run).join(benchmarks).where(*conditions)
    return Stored(reader, query, measurements.c.id, partial(_flat, records.targets_in(reader)))


def _flat(targets: dict[str, Row], rows: list[Row]) -> list[Row]:
    return [
        {
            **_named(row["benchmark_id"], row),
            **records.target_named(targets, row["target_key"]),
            "case": row["case_name"],
            **{name: row[name] for name in _AS_STORED},
            "gb_per_second": wording.ratio(row["bytes"], (row["seconds"] or 0) * 1e9),
            "tflops": wording.ratio(row["flops"], (row["seconds"] or 0) * 1e12),
            "share_of_roofline": wording.ratio(row["floor_seconds"], row["seconds"]),
        }
        for row in rows
    ]


_AS_STORED = (
    *("parameters", "direction", "provider", "status", "reason"),
    *("seconds", "low_seconds", "high_seconds", "peak_bytes", "compile_seconds"),
)


def targets_of(reader: Reader, suite: str) -> dict[str, str]:
    """The titles of those that it has a finished run on, by key, the latest first."""
    key, own = measurements.c.target_key, benchmarks.c.suite == suite
    if not (reader.has(benchmarks) and reader.first(sa.select(benchmarks.c.id).where(own))):
        raise RequestError(f"No suite named {suite} has been measured.")
    query = sa.select(key).join(benchmarks).where(own, IS_FINISHED).group_by(key)
    rows = reader.rows(query.order_by(sa.func.max(benchmarks.c.created).desc()))
    return records.target_options(records.targets_in(reader), (row["target_key"] for row in rows))


def direction_of(parameters: Parameters, directions: set[str]) -> Choice:
    options = {name: wording.direction(name) for name in sorted(directions, reverse=True)}
    return parameters.choice("direction", "Direction", options)


def links_of(suite: str) -> dict[str, str]:
    return {
        "History": address("history", suite=suite),
        "Two targets side by side": address("targets", suite=suite),
    }
