"""A Gaussian process over numbered points, updated a point at a time.

Its variance depends only on which points are taken, so one that is still pending already keeps
proposals away from itself. A fit from scratch, as libraries make, would cost more than a trial.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import sposv

from tunesmith.search.grid import Floats

# Variances, beside 1 for the smooth part: of the overall level, of one point alone, and of noise.
_LEVEL, _ROUGH, _NOISE = 0.25, 0.02, 0.006
_PRIOR_VARIANCE = 1 + _LEVEL + _ROUGH
_LEAST_VARIANCE = 1e-6
_FIRST_ROWS = 64


class Process:
    def __init__(self, features: Floats) -> None:
        self.taken: list[int] = []
        self._features = features[:, :0]
        self._lengths: Floats = np.zeros(0, np.float32)
        self.variance: Floats = np.zeros(0, np.float32)
        self._whitener = np.zeros((_FIRST_ROWS, _FIRST_ROWS), np.float32)  # inverse Cholesky factor
        self._basis = np.empty((_FIRST_ROWS, 0), np.float32)  # whitened covariances with all points
        self.extend(features)

    def extend(self, features: Floats) -> None:
        known, count = len(self.variance), len(self.taken)
        self._features = np.hstack([self._features, features])
        self._lengths = (self._features**2).sum(0)
        new = np.empty((len(self._basis), features.shape[1]), np.float32)
        if count:
            covariances = [self._covariance(point, slice(known, None)) for point in self.taken]
            new[:count] = self._whitener[:count, :count] @ np.array(covariances)
        self._basis = np.hstack([self._basis, new]) if known else new
        left = np.maximum(_PRIOR_VARIANCE - (new[:count] ** 2).sum(0), _LEAST_VARIANCE)
        self.variance = np.concatenate([self.variance, left])

    def take(self, point: int) -> int:
        """Returns its place among the values that `whitened` is given."""
        count = len(self.taken)
        if count == len(self._basis):
            self._basis = np.vstack([self._basis, np.empty_like(self._basis)])
            self._whitener = np.pad(self._whitener, (0, count))
        earlier = self._basis[:count, point].copy()
        scale = 1 / math.sqrt(self.variance[point] + _NOISE)
        row = self._covariance(point, slice(None))
        row[point] += _ROUGH
        row -= earlier @ self._basis[:count]
        row *= scale
        self._basis[count] = row
        self.variance = np.maximum(self.variance - row * row, _LEAST_VARIANCE)
        self._whitener[count, :count] = -scale * (earlier @ self._whitener[:count, :count])
        self._whitener[count, count] = scale
        self.taken.append(point)
        return count

    def whitened(self, values: Floats, pending: NDArray[np.intp]) -> Floats:
        """Of a column for each function. Pending rows count as what the others predict for them."""
        whitener = self._whitener[: len(values), : len(values)]
        white: Floats = whitener @ values
        if len(pending):
            free = whitener[:, pending]
            white -= free @ sposv(free.T @ free, free.T @ white)[1]
        return white

    def mean(self, white: Floats) -> Floats:
        """At every point, for one column of whitened values."""
        return white @ self._basis[: len(white)]

    def _covariance(self, point: int, others: slice) -> Floats:
        """Matérn 5/2."""
        squares = (-2 * self._features[:, point]) @ self._features[:, others]
        squares += self._lengths[others]
        squares += self._lengths[point]
        apart = np.sqrt(5 * np.abs(squares))
        covariance: Floats = (1 + apart * (1 + apart / 3)) * np.exp(-apart) + _LEVEL
        return covariance
