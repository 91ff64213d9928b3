"""The Optuna study of one branch, by ask and tell. It is in memory: our tables are the record."""

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import TrialState

from tunesmith.search.explorer import Explorer
from tunesmith.search.grid import Point, axes_of, is_legal
from tunesmith.search.sampler import SurrogateSampler
from tunesmith.search.samplers import OURS, optunas_sampler
from tunesmith.space.space import Branch

_MOST_REFUSALS = 20  # in a row, after which a sampler is stuck and gets a random point

optuna.logging.set_verbosity(optuna.logging.ERROR)


class BranchStudy:
    def __init__(self, explorer: Explorer) -> None:
        self._explorer = explorer
        self._study = optuna.create_study(sampler=SurrogateSampler(explorer=explorer))
        self._pending: dict[Point, optuna.Trial] = {}

    def ask(self) -> Point:
        trial = self._study.ask()
        # All at once: to suggest them one by one would take longer than to choose them.
        point = tuple(trial.relative_params.values())
        self._pending[point] = trial
        return point

    def tell(self, point: Point, result: float | None) -> None:
        if trial := self._pending.pop(point, None):
            self._study.tell(trial, result, _state(result))


class ForeignStudy(BranchStudy):
    """With a sampler that knows nothing of legality, and repeats itself. Neither costs a trial."""

    def __init__(self, explorer: Explorer, branch: Branch, name: str, seed: int) -> None:
        self._explorer = explorer
        self._study = optuna.create_study(sampler=optunas_sampler(name, seed))
        self._pending = {}
        self._branch = branch
        self._results: dict[Point, float | None] = {}
        self._places: dict[str, BaseDistribution] = {
            axis.name: CategoricalDistribution(range(len(values)))
            if axis.role == "method"
            else IntDistribution(0, len(values) - 1)
            for axis, values in zip(axes_of(branch), branch.axes.values(), strict=True)
        }

    def ask(self) -> Point:
        for _ in range(_MOST_REFUSALS):
            trial = self._study.ask(self._places)
            point = tuple(values[trial.params[axis]] for axis, values in self._branch.axes.items())
            if is_legal(self._branch, point) and not self._explorer.is_taken(point):
                self._pending[point] = trial
                return point
            known = self._results.get(point)
            self._study.tell(trial, known, _state(known))
        return self._explorer.any_untried()

    def tell(self, point: Point, result: float | None) -> None:
        self._results[point] = result
        if point in self._pending:
            super().tell(point, result)
            return
        axes = zip(self._branch.axes.items(), point, strict=True)
        params = {axis: values.index(value) for (axis, values), value in axes}
        self._study.add_trial(
            optuna.trial.create_trial(
                params=params, distributions=self._places, value=result, state=_state(result)
            )
        )


def study_of(
    explorer: Explorer, branch: Branch, sampler: str, luck: np.random.Generator
) -> BranchStudy:
    if sampler == OURS:
        return BranchStudy(explorer)
    return ForeignStudy(explorer, branch, sampler, int(luck.integers(1 << 31)))


def _state(result: float | None) -> TrialState:
    return TrialState.FAIL if result is None else TrialState.COMPLETE
