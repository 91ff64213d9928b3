"""A target's stored ceilings, and the least time that they allow."""

from collections.abc import Mapping

import sqlalchemy as sa

from tunesmith.storage.database import Database
from tunesmith.storage.schema import tasks, trials

CEILING = "ceiling"  # a kind of task, whose one trial has the seconds for a byte, or for a FLOP
BANDWIDTH = "bandwidth"  # in bytes a second; every other ceiling is a type's FLOPs a second


def ceilings_of(database: Database, target_key: str) -> dict[str, float]:
    """Rates by name. Of several, the first to be measured holds."""
    query = sa.select(tasks.c.label, trials.c.seconds).join_from(tasks, trials)
    query = query.where(tasks.c.kind == CEILING, tasks.c.target_key == target_key)
    with database.read() as connection:
        rows = connection.execute(query.order_by(trials.c.id.desc()))
        return {name: 1 / seconds for name, seconds in rows if seconds}


def floor_of(demands: Mapping[str, float], ceilings: Mapping[str, float]) -> tuple[float, str]:
    """The seconds, and whether "memory" or "compute" sets them."""
    seconds = {name: amount / ceilings[name] for name, amount in demands.items()}
    moving, computing = seconds.pop(BANDWIDTH, 0.0), sum(seconds.values())
    return (computing, "compute") if computing > moving else (moving, "memory")
