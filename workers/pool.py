"""The workers for one model of device: builders on CPU cores, and one alone on each device."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any

from tunesmith.workers.builders import Builders, Built
from tunesmith.workers.builds import Builds, Request
from tunesmith.workers.errors import ClusterError
from tunesmith.workers.jobs import UNSCALED_LIMIT, Job
from tunesmith.workers.protocol import Candidate, Target
from tunesmith.workers.roster import Roster
from tunesmith.workers.seats import PROBLEMS_PER_DEVICE, Seat, Seats
from tunesmith.workers.team import STARTING, Commons
from tunesmith.workers.worker import ACTIVITIES


def _say(message: str) -> None:
    print(f"tunesmith: {message}", file=sys.stderr)


class Pool:
    """Made inside `cluster()`, on all nodes that have the target's model of device.

    Trial processes start with the modules that `preload` names. Each of those may define
    `warm_up(device)`. Workers start at its first use, and then come and go with their nodes.
    Whatever waits for one raises NoDevice if none is to be had.
    """

    def __init__(
        self, target: Target, preload: Sequence[str] = (), say: Callable[[str], None] = _say
    ) -> None:
        self._commons = Commons(target, preload, say)
        self._roster, self._is_stopped = Roster(self._commons), False
        self.builds = Builds(Builders(self._commons.workshops))

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def warm_up(self) -> None:
        """Have the workers start and import. None touches a device before the first use."""
        self._roster.start()

    def serves(self, target: Target, preload: Sequence[str]) -> bool:
        commons = self._commons
        return (
            not self._is_stopped and target == commons.target and {*preload} <= {*commons.preload}
        )

    def stop(self) -> None:
        self._is_stopped = True
        self.builds.abandon()
        self._roster.stop(ClusterError("The workers have been stopped."))

    async def ready(self) -> None:
        """Waits for the first device."""
        await self._started().emptiest()

    @property
    def builders(self) -> int:
        """At this moment, but never none, since work then waits for the next."""
        return max(1, self._commons.workshops.builders)

    @property
    def devices(self) -> int:
        return max(1, len(self._commons.seats.taken))

    @property
    def builders_per_device(self) -> int:
        return max(1, self.builders // self.devices)

    @property
    def seats(self) -> int:
        return self.devices * PROBLEMS_PER_DEVICE

    @property
    def build_deadline(self) -> float:
        """The `time.monotonic()` at which a trial's build is killed, and raises OutOfTime."""
        return self.builds.deadline

    @build_deadline.setter
    def build_deadline(self, deadline: float) -> None:
        self.builds.deadline = deadline

    @property
    def is_starting(self) -> bool:
        """Whether some node has yet to show that it is fit or not."""
        return any(STARTING in state for state in self._roster.states().values())

    def account(self) -> str:
        """What each node does for this pool, or why it does nothing."""
        return self._roster.account

    def spent(self) -> dict[str, float]:
        """Seconds by activity, summed over workers. All but "building" are the devices'."""
        return {name: self._commons.spent[name] for name in ACTIVITIES}

    async def spare_gpu_memory(self) -> None:
        """A builder that compiles a graph opens a CUDA context, so a small GPU affords few.

        This returns at once, and each GPU's builders are stopped when it has answered.
        """
        self._commons.spares_gpu_memory.set()

    async def build(self, candidate: Candidate, limit: float = UNSCALED_LIMIT) -> Built:
        """Once for each `build_key`, whatever the deadline. Raises TrialError."""
        self._started()
        return await self.builds.get(candidate, Request(limit))

    def seat(self) -> AbstractAsyncContextManager[Seat]:
        """A place for one problem on a device."""
        return self._started().seat()

    async def inspect(self, function: Callable[..., Any], *args: object) -> Any:
        """`function(*args)`, alone on a device."""
        async with self.seat() as seat:
            return await seat.submit(Job(partial(function, *args), UNSCALED_LIMIT, "surveying"))

    def _started(self) -> Seats:
        self._roster.start()
        self._commons.is_used.set()
        return self._commons.seats
