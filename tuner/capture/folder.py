"""Handing a capture from the script's processes to the coordinator, through a private folder."""

import atexit
import functools
import os
import pickle
import sys
import threading
import time
from collections import Counter
from pathlib import Path
from typing import Any

from tunesmith.capture.recorder import Recorder
from tunesmith.capture.seen import Seen
from tunesmith.capture.workload import CapturedGraph, Identity, Workload
from tunesmith.errors import TunesmithError
from tunesmith.rules.registry import Rule, registered
from tunesmith.script.launch import STOP_FILE
from tunesmith.workers.errors import describe

_SAVE_SECONDS = 1.0  # a process may end without running its exit handlers
_NEWS_FILE = "news"  # touched by whichever process last found something
_END_SECONDS = 60.0  # after asking for the end; only a job that was killed takes so long


class Reporter:
    """Records in a script's process, and asks for the end once `patience` brings nothing new."""

    def __init__(self, folder: Path, patience: float) -> None:
        self.recorder = Recorder(self._after_call)
        self._folder = folder
        self._patience = patience
        self._lock = threading.Lock()
        self._written: set[Identity] = set()
        self._seen = 0
        self._last_news = self._last_save = time.monotonic()
        atexit.register(self._save)

    def _after_call(self) -> None:
        now = time.monotonic()
        seen = len(self.recorder.graphs) + len(self.recorder.ran_backward)
        is_news, self._seen = seen != self._seen, seen
        if is_news:
            self._last_news = now
        if is_news or now - self._last_save > _SAVE_SECONDS:
            self._save(is_news)
        if now - self._last_news > self._patience and self._are_all_quiet():
            self._save()
            sys.stdout.flush()
            (self._folder / STOP_FILE).touch()
            time.sleep(_END_SECONDS)
            # An exception would run the script's handlers, which may save a half-trained model.
            os._exit(1)

    def _are_all_quiet(self) -> bool:
        """A rank may have waited a long time while another compiled."""
        try:
            return time.time() - (self._folder / _NEWS_FILE).stat().st_mtime > self._patience
        except FileNotFoundError:
            return False

    def _save(self, is_news: bool = False) -> None:
        if not self._folder.is_dir():
            return  # a process that has outlived the job
        if is_news:
            (self._folder / _NEWS_FILE).touch()
        with self._lock:
            recorder, pid = self.recorder, os.getpid()
            for number, (identity, graph) in enumerate(list(recorder.graphs.items())):
                if identity not in self._written:
                    self._write(f"{pid}-{number:06}.graph", graph)
                    self._written.add(identity)
            rules = {
                key: _packed(rule) for key, rule in registered().items() if not rule.is_built_in
            }
            usage = (recorder.calls, recorder.ran_backward, recorder.seen, rules, sys.path)
            self._write(f"{pid}.usage", usage)
            self._last_save = time.monotonic()

    def _write(self, name: str, value: object) -> None:
        partial = self._folder / f"{name}.partial"
        partial.write_bytes(pickle.dumps(value))
        partial.replace(self._folder / name)


@functools.cache
def _packed(rule: Rule) -> bytes | str:
    """The pickled rule, or why there is none: that must not fail the script."""
    try:
        return pickle.dumps(rule)
    except Exception as error:
        return describe(error)


def collect(folder: Path, name: str) -> Workload:
    """Merge what the script's processes left, and remove it."""
    calls: Counter[Identity] = Counter()
    ran_backward: set[Identity] = set()
    seen: dict[Identity, Seen] = {}
    rules = {key: rule for key, rule in registered().items() if rule.is_built_in}
    for their_calls, their_backward, their_seen, packed_rules, path in _take(folder, "usage"):
        calls += their_calls
        ran_backward |= their_backward
        seen |= {key: seen.get(key, Seen()).merged(sizes) for key, sizes in their_seen.items()}
        sys.path.extend(entry for entry in path if entry not in sys.path)  # for what rules import
        for (op, rule_name), packed in packed_rules.items():
            if isinstance(packed, str):
                raise TunesmithError(f"The rule {rule_name} cannot be sent to workers: {packed}")
            rules[op, rule_name] = pickle.loads(packed)
    graphs: dict[Identity, CapturedGraph] = {g.identity: g for g in _take(folder, "graph")}
    used = [
        graph.used(calls[key], key in ran_backward, seen.get(key)) for key, graph in graphs.items()
    ]
    return Workload(name, used, rules)


def _take(folder: Path, suffix: str) -> list[Any]:
    taken = []
    for file in sorted(folder.glob(f"*.{suffix}")):
        taken.append(pickle.loads(file.read_bytes()))
        file.unlink()
    return taken
