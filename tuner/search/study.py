"""A task's Optuna study, by ask and tell. It lives in memory and is rebuilt from stored trials."""

from collections.abc import Mapping, Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import TrialState

from tunesmith.search.sampler import BRANCH, DescentSampler, parameters, to_params
from tunesmith.space.space import Space
from tunesmith.space.variant import Variant

MOST_TRIALS = 48  # a walk that long is following noise


class Search:
    """A result is a variant's time over stock's, or None if it failed."""

    def __init__(
        self,
        space: Space,
        history: Mapping[Variant, float | None],
        seeds: Sequence[Variant] = (),
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._branches = {branch.name: branch for branch in space.branches}
        self._sampler = DescentSampler(space, seeds)
        self._study = optuna.create_study(direction="minimize", sampler=self._sampler)
        self._pending: dict[Variant, optuna.Trial] = {}
        self._results = {point: result for point, result in history.items() if point in space}
        for variant, result in self._results.items():
            distributions: dict[str, BaseDistribution] = {
                BRANCH: CategoricalDistribution(list(self._branches)),
                **parameters(self._branches[variant.name]),
            }
            self._study.add_trial(
                optuna.trial.create_trial(
                    params=to_params(variant),
                    distributions=distributions,
                    value=result,
                    state=_state(result),
                )
            )

    def ask(self) -> Variant | None:
        """None if nothing is worth trying until a pending trial is told, or at all."""
        if not self._has_proposal():
            return None
        trial = self._study.ask()
        branch = self._branches[trial.suggest_categorical(BRANCH, list(self._branches))]
        params = {
            axis: trial.suggest_categorical(name, values)
            for name, (axis, values) in zip(parameters(branch), branch.axes.items(), strict=True)
        }
        variant = Variant.of(branch.name, params, branch.version)  # type: ignore[arg-type]
        self._pending[variant] = trial
        return variant

    @property
    def is_finished(self) -> bool:
        return not self._pending and not self._has_proposal()

    def _has_proposal(self) -> bool:
        asked = len(self._results) + len(self._pending)
        return asked < MOST_TRIALS and self._sampler.propose(self._study) is not None

    def tell(self, variant: Variant, result: float | None) -> None:
        self._study.tell(self._pending.pop(variant), result, _state(result))
        self._results[variant] = result

    def ranking(self) -> list[tuple[Variant, float]]:
        return fastest_first(self._results)


def fastest_first(results: Mapping[Variant, float | None]) -> list[tuple[Variant, float]]:
    """Of the variants that worked."""
    timed = [(variant, result) for variant, result in results.items() if result is not None]
    return sorted(timed, key=lambda entry: entry[1])


def _state(result: float | None) -> TrialState:
    return TrialState.FAIL if result is None else TrialState.COMPLETE
