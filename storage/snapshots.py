"""A snapshot: a SQLite file with the plans in force and their evidence, which never changes."""

from pathlib import Path

import sqlalchemy as sa

from tunesmith.storage import revocations, schema
from tunesmith.storage.database import Database
from tunesmith.storage.merging import Selection, merge
from tunesmith.storage.pruning import IS_EVIDENCE
from tunesmith.storage.records import REVOKED
from tunesmith.storage.schema import decisions, plan_sites, plans, runs, tasks, trials
from tunesmith.storage.sqlite import SNAPSHOT_MARK


def write(source: Database, file: Path) -> int:
    """Into a file that does not exist. Returns how many plans it has in force."""
    snapshot = Database(sa.URL.create("sqlite", database=str(file.absolute())), writable=True)
    merge(source, snapshot, only=_contents())
    count = sa.select(sa.func.count()).select_from(plans).where(schema.plan_is_in_force())
    with snapshot.read() as connection:
        connection.exec_driver_sql(f"PRAGMA application_id = {SNAPSHOT_MARK}")
        return connection.execute(count).scalar_one()


def _contents() -> Selection:
    """Revocations and withdrawn plans come too, so that an import of it passes them on."""
    newest = sa.select(plans.c.id).where(schema.plan_is_newest)
    sites = sa.select(plan_sites.c.decision_id)
    used = sa.union(
        sites.where(plan_sites.c.plan_id.in_(newest)),
        sites.where(plan_sites.c.id.in_(revocations.sites_of_choices())),
    )
    is_used = decisions.c.id.in_(used)
    decided = sa.select(decisions.c.task_id).where(is_used)
    is_revocation = trials.c.status == REVOKED
    is_needed = is_revocation | (trials.c.task_id.in_(decided) & IS_EVIDENCE)
    return {
        runs: runs.c.id.in_(
            sa.union(
                sa.select(plans.c.run_id).where(schema.plan_is_newest),
                sa.select(decisions.c.run_id).where(is_used),
                sa.select(trials.c.run_id).where(is_needed),
            )
        ),
        tasks: tasks.c.id.in_(sa.union(decided, sa.select(trials.c.task_id).where(is_revocation))),
        trials: is_needed,
        decisions: is_used,
        schema.listings: sa.false(),
    }
