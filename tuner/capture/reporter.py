"""Inside a script's process: leaving what it captured in the job's private folder."""

import atexit
import functools
import os
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunesmith.capture.handler import Capturing
from tunesmith.capture.packing import packed
from tunesmith.script.launch import STOP_FILE
from tunesmith.workers.errors import describe

if TYPE_CHECKING:
    from tunesmith.rules.registry import Rule

_SAVE_SECONDS = 1.0  # a process may end without running its exit handlers
_NEWS_FILE = "news"  # touched by whichever process last found something
_END_SECONDS = 60.0  # after asking for the end; only a job that was killed takes so long


class Reporter:
    """Records in a script's process, and asks for the end once `patience` brings nothing new."""

    def __init__(self, capturing: Capturing, folder: Path, patience: float) -> None:
        self._capturing = capturing
        self._folder = folder
        self._patience = patience
        self._lock = threading.Lock()
        self._written: set[object] = set()
        self._seen = 0
        self._last_news = self._last_save = time.monotonic()
        atexit.register(self._save)

    def after_call(self) -> None:
        now = time.monotonic()
        graphs, kernels = self._capturing.graphs_so_far, self._capturing.kernels_so_far
        seen = len(graphs.graphs) + len(graphs.ran_backward) if graphs else 0
        seen += len(kernels.launches) if kernels else 0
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
            pid = os.getpid()
            if recorder := self._capturing.graphs_so_far:
                from tunesmith.rules.registry import registered

                self._write_new(recorder.graphs, "graph")
                theirs = {key: rule for key, rule in registered().items() if not rule.is_built_in}
                rules = {key: _packed_rule(rule) for key, rule in theirs.items()}
                usage = (recorder.calls, recorder.ran_backward, recorder.seen, rules)
                self._write(f"{pid}.usage", usage)
            if kernels := self._capturing.kernels_so_far:
                self._write_new(kernels.launches, "launch")
                self._write(f"{pid}.launches", kernels.usage)
            self._write(f"{pid}.path", sys.path)
            self._last_save = time.monotonic()

    def _write_new(self, found: Mapping[Any, object], suffix: str) -> None:
        for number, (identity, each) in enumerate(list(found.items())):
            if identity not in self._written:
                self._write(f"{os.getpid()}-{number:06}.{suffix}", each)
                self._written.add(identity)

    def _write(self, name: str, value: object) -> None:
        partial = self._folder / f"{name}.partial"
        partial.write_bytes(packed(value))
        partial.replace(self._folder / name)


@functools.cache
def _packed_rule(rule: "Rule") -> bytes | str:
    """The pickled rule, or why there is none: that must not fail the script."""
    try:
        return packed(rule)
    except Exception as error:
        return describe(error)
