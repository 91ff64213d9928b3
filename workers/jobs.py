"""What a device is asked to do."""

import asyncio
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tunesmith.workers.protocol import Candidate, Problem
from tunesmith.workers.setbacks import Setbacks
from tunesmith.workers.worker import Activity

UNSCALED_LIMIT = 1800.0  # seconds, for work that has no baseline to be measured against


@dataclass(eq=False)
class Tenant:
    """A problem on a device. Its bench is made again whenever the trial process is replaced."""

    problem: Problem
    artifact: bytes = b""  # the baseline's
    is_cramped: bool = False  # so its bench keeps all that it can on the host
    number: int = field(default_factory=itertools.count().__next__)
    # Known once it has been set up.
    setup_seconds: float = 0.0
    is_large: bool | None = None  # its bench takes much of the device's memory


@dataclass(eq=False)
class Job:
    call: Callable[[], Any]  # made in the trial process
    limit: float
    activity: Activity
    tenant: Tenant | None = None  # whose bench it needs
    loads: Sequence[tuple[Candidate, bytes]] = ()  # onto that bench, with their artifacts
    load_limit: float = UNSCALED_LIMIT
    expected_seconds: float = math.inf  # only brief jobs are batched
    needs_quiet: bool = True
    setbacks: Setbacks = field(default_factory=Setbacks)
    result: "asyncio.Future[Any]" = field(init=False)

    def settle(self, answer: object) -> None:
        if self.result.done():
            return
        if isinstance(answer, Exception):
            self.result.set_exception(answer)
        else:
            self.result.set_result(answer)
