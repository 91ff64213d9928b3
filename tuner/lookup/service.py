"""The lookup handler. Whatever goes wrong in it, the program compiles as stock."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tunesmith.lookup.warning import warn_once
from tunesmith.storage.errors import NoDatabaseError, StorageError
from tunesmith.workers.errors import describe

if TYPE_CHECKING:
    from sqlalchemy import URL

    from tunesmith.compiler.compilation import Compilation
    from tunesmith.compiler.rewrites import Rewrites
    from tunesmith.lookup.kernels import KernelLookup
    from tunesmith.lookup.misses import Misses
    from tunesmith.storage.database import Database
    from tunesmith.target import Target

_PATIENCE = 1.7  # seconds for a lock or a busy server
_MOST_WAIT = 2.0  # for any answer; with the imports before it, that keeps a program under 3 s
_STEPS = 40


class _ForDynamo(Exception):
    """Carries a request to trace the frame again or skip it, which is no failure of ours."""


def _rewrites(choices: Any) -> "Rewrites":
    from tunesmith.lookup.plan import Plan
    from tunesmith.rules.registry import registered

    return Plan.from_json(choices).rewrites(registered())


class Lookup:
    """Imports are inside the methods, so that a torch with other internals is only a miss."""

    def __init__(self, location: str | os.PathLike[str] | None) -> None:
        self.location = location
        self._folder = os.getcwd()  # the program may move before it compiles
        self._database: Database | None = None
        self._given_up = False

    @cached_property
    def kernels(self) -> "KernelLookup | None":
        with self.harmless("a kernel"):
            from tunesmith.lookup.kernels import KernelLookup

            return KernelLookup(self)
        return None

    def withdraw(self) -> None:
        """Leave nothing of ours in Triton's autotuners."""
        if kernels := vars(self).get("kernels"):
            kernels.withdraw()

    def __call__(self, compilation: "Compilation") -> Any:
        compiled, finish = None, None
        with self.harmless():
            if not self._given_up and compilation.is_ours and not compilation.obstacle:
                if compilation.is_dynamic and not compilation.is_exported:
                    finish = self._by_size(compilation)
                else:
                    compiled = self._for_every_call(compilation)
        if compiled is None:
            compiled = compilation.stock_beside_plans() if finish else compilation.stock()
        if finish:
            with self.harmless():
                compiled = finish(compiled)
        return compiled

    @contextmanager
    def harmless(self, subject: str = "a graph") -> Iterator[None]:
        try:
            yield
        except StorageError as error:
            # A file may yet appear; anything else would make every graph wait again.
            self._given_up = not isinstance(error, NoDatabaseError)
            warn_once(f"{str(error).rstrip('.')}.")
        except _ForDynamo as request:
            raise request.args[0] from None
        except Exception as error:
            warn_once(f"The plan for {subject} cannot be used ({describe(error)}).")

    def _for_every_call(self, compilation: "Compilation") -> Any:
        from tunesmith.compiler.compilation import is_request_to_dynamo

        if compilation.is_dynamic:
            stored = self._winning_throughout(compilation)
        else:
            stored = self.stored_choices(compilation.target.key, [compilation.key])
        if stored in ([], [{}]):
            return None
        rewrites = _rewrites(stored[0])
        try:
            return compilation.rewritten(rewrites)
        except Exception as error:
            raise _ForDynamo(error) if is_request_to_dynamo(error) else error from None

    def _winning_throughout(self, exported: Any) -> list[Any]:
        from tunesmith.space.ranges import Span, range_keys

        stored = self.stored_choices(exported.target.key, range_keys(exported.key))
        plans = map(Span.split_from, stored)
        return [choices for span, choices in plans if span and span.won == exported.range][:1]

    def _by_size(self, compilation: "Compilation") -> Callable[[Any], Any] | None:
        """What adds each tuned range to stock's code."""
        from tunesmith.space.ranges import Span, range_keys

        stored = self.stored_choices(compilation.target.key, range_keys(compilation.key))
        if not stored:
            return None
        from tunesmith.lookup.dispatch import Route, dispatching

        misses = self.misses(compilation.target, compilation.key, compilation.name)
        record_miss = misses.record if misses else lambda sizes: None
        seen, compiles = [], []
        for span, choices in map(Span.split_from, stored):
            if span is None:
                raise ValueError("it names no sizes")
            seen.append(span.seen)
            if choices:
                rewrites = _rewrites(choices)
                rewrites = replace(rewrites, tag=f"{rewrites.tag}{span.hints}")
                compiles.append((span.won, compilation.prepare_apart(rewrites, span.hints)))

        def finish(stock: Any) -> Any:
            routes = []
            for won, compile_copy in compiles:
                compiled, assumed = compile_copy()
                routes.append(Route(won, assumed.within(won.low, won.high), compiled))
            return dispatching(stock, routes, compilation.sizes, seen, record_miss)

        return finish

    def misses(self, target: "Target", key: str, name: str) -> "Misses | None":
        from tunesmith.lookup.misses import Misses

        if self._given_up or not self._database or self._database.is_snapshot:
            return None
        return Misses(self._database.url, target, key, name)

    @property
    def _url(self) -> "URL":
        from tunesmith.storage import location

        if self._database:
            return self._database.url
        url = location.resolve(self.location, self._folder)
        # Now, since on a crowded machine it would use up the time that the server has to answer.
        with suppress(ImportError):  # opening the database reports it
            url.get_dialect().import_dbapi()
        return url

    def stored_choices(self, target_key: str, graph_keys: list[str]) -> Any:
        if self._given_up:
            return []
        from tunesmith.storage import queries
        from tunesmith.storage.database import Database
        from tunesmith.storage.schema import REVISIONS

        answer: Future[Any] = Future()
        url = self._url

        def ask() -> None:
            try:
                # An older format may have been migrated since, and a plan withdrawn.
                if not self._database or self._database.format != REVISIONS[-1]:
                    self._database = Database(url, patience=_PATIENCE)
                plans = queries.current_plans(self._database, target_key, graph_keys)
                self._database.disconnect()  # a fleet outnumbers a server's connections
                answer.set_result([plans[key].choices for key in graph_keys if key in plans])
            except Exception as error:
                answer.set_exception(error)

        # On a thread, since no driver's time-out covers a hung mount or a silent server.
        threading.Thread(target=ask, daemon=True).start()
        # In steps, so that time in which a crowded machine runs neither thread is not counted.
        for _ in range(_STEPS):
            with suppress(TimeoutError):
                return answer.result(_MOST_WAIT / _STEPS)
        raise StorageError("The database does not answer.")
