"""The tables as they are today. A change here needs a revision in `migrations/versions`."""

from tunesmith.storage.schema.base import (
    REVISIONS,
    VERSION_TABLE,
    column,
    has,
    metadata,
    now,
    select,
)
from tunesmith.storage.schema.benchmarking import benchmarks, measurements
from tunesmith.storage.schema.missed import misses
from tunesmith.storage.schema.tuning import (
    decisions,
    leases,
    listings,
    plan_is_in_force,
    plan_is_newest,
    plan_sites,
    plans,
    runs,
    targets,
    tasks,
    trials,
)

__all__ = [
    "REVISIONS",
    "VERSION_TABLE",
    "benchmarks",
    "column",
    "decisions",
    "has",
    "leases",
    "listings",
    "measurements",
    "metadata",
    "misses",
    "now",
    "plan_is_in_force",
    "plan_is_newest",
    "plan_sites",
    "plans",
    "runs",
    "select",
    "targets",
    "tasks",
    "trials",
]
