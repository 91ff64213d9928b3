"""Writing, finding and merging benchmark runs."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from tunesmith.storage import schema
from tunesmith.storage.database import Database
from tunesmith.storage.inserts import add_target, insert, without_id
from tunesmith.storage.records import Target
from tunesmith.storage.schema import benchmarks, measurements, targets

Row = dict[str, Any]

# Only such a run is compared: any other may lack cells, or have one pass of each.
IS_FINISHED = benchmarks.c.ending == "finished"


class BenchmarkLog:
    """The record of one run of a suite. Each call commits."""

    def __init__(
        self, database: Database, suite: str, label: str | None, git_commit: str | None
    ) -> None:
        self._database = database
        self._ids: dict[tuple[str, str, str], int] = {}
        with database.write() as connection:
            self.id = insert(
                connection, benchmarks, suite=suite, label=label, git_commit=git_commit
            )

    def put(self, target: Target, rows: Sequence[Mapping[str, Any]]) -> None:
        """A row replaces the earlier one for its case, direction and provider."""
        place, new = {"benchmark_id": self.id, "target_key": target.key}, {}
        with self._database.write() as connection:
            add_target(connection, target)
            for row in rows:
                cell = row["case_name"], row["direction"], row["provider"]
                if cell in self._ids:
                    connection.execute(measurements.update().filter_by(id=self._ids[cell]), row)
                else:
                    new[cell] = insert(connection, measurements, **place, **row)
        self._ids |= new

    def end(self, ending: str, seconds: float) -> None:
        with self._database.write() as connection:
            run = benchmarks.update().filter_by(id=self.id)
            connection.execute(run.values(ending=ending, seconds=seconds))


def runs_where(
    database: Database, *where: sa.ColumnElement[bool], limit: int | None = None
) -> list[Row]:
    """The latest first."""
    query = sa.select(benchmarks).where(*where).order_by(benchmarks.c.id.desc())
    return _rows(database, query.limit(limit))


def benchmarked_targets(database: Database) -> dict[str, dict[str, Any]]:
    """Their descriptions, by key."""
    used = sa.select(targets).where(targets.c.key.in_(sa.select(measurements.c.target_key)))
    return {row["key"]: row["description"] for row in _rows(database, used)}


def latest_measurements(database: Database, *where: sa.ColumnElement[bool]) -> list[Row]:
    """Each cell's latest among those that meet `where`, with its run's suite, label and commit."""
    cell = measurements.c["target_key", "case_name", "direction", "provider"]
    # By time, since a run that was imported has a later id than its age deserves.
    age = sa.func.row_number().over(
        partition_by=[benchmarks.c.suite, *cell],
        order_by=[benchmarks.c.created.desc(), measurements.c.id.desc()],
    )
    ranked = (
        sa.select(measurements.c.id, age.label("age")).join(benchmarks).where(*where).subquery()
    )
    query = (
        sa.select(measurements, *benchmarks.c["suite", "label", "git_commit"])
        .join(benchmarks)
        .where(measurements.c.id.in_(sa.select(ranked.c.id).where(ranked.c.age == 1)))
    )
    return _rows(database, query.order_by(measurements.c.id))


def _rows(database: Database, query: sa.Select[Any]) -> list[Row]:
    if not schema.has(benchmarks, database.format):
        return []
    with database.read() as connection:
        return [*map(dict, connection.execute(query).mappings())]


def merge_benchmarks(source: Database, reader: sa.Connection, writer: sa.Connection) -> int:
    """Add the runs that `reader` has and `writer` lacks, after their targets. Returns how many.

    A run that was still going when it last came is replaced by its later state.
    """
    if not schema.has(benchmarks, source.format):
        return 0
    known = {(run.created, run.suite): run for run in writer.execute(sa.select(benchmarks))}
    added = 0
    with source.explained():
        theirs = reader.execute(sa.select(benchmarks).order_by(benchmarks.c.id)).mappings().all()
    for run in theirs:
        ours = known.get((run["created"], run["suite"]))
        if ours and ours.ending:
            continue
        with source.explained():
            rows = _measurements_of(reader, run["id"])
        if ours is None:
            run_id = insert(writer, benchmarks, **without_id(run))
            added += 1
        elif run["ending"] or _progress(rows) > _progress(_measurements_of(writer, ours.id)):
            run_id = ours.id
            writer.execute(benchmarks.update().filter_by(id=run_id), without_id(run))
            writer.execute(measurements.delete().filter_by(benchmark_id=run_id))
        else:
            continue
        if rows:
            writer.execute(measurements.insert(), [row | {"benchmark_id": run_id} for row in rows])
    return added


def _measurements_of(connection: sa.Connection, run_id: int) -> list[Row]:
    query = sa.select(measurements).filter_by(benchmark_id=run_id).order_by(measurements.c.id)
    return [*map(without_id, connection.execute(query).mappings())]


def _progress(rows: Sequence[Row]) -> int:
    return sum(1 + len(row["samples"] or ()) for row in rows)
