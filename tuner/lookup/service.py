"""The lookup handler. Whatever goes wrong in it, the program compiles as stock."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tunesmith.lookup.warning import warn_once
from tunesmith.storage.errors import NoDatabaseError, StorageError
from tunesmith.workers.errors import describe

if TYPE_CHECKING:
    from tunesmith.compiler.compilation import Compilation
    from tunesmith.compiler.rewrites import Rewrites
    from tunesmith.lookup.kernels import KernelLookup
    from tunesmith.lookup.source import Source
    from tunesmith.storage.database import Database
    from tunesmith.storage.misses import Standing

Finish = Callable[[Any], Any]  # from stock's code to what the program gets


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
        self._given_up = self._takes_misses = False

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
        compiled, finish, compile_stock = None, None, compilation.stock
        with self.harmless():
            if not self._given_up and compilation.is_ours and not compilation.obstacle:
                key, stored, standing = self._looked_up(compilation)
                if standing in ("known", "new"):
                    from tunesmith.lookup.misses import recording

                    finish = recording(compilation, self.source.url, is_new=standing == "new")
                elif stored and compilation.is_dynamic and not compilation.is_exported:
                    finish = self._by_size(compilation, key, stored)
                    compile_stock = compilation.stock_beside_plans
                else:
                    compiled = self._for_every_call(compilation, stored)
        if compiled is None:
            compiled = compile_stock()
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

    def _looked_up(self, compilation: "Compilation") -> tuple[str, list[Any], "Standing | None"]:
        """The key that it has plans under, and their choices; with none, its miss's standing."""
        from tunesmith.space.ranges import range_keys
        from tunesmith.storage import misses

        source, target, keys = self.source, compilation.target.key, compilation.keys
        families = [range_keys(key) if compilation.is_dynamic else [key] for key in keys]

        def question(database: "Database") -> tuple[str, list[Any], "Standing | None"]:
            place, stored = source.choices(database, target, *families)
            standing = None
            with suppress(StorageError):  # no reason to give up lookups
                standing = None if stored else misses.standing(database, target, keys[0])
            return keys[place], stored, standing

        return source.ask(question)

    def _for_every_call(self, compilation: "Compilation", stored: list[Any]) -> Any:
        from tunesmith.compiler.compilation import is_request_to_dynamo

        if compilation.is_dynamic:
            stored = _winning_throughout(compilation, stored)
        if not stored or stored[0] == {}:
            return None
        rewrites = _rewrites(stored[0])
        try:
            return compilation.rewritten(rewrites)
        except Exception as error:
            raise _ForDynamo(error) if is_request_to_dynamo(error) else error from None

    def _by_size(self, compilation: "Compilation", key: str, stored: list[Any]) -> Finish:
        """What adds each tuned range to stock's code."""
        from tunesmith.lookup.dispatch import Route, dispatching
        from tunesmith.lookup.misses import MissedSizes, sighting_of
        from tunesmith.space.ranges import Span

        sizes = compilation.sizes
        missed = MissedSizes(self.source.url, sighting_of(compilation, key), sizes.measured)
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
            return dispatching(stock, routes, sizes, seen, missed.record)

        return finish

    @cached_property
    def source(self) -> "Source":
        from tunesmith.lookup.source import Source

        return Source(self.location, self._folder)

    @property
    def may_record(self) -> bool:
        """As `stored_choices` found."""
        return self._takes_misses and not self._given_up

    def stored_choices(self, target_key: str, graph_keys: list[str]) -> list[Any]:
        from tunesmith.storage import misses

        if self._given_up:
            return []
        source = self.source

        def question(database: "Database") -> list[Any]:
            with suppress(StorageError):
                self._takes_misses = self._takes_misses or misses.may_record(database)
            return source.choices(database, target_key, graph_keys)[1]

        return source.ask(question)


def _winning_throughout(exported: Any, stored: list[Any]) -> list[Any]:
    from tunesmith.space.ranges import Span

    plans = map(Span.split_from, stored)
    return [choices for span, choices in plans if span and span.won == exported.range]
