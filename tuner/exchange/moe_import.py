"""Fused-MoE files as starting points. They are tried and checked, never applied as they are."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tunesmith.errors import TunesmithError
from tunesmith.exchange.moe_names import sizes_in
from tunesmith.exchange.moe_table import BLOCKS, SETTINGS, TOKENS, Table
from tunesmith.exchange.receipt import Receipt
from tunesmith.handwritten.starts import ANY_KERNEL, add_starts
from tunesmith.report.units import counted
from tunesmith.storage.database import Database

MOST_FILES, MOST_STARTS = 1000, 20_000  # all of vLLM's and SGLang's together are within both
_PATTERNS = ("E=*.json", "triton_*/E=*.json", "configs/E=*.json", "configs/triton_*/E=*.json")


def import_moe(db: str | None, paths: Sequence[Path], kernel: str | None) -> Receipt:
    """Nothing is stored unless every file can be read."""
    found = list(dict.fromkeys(file for path in paths for file in _files(path)))
    if len(found) > MOST_FILES:
        raise TunesmithError(f"That is over the limit of {MOST_FILES} files. Name fewer.")
    starts, notes = [], []
    for file in found:
        entries = Table.read(file).entries
        usable = {tokens: entry for tokens, entry in entries.items() if BLOCKS[0] in entry}
        if left := len(entries) - len(usable):
            notes.append(f"{file}: left out {counted(left, 'token count')} with no {BLOCKS[0]}.")
        for tokens, entry in usable.items():
            starts.append(({TOKENS: tokens, **sizes_in(file.name)}, _settings(file, tokens, entry)))
        if len(starts) > MOST_STARTS:
            raise TunesmithError(f"That is over the limit of {MOST_STARTS} entries. Name fewer.")
    if not starts:
        raise TunesmithError(" ".join(["There is no configuration to import.", *notes[:3]]))
    added = add_starts(Database(db, writable=True), kernel or ANY_KERNEL, starts)
    text = f"Read {counted(len(starts), 'starting point')} from {counted(len(found), 'file')}"
    return Receipt(f"{text}: {added} new.", found, notes, added)


def _files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif found := sorted(file for pattern in _PATTERNS for file in path.glob(pattern)):
        yield from found
    else:
        raise TunesmithError(f"{path} has no fused-MoE file, named E=*.json.")


def _settings(file: Path, tokens: int, entry: Mapping[str, Any]) -> dict[str, int]:
    """Its other keys belong to its library's kernel."""
    settings = {axis: entry[axis] for axis in SETTINGS if axis in entry}
    for axis, value in settings.items():
        least = 0 if axis == "num_stages" else 1  # AMD's files have it
        if type(value) is not int or not least <= value < 2**31:
            raise TunesmithError(
                f"{file}: for {tokens} tokens, {axis} is {json.dumps(value)[:40]}. It must be a "
                "positive integer, with no quotes or decimal point."
            )
    return settings
