"""What a task's time is worth to the program, and whether it should keep its seat on a device."""

from collections.abc import Callable
from dataclasses import dataclass

_OUTBID = 0.25  # of a waiting task's bid; to leave and come back costs finals and a new set-up


@dataclass
class Stake:
    seconds: float = 1.0  # that the program spends in it: a rough figure, until it has been timed
    runs: float | None = None  # how often the program runs it, if that is known
    best_waiting: Callable[[], float] = lambda: 0.0
    bid: float | None = None  # its latest

    def settle(self, seconds_per_run: float) -> None:
        if self.runs:
            self.seconds = self.runs * seconds_per_run

    def is_outbid(self, bid: float) -> bool:
        return bid < _OUTBID * self.best_waiting()

    def part(self, share: float) -> "Stake":
        """It uses its whole's seat, and so has none to give up."""
        return Stake(share * self.seconds)
