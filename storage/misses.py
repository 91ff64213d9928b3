"""What lookups missed, and the definitions by which anything can be tuned without its script."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa

from tunesmith.storage import location, schema
from tunesmith.storage.columns import from_strict_json
from tunesmith.storage.database import Database
from tunesmith.storage.early_misses import UNDEFINED, early_misses
from tunesmith.storage.inserts import add_target, insert_if_new
from tunesmith.storage.records import Target
from tunesmith.storage.schema import misses, plans, targets

Kind = Literal["graph", "kernel"]
State = Literal["pending", "tuned", "waiting"]
Standing = Literal["unrecordable", "known", "new"]
Point = Sequence[int]

MOST_BYTES = 16 << 20  # of a definition; a graph takes about 200 for each operator
MOST_UNTUNED = 10_000  # rows; a program whose sizes never repeat must not fill the disk
_MOST_POINTS = 64
_MAY_WRITE = sa.text(
    "SELECT has_table_privilege('misses', 'INSERT') AND has_table_privilege('misses', 'UPDATE')"
    " AND current_setting('transaction_read_only') = 'off'"
)
_DEFINED = sa.select(misses.c.id).where(
    misses.c.key == sa.bindparam("key"),
    misses.c.target_key == sa.bindparam("target_key"),
    misses.c.definition.is_not(None),
)
_CONTENTS = sa.select(*(each for each in misses.c if each.name != "id"))
_UNTUNED = sa.select(sa.func.count()).where(misses.c.state.in_(["pending", "waiting"]))


@dataclass(frozen=True)
class Definition:
    data: Any = None
    weight: float = 0
    obstacle: str | None = None  # why only a capture can tune it

    def to_json(self) -> Any:
        return {"obstacle": self.obstacle} if self.obstacle else self.data


@dataclass(frozen=True)
class Sighting:
    target: Target
    key: str
    kind: Kind
    label: str
    workload: str
    count: int = 1
    sizes: Sequence[Point] = ()
    definition: Definition | None = None  # if its row may lack one
    measured: int | None = None  # how many of a point's numbers are sizes, if not all


@dataclass(frozen=True)
class Miss:
    """A row, but for its definition."""

    key: str
    target_key: str
    kind: Kind
    label: str
    workload: str
    sizes: Any
    weight: float
    count: int
    last_seen: datetime
    state: State
    note: str | None
    target: Any  # its description

    @property
    def value(self) -> float:
        return max(self.count, 1) * self.weight


def plan_key_of(miss_key: str) -> str:
    """A kernel's miss has its sizes after it."""
    return miss_key.partition("[")[0]


def may_record(database: Database) -> bool:
    # An older format is not taken from its readers.
    if database.is_snapshot or database.format != schema.REVISIONS[-1]:
        return False
    if file := location.file_of(database.url):
        return os.access(file, os.W_OK) and os.access(file.parent, os.W_OK)
    with database.read() as connection:
        return bool(connection.scalar(_MAY_WRITE))


def standing(database: Database, target_key: str, key: str) -> Standing:
    """Whether a lookup should count a miss, and define it too. This writes nothing."""
    if not may_record(database):
        return "unrecordable"
    with database.read() as connection:
        if connection.scalar(_DEFINED, {"key": key, "target_key": target_key}):
            return "known"
        return "new" if connection.execute(_UNTUNED).scalar_one() < MOST_UNTUNED else "unrecordable"


def record(database: Database, sightings: Iterable[Sighting], state: State = "pending") -> None:
    """In one transaction. As "tuned", they are what a job has published plans for."""
    with database.write() as connection:
        # In one order, so that two writers' row locks cannot cross.
        for each in sorted(sightings, key=lambda each: (each.target.key, each.key)):
            _record(connection, each, state)


def _record(connection: sa.Connection, seen: Sighting, state: State) -> None:
    place = {"key": seen.key, "target_key": seen.target.key}
    sizes = sa.select(_text("sizes")).where(_is(place)).with_for_update()
    if (stored := connection.scalar(sizes)) is None:
        _add(connection, seen)
        stored = connection.scalar(sizes)
    changes: dict[str, Any] = {"count": misses.c["count"] + seen.count}
    # The rest may be data, as a token is. One example of it is all that a job needs.
    points = reversed([*_points(_parsed(stored)), *seen.sizes])
    changes["sizes"] = _thinned({tuple(each[: seen.measured]): each for each in points}.values())
    changes["state"] = sa.case((misses.c.state == "tuned", state), else_=misses.c.state)
    if state == "pending":
        changes["last_seen"] = schema.now()
    if definition := seen.definition:
        obstacle = definition.obstacle if state == "pending" else None
        changes |= {"state": "waiting" if obstacle else state, "note": obstacle}
        changes |= {"definition": definition.to_json(), "weight": definition.weight}
    connection.execute(misses.update().where(_is(place)).values(changes))


def _add(connection: sa.Connection, seen: Sighting) -> None:
    add_target(connection, seen.target)
    row = {name: getattr(seen, name) for name in ("key", "kind", "label", "workload")}
    row |= {"target_key": seen.target.key, "sizes": [], "weight": 0, "count": 0}
    row |= {"last_seen": schema.now(), "state": "waiting", "note": UNDEFINED}
    insert_if_new(connection, misses, [row])


def _text(name: str) -> sa.ColumnElement[str]:
    """So that a row of damaged JSON does not fail the query for all."""
    return sa.cast(misses.c[name], sa.Text).label(name)


