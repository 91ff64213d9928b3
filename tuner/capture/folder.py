"""Collecting what the script's processes left in the job's private folder."""

import pickle
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from tunesmith.capture.seen import Seen
from tunesmith.capture.workload import CapturedGraph, Identity, Workload
from tunesmith.errors import TunesmithError
from tunesmith.handwritten.captured import used
from tunesmith.rules.registry import registered


def collect(folder: Path, name: str, *, widen: bool = False) -> Workload:
    """Merge what the script's processes left, and remove it."""
    calls: Counter[Identity] = Counter()
    ran_backward: set[Identity] = set()
    seen: dict[Identity, Seen] = {}
    rules = {key: rule for key, rule in registered().items() if rule.is_built_in}
    for path in _take(folder, "path"):  # for what rules and hooks import
        sys.path.extend(entry for entry in path if entry not in sys.path)
    for their_calls, their_backward, their_seen, packed_rules in _take(folder, "usage"):
        calls += their_calls
        ran_backward |= their_backward
        seen |= {key: seen.get(key, Seen()).merged(sizes) for key, sizes in their_seen.items()}
        for (op, rule_name), packed in packed_rules.items():
            if isinstance(packed, str):
                raise TunesmithError(f"The rule {rule_name} cannot be sent to workers: {packed}")
            rules[op, rule_name] = pickle.loads(packed)
    graphs: dict[Identity, CapturedGraph] = {g.identity: g for g in _take(folder, "graph")}
    called = [
        graph.used(calls[key], key in ran_backward, seen.get(key)) for key, graph in graphs.items()
    ]
    launches = {each.place: each for each in _take(folder, "launch")}
    return Workload(name, called, rules, used(launches, _take(folder, "launches")), widen)


def _take(folder: Path, suffix: str) -> list[Any]:
    taken = []
    for file in sorted(folder.glob(f"*.{suffix}")):
        taken.append(pickle.loads(file.read_bytes()))
        file.unlink()
    return taken
