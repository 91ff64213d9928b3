"""Two sets of measurements against each other: what changed, by how much, and how surely.

A row is a mapping with the columns of `measurements`, and `suite` if there are several.
"""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from tunesmith.storage.estimates import Estimate, geometric_means

Row = Mapping[str, Any]
Verdict = Literal[
    "slower", "faster", "same", "unclear", "broken", "fixed", "failing", "added", "removed"
]

THRESHOLD = 0.05
_RISK = 0.01  # of any false verdict; low, as runs differ by more than their own passes show


@dataclass(frozen=True)
class Ratio:
    """The later time over the earlier, so that more than 1 is slower."""

    value: float
    low: float | None  # of its 95% interval, widened by what drift or a slow state could explain
    high: float | None
    unexplained: float  # what is left of `value`, were those to blame for all that they can be
    chance: float  # of so much being left, from noise alone


@dataclass(frozen=True)
class Change:
    suite: str | None
    case_name: str
    direction: str
    provider: str
    target_key: str
    before_seconds: float | None
    after_seconds: float | None
    ratio: Ratio | None
    verdict: Verdict
    reason: str | None  # why it fails

    @property
    def is_regression(self) -> bool:
        return self.verdict in ("slower", "broken")


@dataclass(frozen=True)
class Comparison:
    changes: list[Change]
    mean: Ratio | None  # geometric, over the cells that both sides timed
    drift: float | None  # the yardstick's ratio: how much slower the machine itself was
    threshold: float

    @property
    def regressions(self) -> list[Change]:
        return [change for change in self.changes if change.is_regression]


def compare(
    before: Iterable[Row], after: Iterable[Row], threshold: float = THRESHOLD
) -> Comparison:
    """Of several rows for one cell, the last counts. Sides that mix targets are paired by them."""
    sides = list(before), list(after)
    by_target = any(len({row["target_key"] for row in side}) > 1 for side in sides)
    old, new = ({_cell(row, by_target): row for row in side} for side in sides)
    pairs = [(old.get(cell), new.get(cell)) for cell in new | old]
    changes = [_change(*pair) for pair in pairs]
    timed = [(a, b) for a, b in pairs if a and b and _is_timed(a) and _is_timed(b)]
    bar = _holm([change.ratio.chance for change in changes if change.ratio])
    judged = [_judged(change, bar, threshold) for change in changes]
    return Comparison(judged, _ratio(timed) if timed else None, _drift(timed), threshold)


def _cell(row: Row, by_target: bool) -> tuple[Any, ...]:
    target = by_target and row["target_key"]
    return row.get("suite"), row["case_name"], row["direction"], row["provider"], target


def _is_timed(row: Row) -> bool:
    return row["status"] == "ok" and bool(_series(row, "samples"))


def _series(row: Row, column: str) -> list[float]:
    """A frame holds NaN for a null."""
    return row[column] if isinstance(row.get(column), list) else []


def _change(before: Row | None, after: Row | None) -> Change:
    row = after or before
    assert row
    was, is_now = (
        each["seconds"] if each and _is_timed(each) else None for each in (before, after)
    )
    verdict: Verdict
    if not (before and after):
        verdict = "added" if after else "removed"
    elif was:
        verdict = "same" if is_now else "broken"
    else:
        verdict = "fixed" if is_now else "failing"
    ratio = _ratio([(before, after)]) if before and after and was and is_now else None
    reason = None if _is_timed(row) else f"{row['status']}: {row.get('reason')}"
    suite, case_name, direction, provider, _ = _cell(row, False)
    return Change(
        suite,
        case_name,
        direction,
        provider,
        row["target_key"],
        was,
        is_now,
        ratio,
        verdict,
        reason,
    )


def _estimate(pairs: Sequence[tuple[Row, Row]]) -> Estimate:
    before, after = (
        Estimate.of(geometric_means([row["samples"] for row in side]))
        for side in zip(*pairs, strict=True)
    )
    ratios = (Estimate.of(b["samples"]).over(Estimate.of(a["samples"])) for a, b in pairs)
    return replace(after.over(before), centre=statistics.fmean(each.centre for each in ratios))


def _drift(pairs: Sequence[tuple[Row, Row]]) -> float | None:
    alike = all(a["target_key"] == b["target_key"] for a, b in pairs)
    if pairs and alike and all(_series(row, "yardsticks") for pair in pairs for row in pair):
        return _of_the_best(pairs, "yardsticks")
    return None


def _of_the_best(pairs: Sequence[tuple[Row, Row]], column: str) -> float:
    return statistics.geometric_mean(min(b[column]) / min(a[column]) for a, b in pairs)


def _ratio(pairs: Sequence[tuple[Row, Row]]) -> Ratio:
    """A change must hold with the machine's drift taken out, and in each side's best pass.

    A case may follow that drift fully or not at all. And one may stay in a slow state for most of
    a run, as when its pages conflict in a cache, which no spread within that run shows.
    """
    measured = _estimate(pairs)
    undrifted = measured.centre - math.log(_drift(pairs) or 1)
    centres = sorted([measured.centre, undrifted, math.log(_of_the_best(pairs, "samples"))])
    (low, _), _, (_, high) = (replace(measured, centre=each).interval for each in centres)
    left = replace(measured, centre=statistics.median([0.0, centres[0], centres[-1]]))
    return Ratio(measured.value, low, high, left.value, left.chance)


def _holm(chances: Sequence[float]) -> float:
    """The largest that is significant, where the risk is of any false verdict among them all."""
    bar = -1.0
    for rank, chance in enumerate(sorted(chances)):
        if chance > _RISK / (len(chances) - rank):
            break
        bar = chance
    return bar


def _judged(change: Change, bar: float, threshold: float) -> Change:
    def is_large(factor: float) -> bool:
        return max(factor, 1 / factor) > 1 + threshold

    if not (ratio := change.ratio) or not is_large(ratio.value):
        return change
    if ratio.chance > bar or not is_large(ratio.unexplained):
        return replace(change, verdict="unclear")
    return replace(change, verdict="slower" if ratio.value > 1 else "faster")
