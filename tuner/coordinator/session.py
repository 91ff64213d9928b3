"""Running a coroutine with a Ray cluster at hand, until it ends or a signal stops it."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from pathlib import Path

from tunesmith.workers.cluster import cluster

_STOPPING = (signal.SIGINT, signal.SIGTERM)


def run_on_cluster[T](
    address: str | None,
    folder: Path,
    work: Callable[[], Awaitable[T]],
    winds_down: Callable[[], bool] = lambda: False,
) -> T:
    """It needs the main thread. A signal cancels the work, and is raised as KeyboardInterrupt.

    On Ctrl-C, `winds_down` may say that the work will end by itself.
    """

    async def guarded() -> T:
        loop, main = asyncio.get_running_loop(), asyncio.current_task()
        assert main

        def stop(number: int) -> None:
            if number == signal.SIGTERM or not winds_down():
                main.cancel()

        # The loop's own handlers would take the wake-up descriptor from `termination`.
        for number in _STOPPING:
            signal.signal(number, lambda number, _: loop.call_soon_threadsafe(stop, number))
        try:
            return await work()
        finally:
            restore()

    handlers = {number: signal.getsignal(number) for number in _STOPPING}

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    try:
        with cluster(address, folder):
            return asyncio.run(guarded())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    except ExceptionGroup as group:
        raise _first(group) from None


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
