import pickle

import optuna
import pytest
from optuna.testing import pytest_samplers as contract

from tunesmith.search.sampler import SurrogateSampler


class TestOptunasContract(
    contract.BasicSamplerTestCase,
    contract.RelativeSamplerTestCase,
    contract.SingleOnlySamplerTestCase,
):
    @pytest.fixture
    def sampler(self):
        return SurrogateSampler


@pytest.mark.parametrize(("direction", "sign"), [("minimize", 1), ("maximize", -1)])
def test_in_a_plain_study_it_finds_the_optimum_and_repeats_nothing(direction, sign):
    study = optuna.create_study(sampler=SurrogateSampler(seed=0), direction=direction)

    def ask():
        trial = study.ask()
        return trial, trial.suggest_int("x", 0, 12), trial.suggest_int("y", 0, 12)

    for in_flight in [1, *[4] * 10]:
        for trial, x, y in [ask() for _ in range(in_flight)]:
            study.tell(trial, sign * (1 + abs(x - 9) + abs(y - 2)))
    assert study.best_params == {"x": 9, "y": 2}
    assert len({tuple(trial.params.values()) for trial in study.trials}) == len(study.trials)


def test_a_pickled_study_goes_on_as_the_original_does():
    def objective(trial):
        return 1 + abs(trial.suggest_int("x", 0, 12) - 9)

    study = optuna.create_study(sampler=SurrogateSampler(seed=0))
    study.optimize(objective, n_trials=3)
    resumed = pickle.loads(pickle.dumps(study))
    for each in (study, resumed):
        each.optimize(objective, n_trials=3)
    assert [trial.params for trial in resumed.trials] == [trial.params for trial in study.trials]
