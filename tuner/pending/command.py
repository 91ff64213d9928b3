"""`tune --pending` and `tune --stale`: their rounds, and what they print."""

import json
import time
from collections.abc import Collection
from typing import Any

from tunesmith.commands.shared import print_json, say
from tunesmith.coordinator.settings import Settings
from tunesmith.pending.selection import Backlog, stale
from tunesmith.pending.work import OUT_OF_TIME, Outcome, Round
from tunesmith.report.misses import miss_line
from tunesmith.report.result import Result
from tunesmith.report.tables import result_view, show
from tunesmith.report.units import counted
from tunesmith.storage import misses
from tunesmith.storage.database import Database
from tunesmith.storage.errors import StorageError
from tunesmith.storage.misses import Miss

_POLL_SECONDS = 3.0


class Command:
    def __init__(self, settings: Settings, modules: Collection[str], *, as_json: bool) -> None:
        self._settings, self._modules, self._as_json = settings, modules, as_json
        self._database = Database(settings.database, writable=True)

    def tune_pending(self) -> None:
        waiting = [Outcome(m, "waiting", m.note) for m in self._rows("waiting")]
        outcomes, jobs = self._round(self._rows("pending"))
        self._print([*outcomes, *waiting], jobs, "No miss is pending.")

    def tune_stale(self) -> None:
        outcomes, jobs = self._round(stale(self._database), is_upgrade=True)
        self._print(outcomes, jobs, "Nothing that was tuned under other versions is stored.")
        if count := misses.plans_without_definition(self._database):
            say(
                f"{counted(count, 'plan')} came without a definition, from a snapshot or an "
                "earlier tunesmith. Tune the script again, or run it and then `tune --pending`."
            )

    def watch(self) -> None:
        backlog = Backlog()
        say(f"Watching {self._database.name} for misses.")
        while True:
            try:
                if due := backlog.due(self._database):
                    outcomes, jobs = self._round(due)
                    left = (o for o in outcomes if o.state == "pending" and o.note != OUT_OF_TIME)
                    backlog.rest(each.miss for each in left)
                    self._print(outcomes, jobs, "", in_one_line=True)
            except StorageError as error:
                say(f"{error} Trying again.")
            time.sleep(_POLL_SECONDS)

    def _rows(self, state: misses.State) -> list[Miss]:
        return misses.in_states(self._database, [state])

    def _round(
        self, wanted: list[Miss], *, is_upgrade: bool = False
    ) -> tuple[list[Outcome], list[Result]]:
        jobs: list[Result] = []

        def report(result: Result) -> None:
            jobs.append(result)
            if not self._as_json:
                show(result_view(result))

        work = Round(self._settings, self._database, self._modules, report, is_upgrade=is_upgrade)
        return work.run(wanted), jobs

    def _print(
        self,
        outcomes: list[Outcome],
        jobs: list[Result],
        if_none: str,
        *,
        in_one_line: bool = False,
    ) -> None:
        rows = [vars(each.miss) | {"state": each.state, "note": each.note} for each in outcomes]
        data: dict[str, Any] = {"misses": rows, "jobs": [job.to_json() for job in jobs]}
        if not self._as_json:
            print("\n".join(map(miss_line, rows)) or if_none, flush=True)
        elif in_one_line:
            print(json.dumps(data, default=str), flush=True)
        else:
            print_json(data)
