"""Why a graph or kernel has no plan, although the database knows of it."""

from tunesmith.storage import queries
from tunesmith.storage.database import Database
from tunesmith.target import Target


def why_no_plan(database: Database, target: Target, key: str) -> str | None:
    """None if nothing has tuned it, or begun to."""
    if queries.is_withdrawn(database, target.key, key):
        return "its plan was withdrawn by a revocation: tune again to replace it"
    differences = [*map(target.differences, queries.targets_with_plan(database, key))]
    if [] in differences:
        return "its plan cannot be used: it is malformed"
    match queries.unfinished_run(database, target.key, key):
        case run, "unfinished":
            return f"run {run} had no time to confirm a plan: tune again, with a larger budget"
        case run, _:
            return f"run {run} began to tune it, but has confirmed no plan: tune again to go on"
    if differences:
        nearest = min(differences, key=len)
        return f"it was tuned for another target: {'; '.join(nearest)}"
    return None
