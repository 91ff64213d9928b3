"""The providers of one case, from their compiles to their rows."""

import asyncio
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tunesmith.bench.problem import CaseProblem, Facts, facts_of
from tunesmith.bench.providers import ProviderCandidate
from tunesmith.storage.ceilings import BANDWIDTH, floor_of
from tunesmith.storage.estimates import Estimate
from tunesmith.workers.contest import Limits, contest
from tunesmith.workers.errors import TrialError
from tunesmith.workers.laps import lap
from tunesmith.workers.pool import Pool
from tunesmith.workers.protocol import Outcome

_PRECISE = 0.02  # two such intervals leave no doubt about a change of 5%


@dataclass
class _Cell:
    candidate: ProviderCandidate
    artifact: bytes = b""
    error: TrialError | None = None
    facts: Facts | None = None
    peak_bytes: int | None = None
    laps: list[Outcome] = field(default_factory=list)


class Lineup:
    """No method raises TrialError: it marks the cells that the error concerns."""

    def __init__(self, problem: CaseProblem, pool: Pool, limit: float) -> None:
        self._problem, self._pool, self._limit = problem, pool, limit
        self._cells = [_Cell(problem.candidate(name)) for name in problem.case.benchmark.providers]
        self.demands: Mapping[str, int] = {}

    @property
    def _sound(self) -> list[_Cell]:
        return [cell for cell in self._cells if not cell.error]

    @property
    def is_noisy(self) -> bool:
        rows = map(_measured, self._sound)
        return any(row["high_seconds"] > (1 + _PRECISE) * row["seconds"] for row in rows)

    async def build(self) -> None:
        async def build(cell: _Cell) -> None:
            with _marking([cell]):
                built = await self._pool.build(cell.candidate, self._limit)
                cell.artifact = built.build.artifact

        reference = _Cell(self._problem.baseline)
        await build(reference)  # first, or a function that hangs would hold every builder
        if error := reference.error:
            for cell in self._cells:
                cell.error = TrialError(error.status, f"in the reference, {error}")
        await asyncio.gather(*map(build, self._sound))

    async def check(self) -> None:
        if not self._sound:
            return
        async with contest(self._pool, self._problem, Limits(self._limit, self._limit)) as seated:
            with _marking(self._sound):
                await seated.open()
            for cell in self._sound:
                with _marking([cell]):
                    cell.facts = await seated.examine(cell.candidate, facts_of)
                    self.demands = cell.facts.demands or {}
                    outcome = await seated.screen(cell.candidate, patient=True)
                    if outcome.status != "ok":
                        raise TrialError(outcome.status, outcome.reason or "")
                    cell.peak_bytes = outcome.peak_bytes

    async def time(self) -> None:
        """Once more, in a new order, since each leaves the caches to the next in its own state."""
        try:
            await self._lap(random.sample(self._sound, len(self._sound)))
        except TrialError:
            for cell in self._sound:  # alone, so that the guilty one shows
                with _marking([cell]):
                    await self._lap([cell])

    async def _lap(self, cells: Sequence[_Cell]) -> None:
        if entrants := [(cell.candidate, cell.artifact) for cell in cells]:
            number = len(cells[0].laps)
            outcomes = await lap(self._pool, self._problem, entrants, number, self._limit)
            for cell, outcome in zip(cells, outcomes, strict=True):
                cell.laps.append(outcome)

    def rows(self, ceilings: Mapping[str, float]) -> list[dict[str, Any]]:
        """Of the cells that have a time or a fault so far."""
        case, demands = self._problem.case, self.demands
        has_floor = demands and demands.keys() <= ceilings.keys()
        shared = {
            "case_name": case.name,
            "parameters": case.shape.parameters,
            "direction": case.direction,
            "bytes": demands.get(BANDWIDTH),
            "flops": sum(demands.values()) - demands[BANDWIDTH] if demands else None,
            "floor_seconds": floor_of(demands, ceilings)[0] if has_floor else None,
        }
        return [shared | _measured(cell) for cell in self._cells if cell.error or cell.laps]


@contextmanager
def _marking(cells: Sequence[_Cell]) -> Iterator[None]:
    try:
        yield
    except TrialError as error:
        for cell in cells:
            cell.error = error


def _measured(cell: _Cell) -> dict[str, Any]:
    error, facts, laps = cell.error, cell.facts, [] if cell.error else cell.laps
    samples = [each.seconds for each in laps if each.seconds]
    estimate = Estimate.of(samples) if samples else None
    low, high = estimate.interval if estimate else (None, None)
    return {
        "provider": cell.candidate.name,
        "status": error.status if error else "ok",
        "reason": error.reason if error else facts and facts.remark,
        "seconds": estimate and estimate.value,
        "low_seconds": low,
        "high_seconds": high,
        "samples": samples or None,
        "yardsticks": [each.baseline_seconds for each in laps] or None,
        "peak_bytes": cell.peak_bytes,
        "compile_seconds": facts and facts.compile_seconds,
        "conditions": laps[-1].conditions if laps else None,
    }
