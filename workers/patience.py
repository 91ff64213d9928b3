"""How long a compile is waited for, going by the others of its kind."""

import math
import statistics
from collections import deque

# In 30 recorded H100 landscapes, nothing within 2% of an optimum took over 2 times its kernel's
# median to compile, and nothing within 15% over 5 times. Slower ones spill registers.
_MULTIPLE = 8.0
_LEAST_SECONDS = 3.0  # a busy host can stall a short compile for a second or two
_FEWEST_BUILDS, _MOST_BUILDS = 8, 256


class Patience:
    def __init__(self) -> None:
        self._seconds: deque[float] = deque(maxlen=_MOST_BUILDS)

    def note(self, seconds: float) -> None:
        """Note those that were cut off too, so that patience grows where most are slow."""
        self._seconds.append(seconds)

    @property
    def seconds(self) -> float:
        if len(self._seconds) < _FEWEST_BUILDS:
            return math.inf
        return max(_LEAST_SECONDS, _MULTIPLE * statistics.median(self._seconds))
