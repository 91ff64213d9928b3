"""From screens to a decision: a heat among the leaders, and then a duel with the incumbent.

The duel takes fresh samples, so the luck that wins a heat cannot also unseat an incumbent.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

from tunesmith.coordinator.history import NEAR_BEST, result_of
from tunesmith.coordinator.services import Services
from tunesmith.coordinator.task import excess_memory, trial_record
from tunesmith.devices import device_type
from tunesmith.search.nested import cost_of
from tunesmith.search.search import fastest_first
from tunesmith.space.variant import STOCK, Variant
from tunesmith.storage.records import DecisionRecord, TrialRecord
from tunesmith.workers.contest import Contest
from tunesmith.workers.protocol import Candidate

Ranking = list[tuple[Variant, float]]

_MOST_DUELS = 3


class Finals:
    def __init__(
        self,
        seated: Contest,
        services: Services,
        candidate: Callable[[Variant], Candidate],
        screens: Mapping[Variant, TrialRecord],
        device: str,
    ) -> None:
        self._seated = seated
        self._services = services
        self._candidate = candidate
        self._screens = screens
        self._places = device_type(device).heat_size

    async def run(self, decision: DecisionRecord, ranking: Ranking) -> DecisionRecord:
        decision = await self._challenge(decision, await self._heat(decision.task_id, ranking))
        if self._is_hungry(Variant.from_json(decision.variant)):
            await self._prepare_fallback(decision.task_id, ranking)
        return decision

    def _is_hungry(self, variant: Variant) -> bool:
        return variant in self._screens and bool(excess_memory(self._screens[variant]))

    def _has_chance(self, result: float) -> bool:
        return result <= NEAR_BEST or bool(self._seated.baseline.fault)

    async def _heat(self, task_id: int, ranking: Ranking) -> list[Variant]:
        """Those that have a chance, best first, and one for each binary."""
        by_binary: dict[object, tuple[Variant, float]] = {}
        for variant, result in ranking:
            if self._has_chance(result):
                binary = (self._screens[variant].build or {}).get("binary")
                by_binary.setdefault(binary or variant, (variant, result))
        results = dict(by_binary.values())
        near = [v for v, result in results.items() if result <= NEAR_BEST * ranking[0][1]]
        near = near[: self._places]
        if len(near) < 2 or not self._services.clock.seconds_left:
            return list(results)
        candidates = [*map(self._candidate, near)]
        await self._seated.build(candidates)  # an earlier run may have screened them
        timed = {}
        for variant, outcome in zip(near, await self._seated.heat(candidates), strict=True):
            trial = trial_record("heat", variant.to_json(), outcome)
            self._services.record_soon(task_id, trial)
            timed[variant] = cost_of(variant, result_of(trial))
        return [v for v, _ in fastest_first(timed)] + [v for v in results if v not in timed]

    async def _challenge(self, decision: DecisionRecord, order: list[Variant]) -> DecisionRecord:
        incumbent, duels = Variant.from_json(decision.variant), 0
        wrong: set[str] = set()  # rules, whose other points then take no duel from the next rule
        has_rules = len({variant.name for variant in order}) > 1
        for variant in order:
            if variant == incumbent or duels == _MOST_DUELS:
                break
            if variant.name in wrong:
                continue
            duels += 1
            trial, trial_id, has_won = await self._duel(decision.task_id, variant, incumbent)
            if trial.status == "wrong" and has_rules and not variant.inner:
                wrong.add(variant.name)
            if trial.status != "ok":
                continue
            if has_won or (self._seated.baseline.fault and incumbent == STOCK):
                return replace(
                    decision,
                    variant=trial.variant,
                    trial_id=trial_id,
                    seconds=trial.seconds,
                    stock_seconds=trial.stock_seconds,
                )
            break
        return decision

    async def _prepare_fallback(self, task_id: int, ranking: Ranking) -> None:
        """A whole graph may have no room for the winner, so check the best that needs none."""
        frugal = [v for v, result in ranking if result < 1 and not self._is_hungry(v)]
        for variant in frugal[:_MOST_DUELS]:
            trial, *_ = await self._duel(task_id, variant, STOCK)
            if trial.status == "ok":
                return

    async def _duel(
        self, task_id: int, challenger: Variant, incumbent: Variant
    ) -> tuple[TrialRecord, int, bool]:
        candidates = [*map(self._candidate, (challenger, incumbent))]
        await self._seated.build(candidates)
        outcome = await self._seated.duel(*candidates)
        trial = trial_record("final", challenger.to_json(), outcome)
        return trial, self._services.record(task_id, trial), outcome.beats_incumbent
