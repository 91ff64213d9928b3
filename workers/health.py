"""Telling an accelerator that has failed from the work that happened to fail on it."""

from tunesmith.devices import device_type, is_accelerator
from tunesmith.workers.errors import TrialError
from tunesmith.workers.worker import Worker

LIMIT = 300.0  # seconds; a new process may have its imports to do first


def try_out(device: str) -> None:
    device_type(device).try_out()


async def device_fault(worker: Worker) -> str | None:
    """How the worker's accelerator fails at the simplest work, if it does."""
    try:
        if is_accelerator(worker.device):
            await worker.call("setting up", LIMIT, try_out, worker.device)
    except TrialError as error:
        if not (error.is_out_of_memory or error.was_killed):
            return f"its device has failed ({error})"
    return None
