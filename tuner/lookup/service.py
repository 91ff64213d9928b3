"""The lookup handler. Whatever goes wrong in it, the program compiles as stock."""

import os
import threading
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from tunesmith.lookup.warning import warn_once
from tunesmith.storage.errors import NoDatabaseError, StorageError
from tunesmith.workers.errors import describe

if TYPE_CHECKING:
    from tunesmith.compiler.compilation import Compilation
    from tunesmith.compiler.rewrites import Rewrites
    from tunesmith.storage.database import Database

_PATIENCE = 2.0  # seconds for a lock or a server


class Lookup:
    """Imports are inside the methods, so that a torch with other internals is only a miss."""

    def __init__(self, location: str | os.PathLike[str] | None) -> None:
        self.location = location
        self._folder = os.getcwd()  # the program may move before it compiles
        self._database: Database | None = None
        self._given_up = False

    def __call__(self, compilation: "Compilation") -> Any:
        from tunesmith.compiler.compilation import is_request_to_dynamo

        rewrites = None
        try:
            if rewrites := self._rewrites(compilation):
                return compilation.rewritten(rewrites)
        except StorageError as error:
            # A file may yet appear; anything else would make every graph wait again.
            self._given_up = not isinstance(error, NoDatabaseError)
            warn_once(f"{str(error).rstrip('.')}.")
        except Exception as error:
            if rewrites and is_request_to_dynamo(error):
                raise
            warn_once(f"The plan for a graph cannot be used ({describe(error)}).")
        return compilation.stock()

    def _rewrites(self, compilation: "Compilation") -> "Rewrites | None":
        if self._given_up or not compilation.is_from_dynamo or compilation.obstacle:
            return None
        choices = self._stored_choices(compilation.target.key, compilation.key)
        if choices == {}:
            return None
        from tunesmith.lookup.plan import Plan
        from tunesmith.rules.registry import registered

        return Plan.from_json(choices).rewrites(registered())

    def _stored_choices(self, target_key: str, graph_key: str) -> Any:
        from tunesmith.storage import location, queries
        from tunesmith.storage.database import Database

        answer: Future[Any] = Future()

        def ask() -> None:
            try:
                url = location.resolve(self.location, self._folder)
                self._database = self._database or Database(url, patience=_PATIENCE)
                plan = queries.current_plan(self._database, target_key, graph_key)
                answer.set_result(plan.choices if plan else {})
            except Exception as error:
                answer.set_exception(error)

        # On a thread, since no driver's time-out covers a hung mount or a silent server.
        threading.Thread(target=ask, daemon=True).start()
        try:
            return answer.result(_PATIENCE + 0.5)
        except TimeoutError:
            raise StorageError("The database does not answer.") from None
