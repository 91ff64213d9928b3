"""What an export or an import did."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Receipt:
    text: str
    files: Sequence[Path] = ()  # written or read
    notes: Sequence[str] = ()  # what was left out or replaced
    added: int | None = None  # entries that were not there before

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "files": [*map(str, self.files)]}
