"""A Gaussian process over numbered points, updated as points are taken.

Its variance depends only on which points are taken, so one that is still pending already keeps
proposals away from itself. A fit from scratch, as libraries make, would cost more than a trial.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import sposv, spotrf, strtri

from tunesmith.search.grid import Floats

# Variances, beside 1 for the smooth part: of the overall level, of one point alone, and of noise.
_LEVEL, _ROUGH, _NOISE = 0.25, 0.02, 0.006
_PRIOR_VARIANCE = 1 + _LEVEL + _ROUGH
_LEAST_VARIANCE = 1e-6
_FIRST_ROWS = 64


class Process:
    def __init__(self, features: Floats) -> None:
        self.taken: list[int] = []
        self._absorbed = 0  # the others wait until they matter, as many cost little more than one
        self._features = features[:, :0]
        self._lengths: Floats = np.zeros(0, np.float32)
        self._variance: Floats = np.zeros(0, np.float32)
        self._whitener = np.zeros((_FIRST_ROWS, _FIRST_ROWS), np.float32)  # inverse Cholesky factor
        self._basis = np.empty((_FIRST_ROWS, 0), np.float32)  # whitened covariances with all points
        self.extend(features)

    def extend(self, features: Floats) -> None:
        known, count = len(self._variance), self._absorbed
        self._features = np.hstack([self._features, features * 5**0.5])  # as Matérn 5/2 has it
        self._lengths = (self._features**2).sum(0)
        new = np.empty((len(self._basis), features.shape[1]), np.float32)
        covariances = self._covariances(np.array(self.taken[:count], np.intp), slice(known, None))
        new[:count] = self._whitener[:count, :count] @ covariances
        self._basis = np.hstack([self._basis, new]) if known else new
        left = _PRIOR_VARIANCE - (new[:count] ** 2).sum(0)
        self._variance = np.concatenate([self._variance, left])

    def take(self, point: int) -> int:
        """Returns its place among the values that `whitened` is given."""
        self.taken.append(point)
        return len(self.taken) - 1

    def deviation(self) -> Floats:
        self._absorb()
        return np.sqrt(np.maximum(self._variance, _LEAST_VARIANCE))

    def whitened(self, values: Floats, pending: NDArray[np.intp]) -> Floats:
        """Of a column for each function. Pending rows count as what the others predict for them."""
        self._absorb()
        whitener = self._whitener[: len(values), : len(values)]
        white: Floats = whitener @ values
        if len(pending):
            free = whitener[:, pending]
            white -= free @ sposv(free.T @ free, free.T @ white)[1]
        return white

    def mean(self, white: Floats) -> Floats:
        """At every point, for one column of whitened values."""
        means: Floats = white @ self._basis[: len(white)]
        return means

    def _absorb(self) -> None:
        old, count = self._absorbed, len(self.taken)
        if old == count:
            return
        points = np.array(self.taken[old:], np.intp)
        while count > len(self._basis):
            self._whitener = np.pad(self._whitener, (0, len(self._basis)))
            self._basis = np.vstack([self._basis, np.empty_like(self._basis)])
        earlier, diagonal = self._basis[:old, points].T, np.arange(len(points))
        rows = self._covariances(points, slice(None))
        rows[diagonal, points] += _ROUGH
        rows -= np.dot(earlier, self._basis[:old])
        among = rows[:, points]
        among[diagonal, diagonal] += _NOISE
        inverse = strtri(spotrf(among, lower=True)[0], lower=True)[0]
        rows = np.dot(inverse, rows, out=self._basis[old:count])
        self._variance -= np.einsum("ij,ij->j", rows, rows)
        self._whitener[old:count, :old] = -inverse @ (earlier @ self._whitener[:old, :old])
        self._whitener[old:count, old:count] = inverse
        self._absorbed = count

    def _covariances(self, points: NDArray[np.intp], others: slice) -> Floats:
        """Matérn 5/2, with a row for each of the points."""
        apart = np.dot(-2 * self._features[:, points].T, self._features[:, others])
        apart += self._lengths[others]
        apart += self._lengths[points, None]
        np.sqrt(np.abs(apart, out=apart), out=apart)
        covariances: Floats = (1 + apart * (1 + apart / 3)) * np.exp(-apart) + _LEVEL
        return covariances
