"""Sharing a dynamic graph's calls out among the size ranges that it has plans for."""

from dataclasses import dataclass, replace

from tunesmith.capture.seen import Seen
from tunesmith.capture.workload import CapturedGraph
from tunesmith.compiler.compilation import carried_key
from tunesmith.space.ranges import MOST_RANGES, Span, range_keys
from tunesmith.storage import queries
from tunesmith.storage.database import Database
from tunesmith.storage.records import PlanRecord

_LEAST_SHARE = 0.1  # of a graph's work; the stray ends of a range do not call for another


@dataclass(frozen=True)
class Portion:
    """The calls of a graph that one plan is for. A static graph is a single portion."""

    captured: CapturedGraph
    stored: PlanRecord | None = None  # with its choices alone
    span: Span | None = None


def under_key_in_use(captured: CapturedGraph, database: Database) -> CapturedGraph:
    """Its plans may have been carried over from another version of torch."""
    keys = captured.key, carried_key(captured.program, captured.options)
    slots = {slot: key for key in keys for slot in (key, *range_keys(key))}
    used = {slots[slot] for slot in queries.current_plans(database, captured.target.key, [*slots])}
    return replace(captured, key=next((key for key in keys if key in used), captured.key))


def portions(captured: CapturedGraph, database: Database) -> list[Portion]:
    captured = under_key_in_use(captured, database)
    if captured.seen is None or captured.graph is None:
        return [Portion(captured, queries.current_plan(database, *captured.identity))]
    plans = queries.current_plans(database, captured.target.key, range_keys(captured.key))
    found, rest, free = [], captured.seen, []
    for key in range_keys(captured.key):
        span, choices = Span.split_from(plans[key].choices if key in plans else None)
        if span is None or len(span.hints) != len(captured.graph.sizes):
            free.append(key)
        elif (inside := rest.only(span.seen.__contains__)).calls:
            rest = rest.only(lambda sizes, taken=inside.calls: sizes not in taken)  # type: ignore[misc]
            part = replace(_with(captured, inside), key=key).at(span.hints)
            if captured.exported and choices and span.won != span.seen:
                why = f"one binary serves the sizes {span.seen}, but its plan wins for {span.won}"
                part = replace(part, skipped=why)
            found.append(Portion(part, replace(plans[key], choices=choices), span))
    if rest.calls:
        found.append(Portion(_remainder(captured, rest, free)))
    return found


def _with(captured: CapturedGraph, seen: Seen) -> CapturedGraph:
    return replace(captured, seen=seen, calls=seen.calls.total())


def _remainder(captured: CapturedGraph, rest: Seen, free: list[str]) -> CapturedGraph:
    assert captured.seen
    share = sum(rest.weights.values()) / sum(captured.seen.weights.values())
    if free and rest.examples and share >= _LEAST_SHARE:
        return replace(_with(captured, rest), key=free[0]).at_typical_sizes()
    why = "are too small a part of its work" if free else f"it has {MOST_RANGES} already"
    skipped = f"sizes {rest.range} lie outside its tuned ranges, and {why}"
    return replace(_with(captured, rest), graph=None, skipped=skipped)
