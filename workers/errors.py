"""How work on a cluster fails."""

from typing import Literal

Status = Literal["ok", "wrong", "failed", "crashed", "timeout", "inconclusive"]

_REASON_LIMIT = 600  # characters; a compiler's error can run to megabytes
# As torch, the CUDA driver and NVIDIA's libraries say it.
_OUT_OF_MEMORY = ("OutOfMemoryError", "out of memory", "ALLOC_FAILED")
CANNOT_IMPORT = "it cannot import "  # begins the reason of a call that could not be unpickled
_NO_ROOM = ("No space left on device", "Disk quota exceeded")


class ClusterError(Exception):
    """Ray cannot be started, reached or used. The message says why."""


class NoDevice(ClusterError):
    """No node can give this job a device of the model that it needs."""


class Unfit(Exception):
    """A node, or one of its GPUs, cannot serve this job. The message says why."""


class Lost(Exception):
    """A worker went away, so its work is done again. That work may have been the cause only if
    this `is_suspicious`.
    """

    def __init__(self, reason: str, *, is_suspicious: bool = False) -> None:
        super().__init__(reason)
        self.is_suspicious = is_suspicious


class DiskFull(Lost):
    """All workers of its node would fail alike."""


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
        # A compiler says this last, where its message is cut.
        if no_room := next((sign for sign in _NO_ROOM if sign in str(error)), None):
            return cls("failed", no_room)
        return cls(error.status if isinstance(error, TrialError) else "failed", describe(error))

    @property
    def is_disk_full(self) -> bool:
        return self.reason in _NO_ROOM

    @property
    def was_killed(self) -> bool:
        """From outside: by a person, a scheduler, or a kernel that ran out of memory."""
        return self.status == "crashed" and self.reason.endswith(("(SIGKILL)", "(SIGTERM)"))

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
