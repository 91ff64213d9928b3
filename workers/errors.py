"""How work on a cluster fails."""

from typing import Literal

Status = Literal["ok", "wrong", "failed", "crashed", "timeout", "inconclusive"]

_REASON_LIMIT = 600  # characters; a compiler's error can run to megabytes


class ClusterError(Exception):
    """Ray cannot be started, reached or used. The message says why."""


class TrialError(Exception):
    """One piece of work raised, crashed or ran out of time. The cluster is still usable."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(status, reason)
        self.status = status
        self.reason = reason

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
