"""How well a search did on a landscape, over several seeds."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from threadpoolctl import threadpool_limits

from tunesmith.replay.landscape import Landscape
from tunesmith.replay.ledger import CLOSE, Ledger, Searched
from tunesmith.replay.rehearsal import Terms, rehearse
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
    met_2_percent: float  # the share that timed such a configuration, for finals to pick out
    evaluations: float  # the median of one shape's
    compile_seconds: float
    # A run that never got there counts whole.
    compile_seconds_to_2_percent: float  # until the mean regret was that
    compile_seconds_to_meet: float  # until every shape had timed such a configuration
    shapes: list[ShapeScore]

    def __str__(self) -> str:
        runs = f"{counted(len(self.shapes), 'shape')}, {counted(self.seeds, 'seed')}"
        return (
            f"regret {self.regret:.4f} ({self.sampler}, {runs})\n"
            f"{self.within_2_percent:.0%} of searches ended within 2% of the optimum, "
            f"after a median of {self.evaluations:g} evaluations\n"
            f"compiling took {duration(self.compile_seconds)}, of which "
            f"{duration(self.compile_seconds_to_2_percent)} until the regret was 2%"
        )


def score(landscape: Landscape, terms: Terms, seeds: int) -> Score:
    groups = [[shape] for shape in landscape.shapes] if terms.alone else [landscape.shapes]
    with threadpool_limits(1, "blas"):
        runs = [rehearse(group, terms, seed) for seed in range(seeds) for group in groups]
    return score_of(landscape, runs, terms.sampler, seeds)


def score_of(landscape: Landscape, runs: Sequence[Ledger], sampler: str, seeds: int) -> Score:
    searches = [each for run in runs for each in run.searches]
    shapes = []
    for shape in landscape.shapes:
        own = [each for each in searches if each.shape is shape]
        shapes.append(ShapeScore(shape.sizes, _regret(own), _evaluations(own)))
    return Score(
        sampler,
        seeds,
        _regret(searches),
        statistics.fmean(each.regret <= CLOSE for each in searches),
        statistics.fmean(each.has_met_close for each in searches),
        _evaluations(searches),
        sum(run.compile_seconds for run in runs) / seeds,
        sum(run.seconds_to_close for run in runs) / seeds,
        sum(run.seconds_to_meet for run in runs) / seeds,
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
