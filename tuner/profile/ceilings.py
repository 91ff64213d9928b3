"""A target's memory bandwidth and peak rates: measured once, then read from the database."""

from collections.abc import Callable

import torch

from tunesmith.storage.ceilings import BANDWIDTH, CEILING, ceilings_of
from tunesmith.storage.journal import Journal
from tunesmith.storage.records import TaskRecord, TrialRecord
from tunesmith.target import Target
from tunesmith.workers.memory import free_bytes
from tunesmith.workers.pool import Pool
from tunesmith.workers.timers import sampler

TF32 = "tf32"

_COPY_BYTES = 1 << 29  # well past any last-level cache
_SIDES = (256, 512, 1024, 2048, 4096, 8192)
_LONG_ENOUGH = 0.01  # seconds; a larger product would run at no higher a rate
_SAMPLES = 10


async def ceiling(name: str, target: Target, pool: Pool, journal: Journal) -> float:
    if known := ceilings_of(journal.database, target.key).get(name):
        return known
    task = journal.add_task(target, TaskRecord(f"ceiling/{name}", CEILING, name, {}))
    rate: float = await pool.inspect(measure, name, target)
    journal.add_trial(task, TrialRecord("final", {}, "ok", seconds=1 / rate))
    return rate


def measure(name: str, target: Target) -> float:
    target.activate()
    if name == BANDWIDTH:
        return _bandwidth(target.device)
    if name == TF32:
        torch.set_float32_matmul_precision("high")  # until the next `activate`
    return _peak_rate(torch.float32 if name == TF32 else getattr(torch, name), target.device)


def _bandwidth(device: str) -> float:
    source = torch.ones(min(_COPY_BYTES, free_bytes(device) // 4) // 4, device=device)
    copy = torch.empty_like(source)
    return 2 * source.nbytes / _least_seconds(lambda: copy.copy_(source), device)


def _peak_rate(dtype: torch.dtype, device: str) -> float:
    def seconds_at(side: int) -> float:
        left, right, product = torch.randn(3, side, side, device=device).to(dtype)
        return _least_seconds(lambda: torch.mm(left, right.T, out=product), device)

    rates = []
    for side in _SIDES:
        seconds = seconds_at(side)
        rates.append(2 * side**3 / seconds)
        if seconds > _LONG_ENOUGH:
            break
    return max(rates)


def _least_seconds(call: Callable[[], object], device: str) -> float:
    """The best sample, as other load only ever slows one, and this figure is kept."""
    sample = sampler(call, device, "device")
    return min(sample() for _ in range(_SAMPLES))
