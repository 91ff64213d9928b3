"""Handing out builders, which come and go, and keeping them off cores that are being timed."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from tunesmith.workers.errors import ClusterError, TrialError
from tunesmith.workers.worker import Worker

_IMPORTING_SECONDS = 60.0


@dataclass(eq=False)
class Workshop:
    """The builders of one device, or of a node that has none."""

    sees_device: bool
    builders: set[Worker] = field(default_factory=set)
    idle: list[Worker] = field(default_factory=list)  # the warmest last
    building: int = 0
    silence: asyncio.Event | None = None  # while its device wants to time; set once it may
    require_working_device: Callable[[], Awaitable[None]] | None = None  # raises Lost


Loan = tuple[Workshop, Worker]


class Workshops:
    def __init__(self) -> None:
        self.builders = 0
        self._open: list[Workshop] = []
        # Those that need to see a device come first, as they have less choice.
        self._waiting: dict[bool, deque[asyncio.Future[Loan]]] = {True: deque(), False: deque()}
        self._failure: ClusterError | None = None

    def add(self, shop: Workshop, builder: Worker) -> None:
        if not shop.builders:
            self._open.insert(len(self._open) if shop.sees_device else 0, shop)
        shop.builders.add(builder)
        shop.idle.insert(0, builder)
        self.builders += 1
        self._hand_out()

    def remove(self, shop: Workshop, builder: Worker) -> None:
        shop.builders.remove(builder)
        if builder in shop.idle:
            shop.idle.remove(builder)
        if not shop.builders:
            self._open.remove(shop)
        self.builders -= 1
        self._hand_out()

    def fail(self, error: ClusterError) -> None:
        """Whoever waits for a builder, now or later, gets this."""
        self._failure = error
        for waiting in self._waiting.values():
            while waiting:
                if not (waiter := waiting.pop()).done():
                    waiter.set_exception(error)

    @asynccontextmanager
    async def builder(self, *, needs_device: bool) -> AsyncIterator[Worker]:
        if self._failure:
            raise self._failure
        waiter: asyncio.Future[Loan] = asyncio.get_running_loop().create_future()
        self._waiting[needs_device].append(waiter)
        self._hand_out()
        try:
            yield (await waiter)[1]
        except TrialError as error:  # a build that uses a failed device is not to blame
            shop, _ = waiter.result()
            is_doubtful = error.may_be_inherited or error.status == "timeout"
            if needs_device and is_doubtful and shop.require_working_device:
                await shop.require_working_device()
            raise
        finally:
            if not waiter.cancel() and not waiter.cancelled() and not waiter.exception():
                self._take_back(*waiter.result())

    @asynccontextmanager
    async def quiet(self, shop: Workshop) -> AsyncIterator[None]:
        """While this is held, no build takes the workshop's cores from what is being timed."""
        shop.silence = silence = asyncio.Event()
        try:
            if shop.building:
                await silence.wait()
            silence.set()
            yield
        finally:
            shop.silence = None
            self._hand_out()

    async def start(self, shop: Workshop, builder: Worker) -> None:
        """A new builder's imports take a core, as a build does. Stuck ones hold nobody up."""
        importing = asyncio.create_task(builder.warmed_up())
        shop.building += 1
        try:
            await asyncio.wait([importing], timeout=_IMPORTING_SECONDS)
        except asyncio.CancelledError:
            importing.cancel()
            raise
        finally:
            self._end_build(shop)
        await importing

    def _take_back(self, shop: Workshop, builder: Worker) -> None:
        if builder in shop.builders and not builder.is_lost:
            shop.idle.append(builder)
        self._end_build(shop)

    def _end_build(self, shop: Workshop) -> None:
        shop.building -= 1
        self._hand_out()
        if shop.silence and not shop.building:
            shop.silence.set()

    def _hand_out(self) -> None:
        for needs_device, waiting in self._waiting.items():
            while waiting and (shop := self._with_idle(needs_device)):
                if not (waiter := waiting.popleft()).done():
                    shop.building += 1
                    waiter.set_result((shop, shop.idle.pop()))

    def _with_idle(self, needs_device: bool) -> Workshop | None:
        """One that waits to time goes on building only if all do, and so gets a longer batch."""
        able = [s for s in self._open if s.idle and (s.sees_device or not needs_device)]
        if not able or any(not shop.silence for shop in self._open):
            return next((shop for shop in able if not shop.silence), None)
        return next((shop for shop in able if shop.silence and not shop.silence.is_set()), None)
