"""How well a search did on a landscape, over several seeds."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from threadpoolctl import threadpool_limits

from tunesmith.replay.landscape import Landscape
from tunesmith.replay.rehearsal import CLOSE, Rehearsal, Searched, Terms, rehearse
from tunesmith.report.units import counted, duration
from tunesmith.space.variant import Value


@dataclass(frozen=True)
class ShapeScore:
    shape: Mapping[str, Value]
    regret: float
    evaluations: float  # the median


@dataclass(frozen=True)
class Score:
    """Regret is a fraction, averaged geometrically. Compile times are for one seed, on average."""

    sampler: str
    seeds: int
    regret: float
    within_2_percent: float  # the share of searches that ended so
    evaluations: float  # the median of one shape's
    compile_seconds: float
    # Until each shape had first been within 2%. A run that never got there counts whole.
    compile_seconds_to_2_percent: float
    reached_2_percent: float  # the share of searches that ever were
    shapes: list[ShapeScore]

    def __str__(self) -> str:
        runs = f"{counted(len(self.shapes), 'shape')}, {counted(self.seeds, 'seed')}"
        return (
            f"regret {self.regret:.4f} ({self.sampler}, {runs})\n"
            f"{self.within_2_percent:.0%} of searches ended within 2% of the optimum, "
            f"after a median of {self.evaluations:g} evaluations\n"
            f"compiling took {duration(self.compile_seconds)}, of which "
            f"{duration(self.compile_seconds_to_2_percent)} until all shapes were within 2%"
        )


def score(landscape: Landscape, terms: Terms, seeds: int) -> Score:
    groups = [[shape] for shape in landscape.shapes] if terms.alone else [landscape.shapes]
    with threadpool_limits(1, "blas"):
        runs = [rehearse(group, terms, seed) for seed in range(seeds) for group in groups]
    return score_of(landscape, runs, terms.sampler, seeds)


def score_of(landscape: Landscape, runs: Sequence[Rehearsal], sampler: str, seeds: int) -> Score:
    searches = [each for run in runs for each in run.shapes]
    shapes = []
    for shape in landscape.shapes:
        own = [each for each in searches if each.shape is shape]
        shapes.append(ShapeScore(shape.sizes, _regret(own), _evaluations(own)))
    return Score(
        sampler,
        seeds,
        _regret(searches),
        statistics.fmean(each.regret <= CLOSE for each in searches),
        _evaluations(searches),
        sum(run.compile_seconds for run in runs) / seeds,
        sum(map(_seconds_to_close, runs)) / seeds,
        statistics.fmean(each.compile_seconds_to_close is not None for each in searches),
        shapes,
    )


def _regret(searches: Sequence[Searched]) -> float:
    """A search that found nothing that runs is charged for the slowest that does."""

    def ratio(search: Searched) -> float:
        if math.isfinite(search.regret):
            return 1 + search.regret
        shape = search.shape
        return max(row.true_time for row in shape.rows.values() if row.samples) / shape.optimum

    return statistics.geometric_mean(map(ratio, searches)) - 1


def _evaluations(searches: Sequence[Searched]) -> float:
    return statistics.median(each.evaluations for each in searches)


def _seconds_to_close(run: Rehearsal) -> float:
    moments = [each.compile_seconds_to_close for each in run.shapes]
    return max(run.compile_seconds if moment is None else moment for moment in moments)
