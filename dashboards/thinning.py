"""Cutting any number of trials into as many stretches as a chart can show."""

import math
from dataclasses import dataclass

import sqlalchemy as sa

from tunesmith.dashboards.reader import Reader
from tunesmith.dashboards.records import Condition
from tunesmith.storage.schema import trials


@dataclass(frozen=True)
class Stretch:
    count: int  # of the trials up to its end
    last: int  # a trial's id
    best: int | None  # the id of its fastest against stock


def stretches(
    reader: Reader, among: Condition, count: int, most: int, *, with_best: bool = False
) -> list[Stretch]:
    """Equal ones, of the first `count` trials. The database walks an index once to find them."""
    if not count:
        return []
    step, ids = math.ceil(count / most), sa.select(trials.c.id).where(among)
    zero = sa.cast(0, sa.BigInteger)
    start = sa.select(zero.label("reached"), zero.label("before"), zero.label("last"))
    ends = start.cte("ends", recursive=True)
    ahead = ids.where(trials.c.id > ends.c.last).order_by(trials.c.id).offset(step - 1).limit(1)
    newest = ids.order_by(trials.c.id.desc()).limit(1)
    end = sa.func.coalesce(ahead.correlate(ends).scalar_subquery(), newest.scalar_subquery())
    ends = ends.union_all(
        sa.select(ends.c.reached + step, ends.c.last, end).where(ends.c.reached < count)
    )
    best = (
        ids.where(trials.c.id > ends.c.before, trials.c.id <= ends.c.last)
        .where(trials.c.status == "ok", trials.c.seconds > 0, trials.c.stock_seconds > 0)
        .order_by(trials.c.seconds / trials.c.stock_seconds)
        .limit(1)
        .scalar_subquery()
    )
    query = sa.select(ends.c.reached, ends.c.last, (best if with_best else sa.null()).label("best"))
    rows = reader.rows(query.where(ends.c.reached > 0).order_by(ends.c.reached))
    return [Stretch(min(row["reached"], count), row["last"], row["best"]) for row in rows]
