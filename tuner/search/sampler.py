"""An Optuna sampler for small discrete spaces: one try of each method, then a walk downhill."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial

from tunesmith.space.space import Branch, Space
from tunesmith.space.variant import LAUNCH, Value, Variant

BRANCH = "branch"
_WORTH_WALKING = 1.5  # a branch further than this behind the leader rarely catches up
_WORTH_COMBINING = 0.97  # of the start's time; a screen cannot show a smaller gain
_FAILURES_PER_BRANCH = 3  # with no success among them, the rest are taken to fail too


def parameters(branch: Branch) -> dict[str, CategoricalDistribution]:
    """A branch's axes as Optuna parameters, which share one namespace."""
    return {f"{branch.name}.{axis}": CategoricalDistribution(v) for axis, v in branch.axes.items()}


def to_params(variant: Variant) -> dict[str, Any]:
    named = {f"{variant.name}.{axis}": value for axis, value in variant.settings}
    return {BRANCH: variant.name, **named}


class DescentSampler(BaseSampler):
    """Never proposes a point that is done, failed or pending. Values are times over stock's."""

    def __init__(self, space: Space, seeds: Sequence[Variant] = ()) -> None:
        self._points = [(branch, _nearest_first(branch)) for branch in space.branches]
        self._neighbours: dict[Variant, list[Variant]] = {}
        self._by_params = {frozenset(to_params(v).items()): v for _, vs in self._points for v in vs}
        self._seeds = [seed for seed in seeds if seed in space]
        self._chosen: dict[str, Any] = {}

    def propose(self, study: Study) -> Variant | None:
        """What the next trial will be. None until pending trials end, or for good if none are."""
        trials = {self._by_params[frozenset(t.params.items())]: t for t in _started(study)}
        return next((point for point in self._promising(trials) if point not in trials), None)

    def _promising(self, trials: Mapping[Variant, FrozenTrial]) -> Iterator[Variant]:
        yield from self._seeds
        values = {point: t.value for point, t in trials.items() if t.value is not None}
        leaders = []
        for branch, points in self._points:
            tried = [point for point in points if point in trials]
            if timed := [point for point in tried if point in values]:
                leaders.append((min(timed, key=values.__getitem__), branch, points))
            elif all(trials[point].state.is_finished() for point in tried):
                yield from points[:_FAILURES_PER_BRANCH]
            # One method's time says nothing about another's, so each gets a try.
            untried = _methods(branch) - {setting for point in tried for setting in point.settings}
            yield from (point for point in points if not untried.isdisjoint(point.settings))
            if branch.name == LAUNCH and not timed and points:  # it is walked whatever its time
                yield from self._around(points[0], branch, points)
        best = min([1.0, *values.values()])
        for leader, branch, points in sorted(leaders, key=lambda entry: values[entry[0]]):
            if not branch.is_ordered:
                yield from _combinations(branch, leader, values)
            elif values[leader] <= _WORTH_WALKING * best or branch.name == LAUNCH:
                yield from self._around(leader, branch, points)

    def _around(self, centre: Variant, branch: Branch, points: list[Variant]) -> list[Variant]:
        if centre not in self._neighbours:
            steps = {point: branch.steps(point, centre.params) for point in points}
            near = [p for p in points if max(steps[p], default=0) == 1 and sum(steps[p]) <= 2]
            self._neighbours[centre] = sorted(near, key=lambda point: sum(steps[point]))
        return self._neighbours[centre]

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        return self._chosen[param_name]

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        point = self.propose(study)
        if point is None:
            raise RuntimeError("the search has nothing left to propose")
        self._chosen = to_params(point)


def _combinations(
    branch: Branch, leader: Variant, values: Mapping[Variant, float]
) -> list[Variant]:
    """A leader that has gained, with each other change that did no harm alone."""
    unchanged = values.get(Variant.of(branch.name, branch.start, branch.version), 1.0)
    if values[leader] > _WORTH_COMBINING * unchanged:
        return []
    combined = []
    for point in sorted(values, key=values.__getitem__):
        changes = {axis: value for axis, value in point.settings if value != branch.start.get(axis)}
        if point in branch and len(changes) == 1 and _WORTH_COMBINING * values[point] < unchanged:
            combined.append(Variant.of(branch.name, leader.params | changes, branch.version))
    return combined


def _nearest_first(branch: Branch) -> list[Variant]:
    return sorted(branch, key=lambda point: sum(branch.steps(point, branch.start)))


def _methods(branch: Branch) -> set[tuple[str, Value]]:
    settings = ((axis, value) for axis, values in branch.axes.items() for value in values)
    return {(axis, value) for axis, value in settings if isinstance(value, str | bool)}


def _started(study: Study) -> list[FrozenTrial]:
    return [trial for trial in study.get_trials(deepcopy=False) if trial.params]
