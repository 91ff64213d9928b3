"""Which axes of a task's space matter, from the trials that were timed."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pandas as pd

from tunesmith.dashboards import wording
from tunesmith.dashboards.reader import Row

RULE = "rule"  # the outermost axis; each of its values has axes of its own
_INNER = "inner sites"


class Point(NamedTuple):
    rule: str
    settings: dict[str, str]
    gain: float

    def on(self, axis: str) -> str:
        return self.rule if axis == RULE else self.settings.get(axis, wording.STOCK)


def points_of(trials: Iterable[Row]) -> Iterator[Point]:
    """From stored rows, leaving out those that were not timed."""
    for trial in trials:
        gain = wording.ratio(trial["stock_seconds"], trial["seconds"])
        match trial["variant"]:
            case {"name": str(rule), "params": dict(params)} if gain and trial["status"] == "ok":
                settings = {axis: str(value) for axis, value in params.items()}
                if inner := wording.inner_variants(trial["variant"]):
                    settings[_INNER] = " ".join(inner)
                yield Point(rule, settings, gain)


def importance(points: Iterable[Point]) -> Iterator[Row]:
    """A row for each axis that took more than one value. The one that matters most is first."""
    everything, by_rule = list(points), defaultdict(list)
    for point in everything:
        by_rule[point.rule].append(point)
    rows = [_effect(None, RULE, everything)]
    for rule, own in by_rule.items():
        axes = dict.fromkeys(axis for point in own for axis in point.settings)
        rows += [_effect(rule, axis, own) for axis in axes]
    yield from sorted(filter(None, rows), key=lambda row: -row["at_stake"])


def _effect(rule: str | None, axis: str, points: list[Point]) -> Row | None:
    values = [point.on(axis) for point in points]
    if len(set(values)) < 2:
        return None
    logs = pd.Series([math.log(point.gain) for point in points], index=values)
    groups = logs.groupby(level=0)
    best, spread = groups.max(), logs.var()
    return {
        "rule": rule,
        "axis": axis,
        "at_stake": math.exp(best.max() - best.min()),
        "variance_explained": float(groups.transform("mean").var() / spread) if spread else 0.0,
        "best_value": best.idxmax(),
        "worst_value": best.idxmin(),
        "values": len(best),
        "trials": len(points),
    }


def best_gains(points: Iterable[Point], rule: str | None, x: str, y: str) -> Iterator[Row]:
    """For each pair of values of two axes. With no `y`, for each value of one."""
    best: dict[tuple[str, str], float] = defaultdict(float)
    for point in points:
        if rule in (None, point.rule):
            cell = point.on(x), y and point.on(y)
            best[cell] = max(best[cell], point.gain)
    for (across, down), gain in best.items():
        yield {"x_axis": x, "x": across, "y_axis": y, "y": down, "best_gain": gain}


def in_order(values: Iterable[str]) -> list[str]:
    """Numbers by size, and then words."""
    return sorted(set(values), key=lambda v: (0, len(v), v) if v.isdigit() else (1, 0, v))
