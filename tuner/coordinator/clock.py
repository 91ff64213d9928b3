"""Sharing the budget between layers, and within each between search and confirmation."""

import math
import time

_SEARCH_SHARE = 0.65  # of a layer's time; whole graphs compile slowly, and nothing lands without
_LEAST_FOR_MORE = 0.25  # of the budget; less would go to surveys and confirmations alone


class Clock:
    def __init__(self, budget: float) -> None:
        self._budget = budget
        self._end = self._layer_end = self._search_end = math.inf
        self.interrupted = False

    def begin_layer(self, share: float) -> None:
        """It gets this share of what is left. The first call starts the budget."""
        now = time.monotonic()
        self._end = min(self._end, now + self._budget)
        self._layer_end = now + share * self.seconds_left
        self._search_end = now + _SEARCH_SHARE * share * self.seconds_left

    @property
    def seconds_left(self) -> float:
        return 0.0 if self.interrupted else max(0.0, self._end - time.monotonic())

    @property
    def search_seconds_left(self) -> float:
        return 0.0 if self.interrupted else max(0.0, self._search_end - time.monotonic())

    @property
    def has_time_for_more(self) -> bool:
        return self.seconds_left > _LEAST_FOR_MORE * self._budget

    @property
    def may_confirm(self) -> bool:
        """Whether there is time for more than one try of all that was found."""
        return not self.interrupted and time.monotonic() < self._layer_end
