"""What a fused-MoE file holds: a configuration for each token count."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunesmith.errors import TunesmithError
from tunesmith.exchange import files

TOKENS, EXPERTS, WIDTH = "M", "E", "N"  # as a kernel's key names them
BLOCKS = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M")
SETTINGS = (*BLOCKS, "num_warps", "num_stages")
MOST_ENTRIES = 1024
_VERSION = "triton_version"


@dataclass(frozen=True)
class Table:
    entries: dict[int, dict[str, Any]]  # with whatever else their author put there
    triton: Any = None

    @classmethod
    def read(cls, path: Path) -> "Table":
        try:
            return cls._of(json.loads(files.read(path), object_pairs_hook=_without_repeats))
        except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
            raise TunesmithError(f"{path} is not valid JSON: {error}.") from None
        except ValueError as error:
            raise TunesmithError(f"{path} is not a fused-MoE file: {error}.") from None

    @classmethod
    def _of(cls, data: Any) -> "Table":
        if not isinstance(data, dict):
            raise ValueError("it must be an object from token counts to configurations")
        version, entries = data.pop(_VERSION, None), {}
        if len(data) > MOST_ENTRIES:
            raise ValueError(f"it is over the limit of {MOST_ENTRIES} entries")
        for name, entry in data.items():
            if not re.fullmatch(r"\s*[0-9]{1,9}\s*", name):
                raise ValueError(f"the key {name[:40]!r} is not a token count")
            if int(name) in entries:
                raise ValueError(f"it gives the token count {int(name)} twice")
            if not isinstance(entry, dict):
                raise ValueError(f"the entry for {name} tokens is not an object")
            entries[int(name)] = entry
        return cls(entries, version)

    def text(self) -> str:
        head = {} if self.triton is None else {_VERSION: self.triton}
        entries = {str(tokens): self.entries[tokens] for tokens in sorted(self.entries)}
        return json.dumps(head | entries, indent=4) + "\n"


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"it gives {name[:40]!r} twice")
    return found
