"""Where a run's time went."""

from collections.abc import Iterator
from dataclasses import dataclass

from tunesmith.report.units import counted, duration

_BUILDING = "building"
_LEAST_SHOWN = 0.005  # of the time


@dataclass(frozen=True)
class PoolUse:
    device: str
    builders: int
    devices: int
    seconds: float  # for which it was up
    activities: dict[str, float]  # seconds, summed over its workers

    def __str__(self) -> str:
        building = self.activities[_BUILDING] / (self.builders * self.seconds)
        shares = {
            name: seconds / (self.devices * self.seconds)
            for name, seconds in self.activities.items()
            if name != _BUILDING
        }
        parts = [f"{name} {share:.0%}" for name, share in shares.items() if share > _LEAST_SHOWN]
        return (
            f"Busy: {counted(self.builders, 'builder')} {building:.0%}, "
            f"{counted(self.devices, f'{self.device} worker')} {sum(shares.values()):.0%}"
            + (f" ({', '.join(parts)})." if parts else ".")
        )


@dataclass(frozen=True)
class Spent:
    stages: dict[str, float]  # seconds on the clock
    pools: list[PoolUse]

    def lines(self) -> Iterator[str]:
        least = _LEAST_SHOWN * sum(self.stages.values())
        stages = [f"{name} {duration(time)}" for name, time in self.stages.items() if time > least]
        yield f"Time: {', '.join(stages)}."
        yield from map(str, self.pools)
