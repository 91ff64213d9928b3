"""Word from a program that it has begun on a graph or a kernel, ahead of the capture itself."""

import pickle
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tunesmith.target import Target


@dataclass(frozen=True)
class Announcement:
    target: Target
    plan_key: str
    is_kernel: bool

    def leave_in(self, folder: Path) -> None:
        draft = folder / uuid.uuid4().hex
        with suppress(OSError):  # the program may have outlived its job
            draft.write_bytes(pickle.dumps(self))
            draft.replace(draft.with_suffix(".announced"))


Announce = Callable[[Announcement], None]


def take_announcements(folder: Path) -> Iterator[Announcement]:
    for file in folder.glob("*.announced"):
        announcement: Announcement = pickle.loads(file.read_bytes())
        file.unlink()
        yield announcement
