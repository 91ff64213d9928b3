"""How work on a cluster fails."""

from typing import Literal

Status = Literal["ok", "wrong", "failed", "crashed", "timeout", "inconclusive"]

_REASON_LIMIT = 600  # characters; a compiler's error can run to megabytes
# As torch, the CUDA driver and NVIDIA's libraries say it.
_OUT_OF_MEMORY = ("OutOfMemoryError", "out of memory", "ALLOC_FAILED")


class ClusterError(Exception):
    """Ray cannot be started, reached or used. The message says why."""


class OutOfTime(Exception):
    """A build met the pool's deadline. That says nothing about the candidate."""


class TrialError(Exception):
    """One piece of work raised, crashed or ran out of time. The cluster is still usable."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(status, reason)
        self.status = status
        self.reason = reason

    @classmethod
    def of(cls, error: Exception) -> "TrialError":
        return cls(error.status if isinstance(error, TrialError) else "failed", describe(error))

    @property
    def is_out_of_memory(self) -> bool:
        return any(sign in self.reason for sign in _OUT_OF_MEMORY)

    @property
    def may_be_inherited(self) -> bool:
        """From earlier work in the same process, which damaged it or holds its memory."""
        return self.status == "crashed" or "CUDA" in self.reason or self.is_out_of_memory

    @property
    def is_final(self) -> bool:
        """Any other failure of a baseline may be the machine's doing, and is worth another run."""
        return self.status == "inconclusive"

    def __str__(self) -> str:
        return self.reason


def describe(error: BaseException) -> str:
    """An exception as one line of bounded length."""
    text = str(error) if isinstance(error, TrialError) else f"{type(error).__name__}: {error}"
    return " ".join(text.replace("\0", " ").split())[:_REASON_LIMIT]
