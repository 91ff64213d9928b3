"""Running the trials that the scheduler chooses, for all the searches that are under way."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from tunesmith.search.scheduler import Claim, Scheduler, Turn
from tunesmith.search.search import Screen, Screened
from tunesmith.workers.errors import OutOfTime


@dataclass
class _Running:
    screen: Screen
    ended: "asyncio.Future[None]"
    trials: "set[asyncio.Task[Screened]]" = field(default_factory=set)


class Dispatcher:
    def __init__(self, builders: Callable[[], int]) -> None:
        self._builders = builders
        self._scheduler = Scheduler(builders())
        self._running: dict[Claim, _Running] = {}
        self._is_due = False

    async def run(self, claim: Claim, screen: Screen) -> None:
        """Until its search has converged, or may not go on."""
        running = _Running(screen, asyncio.get_running_loop().create_future())
        self._running[claim] = running
        self._scheduler.add(claim)
        self._dispatch_soon()
        try:
            await running.ended
        finally:
            self._scheduler.remove(claim)
            del self._running[claim]
            for trial in running.trials:
                trial.cancel()
            self._dispatch_soon()

    def _dispatch_soon(self) -> None:
        """Once for a whole batch of results, so that the next choices know of them all."""
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._is_due = False
        # A third more, as a trial keeps its place while it is timed.
        self._scheduler.builders = self._builders() * 4 // 3
        try:
            while turn := self._scheduler.next_turn():
                self._start(turn)
        except Exception as error:  # a callback's error would be logged, and the job would hang
            for running in self._running.values():
                _fail(running, error)
        for claim in self._scheduler.spent():
            if not (ended := self._running[claim].ended).done():
                claim.may_go_on = lambda _: False
                ended.set_result(None)

    def _start(self, turn: Turn) -> None:
        running = self._running[turn.claim]

        def end(trial: "asyncio.Task[Screened]") -> None:
            running.trials.discard(trial)
            error = OutOfTime() if trial.cancelled() else trial.exception()
            try:
                self._scheduler.end(turn, None if error else trial.result())
            except Exception as fault:
                error = fault
            if error and not isinstance(error, OutOfTime):
                _fail(running, error)
            self._dispatch_soon()

        trial = asyncio.ensure_future(running.screen(turn.variant))
        running.trials.add(trial)
        trial.add_done_callback(end)


def _fail(running: _Running, error: BaseException) -> None:
    if not running.ended.done():
        running.ended.set_exception(error)
