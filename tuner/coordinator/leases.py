"""Sharing work with the other jobs on a database."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager

from tunesmith.storage.journal import Journal

POLL_SECONDS = 0.5


class Leases:
    """One job's. It may hold one several times over."""

    def __init__(self, journal: Journal, commit_soon: Callable[[], None]) -> None:
        self._journal, self._commit_soon = journal, commit_soon
        self._held: Counter[str] = Counter()

    @contextmanager
    def of_free(self, keys: Collection[str]) -> Iterator[set[str]]:
        """Hold those that no other job has."""
        new = {key for key in keys if key not in self._held}
        taken = (set(keys) - new) | (self._journal.take_leases(new) if new else set())
        self._held.update(taken)
        try:
            yield taken
        finally:
            self._held -= Counter(taken)
            if ended := taken - self._held.keys():
                self._journal.queue_release(ended)
                self._commit_soon()

    @asynccontextmanager
    async def once_free(
        self, key: str, may_wait: Callable[[], object] = lambda: True
    ) -> AsyncIterator[bool]:
        """False if `may_wait` gave up first."""
        while True:
            with self.of_free([key]) as taken:
                if taken or not may_wait():
                    yield bool(taken)
                    return
            await asyncio.sleep(POLL_SECONDS)


def plan_lease(target_key: str, graph_key: str) -> str:
    return f"plan {target_key} {graph_key}"
