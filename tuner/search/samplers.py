"""Optuna's samplers by the names that users type. Optuna is imported only to make one."""

from typing import TYPE_CHECKING

from tunesmith.errors import TunesmithError

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

OURS = "surrogate"
_OPTUNAS = {
    "tpe": "TPESampler",
    "random": "RandomSampler",
    "gp": "GPSampler",
    "qmc": "QMCSampler",
    "nsgaii": "NSGAIISampler",
}
NAMES = (OURS, *_OPTUNAS)


def checked_sampler(name: str | None) -> str:
    plain = (name or OURS).strip().lower().removesuffix("sampler").replace("-", "")
    if plain not in NAMES:
        raise TunesmithError(f"There is no sampler '{name}'. Try one of {', '.join(NAMES)}.", 2)
    return plain


def optunas_sampler(name: str, seed: int) -> "BaseSampler":
    import warnings

    import optuna

    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        sampler: BaseSampler = getattr(optuna.samplers, _OPTUNAS[name])(seed=seed)
    return sampler
