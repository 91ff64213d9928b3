"""One task's model of a grid: how fast each point is likely to be, and how long it takes to build.

It predicts merit, the best time over a point's own to a power. That spreads out the points near
the best, and makes all slow ones, and all failures, alike.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tunesmith.search.features import Sizes, describe, distance
from tunesmith.search.grid import Floats, Grid
from tunesmith.search.process import Process

POWER = 3
# With the reaches in features.py, round values from a search over recorded landscapes.
_USUAL_MERIT, _USUAL_DEVIATION = 0.2, 0.28
_DOUBT_ON_DEVIATION = 0.27
_SHAPE_REACH = 3.8  # doublings of the sizes over which a relative's weight falls to 1/e
_HALF_TRUSTED = 4  # trials
_UNRELATED = 0.06  # the weight with which no relative is believed
_WEIGHT_VARIANCE, _LEAST_WEIGHT = 0.15, 0.05


class Forecast(NamedTuple):
    merit: Floats
    deviation: Floats


class Surrogate:
    def __init__(self, grid: Grid, sizes: Sizes) -> None:
        self.sizes = sizes
        self.best = math.inf
        self.timed = 0
        self._grid = grid
        features, self.doubt = describe(grid.axes, grid.places, sizes)
        self._least_doubt = self.doubt.min() if len(grid) else 0.0
        self._process = Process(features)
        self._set_priors()
        self._rows: dict[int, int] = {}
        self._times: list[float] = []  # NaN while pending, infinite after a failure
        self._log_costs: list[float] = []
        self._surprise: Floats | None = None
        self._cost_forecast: Floats | None = None
        self._distances: dict[tuple[tuple[str, int], ...], float] = {}
        self._place = tuple(sizes.items())

    def __len__(self) -> int:
        return len(self._times)

    def take(self, point: int) -> None:
        self.catch_up()
        self._rows[point] = self._process.take(point)
        self._times.append(math.nan)
        self._log_costs.append(math.nan)

    def observe(self, point: int, time: float | None, build_seconds: float | None = None) -> None:
        if point not in self._rows:
            self.take(point)
        self._times[self._rows[point]] = time or math.inf
        if build_seconds:
            self._log_costs[self._rows[point]] = math.log(build_seconds)
        if time:
            self.best = min(self.best, time)
            self.timed += 1
        self._surprise = self._cost_forecast = None

    def catch_up(self) -> None:
        """With points that the grid has gained."""
        if (known := len(self.doubt)) < len(self._grid):
            features, doubt = describe(self._grid.axes, self._grid.places[:, known:], self.sizes)
            self.doubt = np.concatenate([self.doubt, doubt])
            self._process.extend(features)
            self._set_priors()
            self._surprise = self._cost_forecast = None

    def forecast(self, family: Sequence["Surrogate"]) -> Forecast:
        """Relatives' forecasts are mixed by how near their sizes are, and how well they fit."""
        relatives = [each for each in family if each.timed and each is not self]
        self.catch_up()
        process = self._process
        deviation = self._scale * process.deviation()
        if not relatives:
            return Forecast(self._prior + self._own_surprise(), deviation)
        surprises = np.array([each._own_surprise() for each in relatives])
        weights = np.array([self._kinship(each) for each in relatives], np.float32)
        weights /= weights.sum() + _UNRELATED
        merit = self._prior.copy()
        if self.timed:
            residuals, pending = self._residuals()
            at_taken = surprises[:, process.taken]
            columns = np.vstack([residuals - weights @ at_taken, at_taken])
            white = process.whitened(columns.T, pending)
            own, theirs = white[:, 0], white[:, 1:]
            variances = _WEIGHT_VARIANCE * (weights + _LEAST_WEIGHT)
            precision = theirs.T @ theirs + np.diag(_USUAL_DEVIATION**2 / variances)
            change = np.linalg.solve(precision, theirs.T @ own)
            weights += change
            merit += process.mean(own - theirs @ change)
        merit += weights @ surprises
        return Forecast(merit, deviation)

    def log_costs(self) -> Floats | None:
        """Of building each point, against the usual cost."""
        if self._cost_forecast is None:
            costs = np.array(self._log_costs, np.float32)
            unknown = np.isnan(costs)
            if len(known := costs[~unknown]) > 1:
                costs -= known.sum() / len(known)
                costs[unknown] = 0
                white = self._process.whitened(costs, unknown.nonzero()[0])
                self._cost_forecast = self._process.mean(white)
        return self._cost_forecast

    def _set_priors(self) -> None:
        doubt = np.maximum(self.doubt - self._least_doubt, 0)
        self._prior: Floats = np.exp2(-doubt) * np.float32(_USUAL_MERIT)
        self._scale: Floats = np.exp2(-_DOUBT_ON_DEVIATION * doubt) * np.float32(_USUAL_DEVIATION)

    def _residuals(self) -> tuple[Floats, NDArray[np.intp]]:
        times = np.array(self._times)
        pending = np.isnan(times).nonzero()[0]
        merits = ((self.best if self.timed else 0) / times).astype(np.float32) ** POWER
        residuals = merits - self._prior[self._process.taken]
        residuals[pending] = 0
        return residuals, pending

    def _own_surprise(self) -> Floats:
        """Merit less its prior, from this task's trials alone, so that none is counted twice."""
        self.catch_up()
        if self._surprise is None:
            self._surprise = self._process.mean(self._process.whitened(*self._residuals()))
        return self._surprise

    def _kinship(self, relative: "Surrogate") -> float:
        if (place := relative._place) not in self._distances:
            self._distances[place] = distance(self.sizes, relative.sizes)
        trust = relative.timed / (relative.timed + _HALF_TRUSTED)
        return trust * math.exp(-self._distances[place] / _SHAPE_REACH)
