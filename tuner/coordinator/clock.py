"""When the search must give way to confirmation."""

import math
import time

_SEARCH_SHARE = 0.65  # of a layer's time; whole graphs compile slowly, and nothing lands without


class Clock:
    def __init__(self, budget: float) -> None:
        self._budget = budget
        self._end = self._search_end = math.inf
        self.interrupted = False

    def begin_layer(self, layers_left: int) -> None:
        """The first call starts the budget. A layer may use what those before it left."""
        now = time.monotonic()
        self._end = min(self._end, now + self._budget)
        self._search_end = now + _SEARCH_SHARE * self.seconds_left / layers_left

    @property
    def seconds_left(self) -> float:
        return 0.0 if self.interrupted else max(0.0, self._end - time.monotonic())

    @property
    def may_search(self) -> bool:
        return not self.interrupted and time.monotonic() < self._search_end
