"""A job's options, checked before any work is done."""

import os
from dataclasses import dataclass, field

from tunesmith.budget import parse_budget
from tunesmith.search.samplers import OURS, checked_sampler
from tunesmith.storage import location
from tunesmith.storage.database import Database
from tunesmith.workers.address import require_reachable


@dataclass(frozen=True)
class Settings:
    database: str = field(repr=False)  # a URL, with its password
    ray: str | None
    budget: float
    sampler: str = OURS

    @classmethod
    def checked(
        cls,
        db: str | os.PathLike[str] | None,
        ray: str | None,
        budget: str | float | None,
        sampler: str | None = None,
    ) -> "Settings":
        seconds, sampler = parse_budget(budget), checked_sampler(sampler)
        if ray is not None:
            require_reachable(ray)
        return cls(location.to_text(Database(db, writable=True).url), ray, seconds, sampler)
