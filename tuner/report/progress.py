"""A job's progress on standard error: one live line on a terminal, plain lines elsewhere."""

import math
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.text import Text

from tunesmith.coordinator.clock import Clock
from tunesmith.report.spent import PoolUse, Spent
from tunesmith.report.units import counted, duration, times

_PLAIN_SECONDS = 10.0


class Progress:
    def __init__(self) -> None:
        self._stage, self._since = "starting workers", time.monotonic()
        self._stages: dict[str, float] = defaultdict(float)
        self._pools: list[Callable[[], PoolUse]] = []
        self.trials = 0
        self._tasks = self._tasks_done = 0
        self._best_gain = 1.0
        self._search_started: float | None = None
        self._said: set[str] = set()
        self._console = Console(stderr=True, highlight=False, soft_wrap=True)

    def begin(self) -> None:
        """What came before is not the job's time."""
        self._since = time.monotonic()

    @property
    def stage(self) -> str:
        return self._stage

    @stage.setter
    def stage(self, stage: str) -> None:
        now = time.monotonic()
        self._stages[self._stage] += now - self._since
        self._stage, self._since = stage, now

    @contextmanager
    def watching(self, use: Callable[[], PoolUse]) -> Iterator[None]:
        self._pools.append(use)
        try:
            yield
        finally:
            last = use()
            self._pools[self._pools.index(use)] = lambda: last

    def spent(self) -> Spent:
        """So far. Any thread may ask."""
        stages = self._stages.copy()
        stages[self._stage] += time.monotonic() - self._since
        return Spent(dict(stages), [use() for use in self._pools])

    def to_json(self) -> dict[str, Any]:
        counts = {"tasks": self._tasks, "tasks_done": self._tasks_done, "trials": self.trials}
        return {"stage": self.stage, **counts, "best_gain": self._best_gain}

    def begin_search(self, tasks: int) -> None:
        self.stage = "searching"
        self._tasks += tasks
        self._search_started = self._search_started or time.monotonic()

    def end_task(self, gain: float | None) -> None:
        self._tasks_done += 1
        self._best_gain = max(self._best_gain, gain or 1.0)

    def say(self, message: str) -> None:
        self._console.print(Text(f"tunesmith: {message}"))

    def say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self.say(message)

    def line(self, budget_left: float) -> str:
        if self._search_started is None:
            return self.stage
        elapsed = time.monotonic() - self._search_started
        done, waiting = self._tasks_done, self._tasks - self._tasks_done
        estimate = elapsed * waiting / done if done and waiting else math.inf
        left, how = min((estimate, "about"), (budget_left, "at most"))
        return (
            f"{self.stage}: {done}/{counted(self._tasks, 'task')}, "
            f"{counted(self.trials, 'trial')} ({self.trials / max(elapsed, 1):.2f}/s), "
            f"best gain {times(self._best_gain)}"
            + (f", {how} {duration(math.ceil(left))} left" if 0 < left < math.inf else "")
        )

    @contextmanager
    def shown(self, clock: Clock) -> Iterator[None]:
        # Not rich's own test, which a notebook's FORCE_COLOR passes: each redraw would stay there.
        if sys.stderr.isatty():
            with Live(
                get_renderable=lambda: Text(f"tunesmith: {self.line(clock.seconds_left)}"),
                console=self._console,
                transient=True,
            ):
                yield
            return
        ended = threading.Event()

        def report() -> None:
            said = (self.stage, self.trials)
            while not ended.wait(_PLAIN_SECONDS):
                if (self.stage, self.trials) != said:
                    said = (self.stage, self.trials)
                    self.say(self.line(clock.seconds_left))

        self.say(self.stage)
        threading.Thread(target=report, daemon=True).start()
        try:
            yield
        finally:
            ended.set()
