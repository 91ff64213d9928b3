"""Keeping a budget: its shares for layers, for search and for confirmation, and its end."""

import math
import time

_SEARCH_SHARE = 0.75  # of a layer's time, at most
_MOST_RESERVED = 0.6  # of the budget, so that a run too short to confirm still adds trials
_LEAST_FOR_MORE = 0.1  # of the budget
_OVERRUN = 0.1  # of the budget, which a confirmation under way may use
_WINDING_UP = 3.0  # seconds to publish and to stop the workers


class Clock:
    """It starts when it is made."""

    def __init__(self, budget: float) -> None:
        self.budget = budget
        now = time.monotonic()
        self.cutoff = now + max((1 + _OVERRUN) * budget - _WINDING_UP, budget / 2)  # of all work
        self._end = min(now + budget, self.cutoff)
        self._layer_end = self._search_end = math.inf
        self.confirmation_seconds = 0.0  # what one try of all that is found is expected to take
        self.interrupted = False

    def begin_layer(self, share: float) -> None:
        """It gets this share of what is left."""
        now = time.monotonic()
        self._layer_end = now + share * self.seconds_left
        self._search_end = now + _SEARCH_SHARE * share * self.seconds_left

    @property
    def seconds_left(self) -> float:
        return self._until(self._end)

    @property
    def search_seconds_left(self) -> float:
        return self._until(min(self._search_end, self.trial_deadline))

    @property
    def trial_deadline(self) -> float:
        """A trial that is still compiling then would leave no time to confirm the others."""
        return self._end - self._reserved

    @property
    def may_start_trials(self) -> bool:
        return self._until(self.trial_deadline) > 0

    @property
    def has_time_for_more(self) -> bool:
        return self.seconds_left > _LEAST_FOR_MORE * self.budget

    @property
    def may_confirm(self) -> bool:
        """Whether there is time for more than one try of all that was found."""
        return self._until(self._layer_end) > 0 and self.seconds_left > self.confirmation_seconds

    @property
    def _reserved(self) -> float:
        return min(self.confirmation_seconds, _MOST_RESERVED * self.budget)

    def _until(self, moment: float) -> float:
        return 0.0 if self.interrupted else max(0.0, moment - time.monotonic())
