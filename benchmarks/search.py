"""The search against its peers, on recorded landscapes. No device is needed.

python benchmarks/search.py FOLDER_OF_LANDSCAPES
"""

import argparse
import math
import random
import statistics
from operator import attrgetter
from pathlib import Path

from tunesmith.replay.landscape import read_landscape
from tunesmith.replay.ledger import Ledger
from tunesmith.replay.rehearsal import Terms
from tunesmith.replay.score import score, score_of

PLENTY = 300  # evaluations for each shape, so that hindsight and not a rule ends the search
HAS_MET = attrgetter("has_met_close")
GOALS = [
    ("the mean regret is 2%", "compile_seconds_to_2_percent", lambda search: False),
    ("every shape has met one within 2%", "compile_seconds_to_meet", lambda search: False),
    ("the same, if only descent stops each shape there", "compile_seconds_to_meet", HAS_MET),
]


def descend(shape, luck):
    """Coordinate descent from the middle, and then from random points. It is sent each time."""
    (branch,) = shape.space.branches
    times = {}

    def time_of(point):
        if point in shape.rows and point not in times:
            times[point] = (yield point) or math.inf
        return times.get(point, math.inf)

    here = branch.origin
    while untried := [point for point in shape.rows if point not in times]:
        here = here if here in untried else luck.choice(untried)
        yield from time_of(here)
        start = None
        while here != start:
            start = here
            for at, values in enumerate(branch.axes.values()):
                for step in (1, -1):
                    while 0 <= (place := values.index(here[at]) + step) < len(values):
                        there = (*here[:at], values[place], *here[at + 1 :])
                        if (yield from time_of(there)) >= times[here]:
                            break
                        here = there


def descents(shapes, seed, evaluations, has_arrived):
    """The shapes take turns, with one compile cache."""
    ledger = Ledger(shapes, seed)
    going = {id(each): (descend(each.shape, random.Random(seed)), None) for each in ledger.searches}
    for turn in range(evaluations):
        for search in ledger.searches:
            if turn < len(search.shape.rows) and not has_arrived(search):
                steps, seen = going[id(search)]
                going[id(search)] = steps, ledger.evaluate(search, steps.send(seen))
    return ledger


def descent_score(landscape, seeds, evaluations, has_arrived=lambda search: False):
    runs = [descents(landscape.shapes, seed, evaluations, has_arrived) for seed in range(seeds)]
    return score_of(landscape, runs, "coordinate descent", seeds)


def regret(scores):
    ratios = [1 + shape.regret for each in scores for shape in each.shapes]
    return f"{statistics.geometric_mean(ratios) - 1:.2%}"


def mean_over_shapes(scores, name):
    return statistics.fmean([getattr(s, name) for s in scores], [len(s.shapes) for s in scores])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--peers", nargs="*", default=["tpe", "random"], help="Optuna samplers")
    arguments = parser.parse_args()
    paths, seeds = sorted(arguments.folder.glob("*.csv*")), arguments.seeds
    landscapes = [read_landscape(path) for path in paths]

    def scores(*terms, alone=True):
        return [score(each, Terms(*terms, alone=alone), seeds) for each in landscapes]

    def row(name, scored):
        print(f"{name:20}", *(f"{regret(scored(n)):>8}" for n in (16, 32, 64)), flush=True)

    print(f"{'regret after':20}", *(f"{n:>8}" for n in (16, 32, 64)))
    row("sharing", lambda n: scores(n, alone=False))
    row("alone", scores)
    row("coordinate descent", lambda n: [descent_score(each, seeds, n) for each in landscapes])
    for peer in arguments.peers:
        row(peer, lambda n, peer=peer: scores(n, peer))

    for name, alone in ("alone", True), ("sharing", False):
        stopped = scores(None, alone=alone)
        shapes = [shape for each in stopped for shape in each.shapes]
        evaluations = statistics.median(shape.evaluations for shape in shapes)
        print(
            f"until converged, {name}: regret {regret(stopped)}, median {evaluations} evaluations, "
            f"{sum(shape.regret <= 0.02 for shape in shapes)} of {len(shapes)} shapes within 2%; "
            f"{mean_over_shapes(stopped, 'within_2_percent'):.1%} of searches ended so, "
            f"{mean_over_shapes(stopped, 'met_2_percent'):.1%} met one, "
            f"{sum(each.compile_seconds for each in stopped):.0f} s of compiling",
            flush=True,
        )

    ours = scores(PLENTY, alone=False)
    for goal, field, has_arrived in GOALS:
        theirs = [descent_score(each, seeds, PLENTY, has_arrived) for each in landscapes]
        print(f"seconds of compiling until {goal}:")
        rows = [(path.name, [a], [b]) for path, a, b in zip(paths, ours, theirs, strict=True)]
        for name, *both in [*rows, ("all", ours, theirs)]:
            a, b = (sum(getattr(each, field) for each in side) for side in both)
            print(f"{name:20} sharing {a:5.0f}, coordinate descent {b:5.0f}: {a / b:.2f}")


if __name__ == "__main__":
    main()
