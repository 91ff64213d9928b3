"""Dropping old trials that nothing rests on."""

from collections.abc import Collection
from datetime import datetime

import sqlalchemy as sa

from tunesmith.storage.database import Database
from tunesmith.storage.records import REVOKED, WRONG
from tunesmith.storage.schema import decisions, tasks, trials

_AT_ONCE = 2000  # trials; lookups and other writers get their turn in between

# A verdict keeps a variant out. Finals and confirmations justify decisions, fallbacks and plans.
IS_EVIDENCE = (
    trials.c.status.in_([WRONG, REVOKED])
    | trials.c.stage.in_(["final", "confirm"])
    | sa.exists().where(decisions.c.trial_id == trials.c.id)
)


def prune(database: Database, before: datetime, kept_kinds: Collection[str]) -> int:
    """Tasks of `kept_kinds` keep all their trials. Returns how many were dropped."""
    is_kept = sa.exists().where(tasks.c.id == trials.c.task_id, tasks.c.kind.in_(kept_kinds))
    spare = trials.delete().where(trials.c.created < before, ~IS_EVIDENCE, ~is_kept)
    dropped = done = 0
    while True:
        ahead = sa.select(trials.c.id).where(trials.c.id > done).order_by(trials.c.id)
        with database.write(alone=True) as connection:
            if not (ids := connection.scalars(ahead.limit(_AT_ONCE)).all()):
                return dropped
            dropped += connection.execute(
                spare.where(trials.c.id.between(ids[0], ids[-1]))
            ).rowcount
        done = ids[-1]