def _readable(name: str) -> sa.ColumnElement[Any]:
    """SQLite lets any column hold any type."""
    column = misses.c[name]
    return column if name == "last_seen" else sa.cast(column, column.type).label(name)


def _parsed(text: str | None) -> Any:
    try:
        return from_strict_json(text or "null")
    except (ValueError, RecursionError):
        return None


def _points(stored: Any) -> list[Point]:
    lists = [each for each in stored if type(each) is list] if type(stored) is list else []
    return [each for each in lists if all(type(size) is int for size in each)]


def _thinned(points: Iterable[Point]) -> list[Point]:
    """The least and the greatest in each power of two."""
    cells = defaultdict(list)
    for point in map(list, points):
        cells[tuple(size.bit_length() for size in point)].append(point)
    kept = sorted({tuple(end(cell)) for cell in cells.values() for end in (min, max)})
    step = max((len(kept) - 1) / (_MOST_POINTS - 1), 1)
    return [list(kept[round(at * step)]) for at in range(min(len(kept), _MOST_POINTS))]


def in_states(database: Database, states: Collection[State], most: int | None = None) -> list[Miss]:
    """The most valuable first."""
    names = [field.name for field in fields(Miss) if field.name not in ("sizes", "target")]
    query = sa.select(*map(_readable, names), _text("sizes"))
    query = query.add_columns(sa.cast(targets.c.description, sa.Text).label("target")).join(targets)
    query = query.where(misses.c.state.in_(states))
    count = sa.case((misses.c["count"] > 1, misses.c["count"]), else_=1)
    query = query.order_by((count * misses.c.weight).desc(), misses.c.id)
    with database.read() as connection:
        if schema.has(misses, database.format):
            limit = None if most is None else sa.literal(most, sa.BigInteger)
            rows = [*map(dict, connection.execute(query.limit(limit)).mappings())]
            for row in rows:
                row |= {"sizes": _parsed(row["sizes"]), "target": _parsed(row["target"])}
        else:
            described = {row.key: row.description for row in connection.execute(sa.select(targets))}
            early = [row for row in early_misses(connection) if row["state"] in states][:most]
            rows = [row | {"target": described.get(row["target_key"])} for row in early]
    return [
        Miss(**{name: row[name] for name in [*names, "target"]}, sizes=_points(row["sizes"]))
        for row in rows
    ]


def definition_of(database: Database, miss: Miss) -> Any:
    """Raises ValueError for one that is too long, or is no JSON."""
    text = sa.cast(misses.c.definition, sa.Text)
    query = sa.select(sa.func.length(text), sa.case((sa.func.length(text) <= MOST_BYTES, text)))
    with database.read() as connection:
        length, stored = connection.execute(query.where(_is(vars(miss)))).first() or (0, None)
    if length and length > MOST_BYTES:
        raise ValueError(f"it is longer than {MOST_BYTES >> 20} MiB")
    if (data := _parsed(stored)) is None:
        raise ValueError("it has no definition in JSON")
    return data


def plans_without_definition(database: Database) -> int:
    """Of those in force."""
    defined = sa.select(misses.c.key, misses.c.target_key).where(misses.c.definition.is_not(None))
    planned = sa.select(plans.c.graph_key, plans.c.target_key).where(schema.plan_is_in_force())
    with database.read() as connection:
        known = {(plan_key_of(key), target) for key, target in connection.execute(defined)}
        in_force = connection.execute(planned)
        return sum((key.partition("@")[0], target) not in known for key, target in in_force)


def settle(database: Database, miss: Miss, state: State, note: str | None) -> None:
    """One that has got new sizes since it was read stays pending, and one that is tuned, tuned."""
    unsettled = misses.update().where(_is(vars(miss)), misses.c.state != "tuned")
    with database.write() as connection:
        query = sa.select(_text("sizes")).where(_is(vars(miss))).with_for_update()
        if state == "waiting" or _points(_parsed(connection.scalar(query))) == miss.sizes:
            connection.execute(unsettled, {"state": state, "note": note})


def _is(row: Mapping[str, Any]) -> sa.ColumnElement[bool]:
    return sa.and_(misses.c.key == row["key"], misses.c.target_key == row["target_key"])


def merge_misses(source: Database, reader: sa.Connection, writer: sa.Connection) -> int:
    """After the targets. Of two counts the greater stays, so it is idempotent. Counts new rows."""
    added = 0
    for theirs in _every_row(source, reader):
        if insert_if_new(writer, misses, [dict(theirs)]):
            added += 1
            continue
        ours = writer.execute(_CONTENTS.where(_is(theirs)).with_for_update()).mappings().one()
        changes = {"count": max(ours["count"], theirs["count"])}
        changes["sizes"] = _thinned([*_points(ours["sizes"]), *_points(theirs["sizes"])])
        is_later = theirs["last_seen"] > ours["last_seen"]
        if theirs["definition"] is not None and (is_later or ours["definition"] is None):
            taken = "definition", "weight", "workload", "state", "note"
            changes |= {name: theirs[name] for name in taken}
            changes["last_seen"] = max(ours["last_seen"], theirs["last_seen"])
        writer.execute(misses.update().where(_is(theirs)), changes)
    return added


def _every_row(source: Database, reader: sa.Connection) -> Iterator[Mapping[Any, Any]]:
    query = _CONTENTS.order_by(misses.c.id).execution_options(yield_per=16)
    with source.explained():
        is_early = not schema.has(misses, source.format)
        yield from early_misses(reader) if is_early else reader.execute(query).mappings()
