"""From a graph's stored definition to what a capture would have given."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from tunesmith.capture.seen import Example, Seen
from tunesmith.capture.workload import CapturedGraph
from tunesmith.compiler.compilation import carried_key
from tunesmith.compiler.options import options_in_force
from tunesmith.devices import is_accelerator
from tunesmith.graph.ir import Graph
from tunesmith.graph.symbolic import Point
from tunesmith.lookup.plan import InvalidPlanError, Plan
from tunesmith.pending import vetting
from tunesmith.pending.apart import check_apart
from tunesmith.pending.codec import graph_from_json
from tunesmith.pending.errors import NeedsCapture
from tunesmith.pending.values import made_up_samples
from tunesmith.rules.registry import registered
from tunesmith.space.ranges import Span, range_keys
from tunesmith.space.variant import Variant
from tunesmith.storage import queries
from tunesmith.storage.database import Database
from tunesmith.storage.misses import Miss
from tunesmith.target import Target

# Other options that hold text name files, commands or code.
_CHOICE_OF_WORDS = re.compile(r"(cpu|cuda)_backend|max_autotune_\w+_(backends|search_space)")
_WORDS = re.compile(r"[\w, ]{0,200}", re.ASCII)


def rebuilt_graph(
    miss: Miss, data: Any, target: Target, database: Database, *, is_local: bool
) -> CapturedGraph:
    """For its own target, or for that of a later torch."""
    is_carried = target.key != miss.target_key
    options = _options(data, only_changed=is_carried)
    key = carried_key(data["program"], options) if is_carried else miss.key
    spans = _tuned_spans(database, target, key)
    check_apart(partial(_vet, data, miss, spans))
    graphs, seen = _at_its_sizes(data, miss, spans)
    if is_local and not is_accelerator(target.device):
        vetting.require_memory(max(map(vetting.least_bytes, graphs)))
    samples = [*map(made_up_samples, graphs)]
    if seen:
        examples = zip(seen.examples.items(), samples, strict=True)
        seen.examples = {sizes: Example(each.point, made) for (sizes, each), made in examples}
    captured = CapturedGraph(
        miss.label,
        key,
        target,
        options,
        graphs[0],
        samples[0],
        calls=max(miss.count, 1),
        seen=seen,
        exported=bool(data["exported"]),
        program=str(data["program"]),
        former=_former_choices(database, miss) if is_carried else {},
    )
    if seen:
        seen.calls.update(dict.fromkeys(seen.calls, captured.calls - 1))
        captured = replace(captured, calls=seen.calls.total())
    return captured.at_typical_sizes()


def _at_its_sizes(data: Any, miss: Miss, tuned: list[Span]) -> tuple[list[Graph], Seen | None]:
    graph = graph_from_json(data["graph"])
    if not graph.sizes:
        return [graph], None
    seen = _seen(graph, miss.sizes, data["measured"], tuned)
    return [graph.at(each.point) for each in seen.examples.values()], seen


def _vet(data: Any, miss: Miss, tuned: list[Span]) -> None:
    for graph in _at_its_sizes(data, miss, tuned)[0]:
        vetting.check_operators(graph)
        vetting.check_sizes(graph)
        vetting.check_results(graph)


def _options(data: Any, *, only_changed: bool) -> dict[str, Any]:
    options, stored = options_in_force({}), data["options"]
    for name in data["changed"] if only_changed else stored:
        value = stored[name]
        if name not in options:
            raise NeedsCapture(f"it sets the Inductor option {name!r:.80}, which is not known here")
        if json.dumps(value) == json.dumps(options[name]):
            continue
        is_words = isinstance(value, str) and _CHOICE_OF_WORDS.fullmatch(name)
        is_number = isinstance(value, int | float) and not isinstance(options[name], str)
        if not (value is None or is_number or (is_words and _WORDS.fullmatch(value))):
            raise NeedsCapture(f"it sets the Inductor option {name}, which a database may not")
        options[name] = value
    return options


def _former_choices(database: Database, miss: Miss) -> dict[str, Variant]:
    plans = queries.current_plans(database, miss.target_key, [miss.key, *range_keys(miss.key)])
    choices: dict[str, Variant] = {}
    for plan in plans.values():
        with suppress(InvalidPlanError):
            choices |= Plan.from_json(Span.split_from(plan.choices)[1]).changes
    return choices


def _tuned_spans(database: Database, target: Target, key: str) -> list[Span]:
    spans = []
    for plan in queries.current_plans(database, target.key, [key, *range_keys(key)]).values():
        span, choices = Span.split_from(plan.choices)
        try:
            Plan.from_json(choices).rewrites(registered())
        except InvalidPlanError as error:  # it may use the script's own rules, and must stay
            raise NeedsCapture(f"it has a plan that cannot be used here: {error}") from None
        if span and plan.searched:
            spans.append(span)
    return spans


def _seen(graph: Graph, stored: Sequence[Point], measured: int, tuned: list[Span]) -> Seen:
    if type(measured) is not int or not 0 <= measured <= len(graph.sizes):
        raise ValueError("its symbols are malformed")
    points = [tuple(point) for point in stored if len(point) == len(graph.sizes)]
    if not points or max(abs(n) for point in points for n in point) >= 2**63:
        raise ValueError("it is dynamic, and has no valid sizes")
    untuned = [point for point in points if not any(point in span.seen for span in tuned)]
    seen = Seen()
    for point in untuned or points:
        seen.add(point[:measured], lambda point=point: Example(point, {}))  # type: ignore[misc]
    return seen
