"""Our Optuna sampler."""

import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import BaseSampler, RandomSampler
from optuna.search_space import intersection_search_space
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from tunesmith.search.explorer import Explorer, Member
from tunesmith.search.grid import MOST_STEPS, Point
from tunesmith.space.space import Branch
from tunesmith.space.variant import Value

Distributions = dict[str, BaseDistribution]


class SurrogateSampler(BaseSampler):
    """Samples where a Gaussian process expects most improvement, and no point twice.

    Any study with one objective can use it, best where that is a time. A range is sampled at no
    more than 17 levels; once all points are tried, it is sampled at random.

        study = optuna.create_study(sampler=SurrogateSampler(seed=0))

    A task's search gives it an `explorer`, which knows the legal points and the task's family,
    and tells that the results itself.
    """

    def __init__(self, seed: int | None = None, *, explorer: Explorer | None = None) -> None:
        self._seed = seed
        self._explorer = explorer
        self._random = None if explorer else RandomSampler(seed)
        self._proposed: dict[int, dict[str, Any]] = {}  # by trial, which shows them only later
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        """Optuna resumes a study from a pickle of its sampler, and a lock has none."""
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> Distributions:
        if self._explorer:
            return {}
        space = intersection_search_space(study.get_trials(deepcopy=False))
        return {name: each for name, each in space.items() if not each.single()}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: Distributions
    ) -> dict[str, Any]:
        self._raise_error_if_multi_objective(study)
        if self._explorer:
            choice = self._explorer.choice()
            return dict(zip(self._explorer.axes, choice.point, strict=True)) if choice else {}
        if not search_space:
            return {}
        levels = {name: _levels(each) for name, each in search_space.items()}
        with self._lock:
            if (choice := self._explorer_of(study, levels).choice()) is None:
                return {
                    n: self.sample_independent(study, trial, n, d) for n, d in search_space.items()
                }
            places = zip(levels.items(), choice.point, strict=True)
            params = {name: known[value] for (name, known), value in places}
            self._proposed[trial.number] = params
        return params

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        self._raise_error_if_multi_objective(study)
        assert self._random, "a task's search asks for whole points"
        return self._random.sample_independent(study, trial, param_name, param_distribution)

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        self._proposed.pop(trial.number, None)

    def reseed_rng(self) -> None:
        if self._random:
            self._random.reseed_rng()

    def _explorer_of(self, study: Study, levels: dict[str, dict[Value, Any]]) -> Explorer:
        branch = Branch("", {name: tuple(known) for name, known in levels.items()})
        explorer = Explorer(branch, Member(), np.random.default_rng(self._seed))
        trials = study.get_trials(deepcopy=False)
        times = _as_times(trials, study.direction)
        for trial in trials:
            point = _nearest(self._proposed.get(trial.number, {}) | trial.params, levels)
            if point and not explorer.is_taken(point):
                explorer.take(point)
                if trial.state.is_finished():
                    explorer.observe(point, times.get(trial.number))
        return explorer


def _levels(distribution: BaseDistribution) -> dict[Value, Any]:
    """An axis for it: each value, with the parameter that it stands for."""
    if isinstance(distribution, CategoricalDistribution):
        return {c if type(c) is int else repr(c): c for c in distribution.choices}
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    low, high, step = distribution.low, distribution.high, distribution.step
    ends = low, high, MOST_STEPS
    spaced = (np.geomspace(*ends) if distribution.log else np.linspace(*ends)).tolist()
    if step:
        spaced = [low + step * round((value - low) / step) for value in spaced]
    values = sorted({min(max(value, low), high) for value in spaced})
    return {value if type(value) is int else at: value for at, value in enumerate(values)}


def _nearest(params: dict[str, Any], levels: dict[str, dict[Value, Any]]) -> Point | None:
    def gap(value: Any, level: Any) -> float:
        is_number = isinstance(value, int | float) and isinstance(level, int | float)
        return float(abs(value - level) if is_number else 0 if value == level else math.inf)

    if not params.keys() >= levels.keys():
        return None
    return tuple(
        min(
            (gap(params[name], level), at, value) for at, (value, level) in enumerate(known.items())
        )[2]
        for name, known in levels.items()
    )


def _as_times(trials: Sequence[FrozenTrial], direction: StudyDirection) -> dict[int, float]:
    """Positive and to be minimised. If they are not, the usual value is put at twice the best."""
    sign = 1 if direction == StudyDirection.MINIMIZE else -1
    done = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    values = {t.number: sign * t.values[0] for t in done if math.isfinite(t.values[0])}
    if not values or (least := min(values.values())) > 0:
        return values
    usual = float(np.median(list(values.values()))) - least or 1.0
    return {number: 1 + (value - least) / usual for number, value in values.items()}
