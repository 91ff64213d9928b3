"""One round of tuning from the database alone: the most valuable first, a batch to a job."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tunesmith.capture.portions import portions
from tunesmith.capture.workload import CapturedGraph, Workload
from tunesmith.coordinator.process import run_apart
from tunesmith.coordinator.settings import Settings
from tunesmith.errors import NoDeviceError, TunesmithError
from tunesmith.handwritten.captured import CapturedLaunch
from tunesmith.pending import kernels
from tunesmith.pending.errors import NeedsCapture, NotHere, refusing
from tunesmith.pending.graphs import rebuilt_graph
from tunesmith.pending.keeping import keep_definitions
from tunesmith.pending.targets import require_possible, stored_target, upgraded
from tunesmith.report.result import GraphReport, Result
from tunesmith.rules.registry import registered
from tunesmith.storage import misses
from tunesmith.storage.database import Database
from tunesmith.storage.misses import Miss
from tunesmith.target import Target
from tunesmith.workers.errors import TrialError

_MOST_IN_A_BATCH = 16
_WIDEST_BATCH = 10  # as a ratio of values. Within one, the job shares out its time
OUT_OF_TIME = "the budget ran out before its turn"
_UNFINISHED = "its search is unfinished"


@dataclass(frozen=True)
class Outcome:
    miss: Miss
    state: misses.State
    note: str | None = None


class Round:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        allowed_modules: Collection[str],
        report: Callable[[Result], None],
        *,
        is_upgrade: bool = False,
    ) -> None:
        """In an upgrade each is tuned for this torch, and its own row stays as it is."""
        self._settings, self._database, self._allowed_modules = settings, database, allowed_modules
        self._report, self._is_upgrade = report, is_upgrade
        self._end = time.monotonic() + settings.budget
        self._outcomes: list[Outcome] = []
        self._absent: dict[str, str] = {}  # why, by a target's key

    def run(self, wanted: Sequence[Miss]) -> list[Outcome]:
        for batch in _batches(wanted):
            self._tune(batch)
        return self._outcomes

    def _tune(self, batch: list[Miss]) -> None:
        if (seconds := self._end - time.monotonic()) <= 0:
            for miss in batch:
                self._outcomes.append(Outcome(miss, "pending", OUT_OF_TIME))
            return
        found = {miss.key: each for miss in batch if (each := self._read(miss))}
        if not (batch := [miss for miss in batch if miss.key in found]):
            return
        try:
            workload = self._workload(batch, [*found.values()])
            result = run_apart(workload, replace(self._settings, budget=seconds))
        except (TunesmithError, NeedsCapture, NotHere) as error:
            if isinstance(error, NoDeviceError):
                self._absent[batch[0].target_key] = str(error)
            for miss in batch:  # one may have spoilt it for all
                self._tune([miss]) if len(batch) > 1 else self._refuse(miss, error)
            return
        self._report(result)
        self._conclude(batch, found, workload, result)

    def _read(self, miss: Miss) -> CapturedGraph | dict[str, Any] | None:
        """Its graph, or its launch's definition."""
        is_local = self._settings.ray is None
        try:
            if why := self._absent.get(miss.target_key):
                raise NotHere(why)
            with refusing():
                require_possible(target := self._target(miss), is_local=is_local)
                data = misses.definition_of(self._database, miss)
                if "obstacle" in data:
                    raise NeedsCapture(str(data["obstacle"]))
                if miss.kind == "graph":
                    return rebuilt_graph(miss, data, target, self._database, is_local=is_local)
                kernels.require_allowed(data, self._allowed_modules)
                return dict(data)
        except (NeedsCapture, NotHere) as refusal:
            self._refuse(miss, refusal)
        return None

    def _target(self, miss: Miss) -> Target:
        target = stored_target(miss.target)
        if target.key != miss.target_key:
            raise ValueError("its target is malformed")
        return upgraded(target) if self._is_upgrade else target

    def _workload(self, batch: list[Miss], found: list[Any]) -> Workload:
        first = batch[0]
        workload = Workload(first.workload, [], registered(), values_are_made_up=True)
        if first.kind == "graph":
            return replace(workload, graphs=found)
        calls = {miss.key: max(miss.count, 1) for miss in batch}
        launches = [
            replace(each, calls=calls.get(each.site.miss_key, 1))
            for each in kernels.relaunched(found, self._target(first))
        ]
        if not launches:
            raise NeedsCapture("its kernel is left to Triton's autotuner")
        return replace(workload, kernels=launches)

    def _conclude(
        self, batch: list[Miss], found: dict[str, Any], workload: Workload, result: Result
    ) -> None:
        if self._is_upgrade:
            keep_definitions(workload, self._database)
        for miss in batch:
            try:
                if miss.kind == "graph":
                    self._require_graph_tuned(found[miss.key], result.graphs)
                else:
                    self._require_launch_tuned(miss, workload.kernels)
            except (NeedsCapture, NotHere) as why:
                self._refuse(miss, why)
            else:
                self._settle(Outcome(miss, "tuned"))

    def _require_graph_tuned(self, captured: CapturedGraph, reports: list[GraphReport]) -> None:
        for portion in portions(captured, self._database):
            if portion.captured.skipped:
                raise NeedsCapture(portion.captured.skipped)
            if not (portion.stored and portion.stored.searched):
                own = [each for each in reports if each.key == portion.captured.key]
                notes = [site.note for each in own for site in each.sites if site.note]
                notes = [note for note in notes if "cannot be checked" in note]
                notes += [portion.stored.note] if portion.stored and portion.stored.note else []
                raise NotHere("; ".join([_UNFINISHED, *notes[:1]]))

    def _require_launch_tuned(self, miss: Miss, launches: list[CapturedLaunch]) -> None:
        from tunesmith.handwritten.stored import current_plan

        points = [tuple(point) for point in miss.sizes] or [()]
        own = [each for each in launches if each.site.point in points]
        if not (self._is_upgrade or any(each.site.miss_key == miss.key for each in own)):
            raise NotHere("the kernel that is installed here is not the one that missed")
        for each in own:
            if each.skipped:
                raise NeedsCapture(each.skipped)
            entry = current_plan(self._database, each.site).at(each.site.point, each.site.constants)
            if not (entry and entry.searched):
                raise NotHere("; ".join(filter(None, [_UNFINISHED, entry.note if entry else None])))

    def _refuse(self, miss: Miss, why: Exception) -> None:
        error = TrialError.of(why)
        may_pass = error.is_out_of_memory or error.is_disk_full
        waits = isinstance(why, NeedsCapture) and not may_pass
        self._settle(Outcome(miss, "waiting" if waits else "pending", str(why)))

    def _settle(self, outcome: Outcome) -> None:
        self._outcomes.append(outcome)
        if not self._is_upgrade:
            misses.settle(self._database, outcome.miss, outcome.state, outcome.note)


def _batches(wanted: Sequence[Miss]) -> list[list[Miss]]:
    """They come in order of value. A batch is of one program's graphs, or of one kernel's sizes."""
    open_: dict[tuple[str, ...], list[Miss]] = {}
    batches: list[list[Miss]] = []
    for miss in wanted:
        owner = miss.workload if miss.kind == "graph" else misses.plan_key_of(miss.key)
        batch = open_.get(kin := (miss.target_key, miss.kind, owner), [])
        is_near = batch and (miss.kind != "graph" or miss.value * _WIDEST_BATCH >= batch[0].value)
        if not is_near or len(batch) == _MOST_IN_A_BATCH:
            batches.append(batch := [])
            open_[kin] = batch
        batch.append(miss)
    return batches
