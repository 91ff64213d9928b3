"""How often one piece of work is tried elsewhere before it is given up."""

from tunesmith.workers.errors import ClusterError, DiskFull, Lost, TrialError

_MOST_DEATHS = 3  # by then it is no coincidence, and it must not go on to end every worker
_MOST_FULL_DISKS = 5


class Setbacks:
    def __init__(self) -> None:
        self.deaths = self._full_disks = 0

    def note(self, lost: Lost) -> None:
        """Raises TrialError if the work is to blame, and ClusterError if no node has room."""
        self.deaths += lost.is_suspicious
        self._full_disks += isinstance(lost, DiskFull)
        if self.deaths >= _MOST_DEATHS:
            raise TrialError("crashed", f"{lost}, each of the {self.deaths} times that it ran")
        if self._full_disks >= _MOST_FULL_DISKS:
            raise ClusterError(
                "The workers' disks stay full. Make room for their compile caches and temporary "
                "files, and run the same command again."
            )
