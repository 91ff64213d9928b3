"""Winners as fused-MoE files, merged into those that are there."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import triton

from tunesmith.errors import TunesmithError
from tunesmith.exchange import files
from tunesmith.exchange.moe_names import VLLM, Loader
from tunesmith.exchange.moe_table import BLOCKS, EXPERTS, SETTINGS, TOKENS, WIDTH, Table
from tunesmith.exchange.receipt import Receipt
from tunesmith.exchange.winners import INTERPRETER, INTERPRETER_NOTE, Winner
from tunesmith.report.units import counted

_KEY = (TOKENS, EXPERTS, WIDTH)


def export_moe(winners: Sequence[Winner], loader: Loader, folder: Path, *, force: bool) -> Receipt:
    """Every file is checked before any is written."""
    notes: list[str] = []
    by_path = _filed(winners, loader, notes)
    if not by_path:
        raise TunesmithError(" ".join(["No kernel can be exported.", *dict.fromkeys(notes)]))
    drafts, added = {}, 0
    for name, by_tokens in by_path.items():
        path = folder / name
        old = Table.read(path) if path.exists() else Table({})
        new = {tokens: _entry(winner) for tokens, winner in by_tokens.items()}
        if replaced := sorted(n for n in new if old.entries.get(n, new[n]) != new[n]):
            which = f"entries for {', '.join(map(str, replaced))} tokens"
            if not force:
                raise TunesmithError(
                    f"{path} has other {which}, so nothing was written. Give --force to replace "
                    "those and keep the rest, or name another folder."
                )
            notes.append(f"Replaced the {which} in {path}.")
        added += len(new.keys() - old.entries.keys())
        # SGLang takes every key for a token count. Entries that stay keep their version.
        version = old.triton if old.entries.keys() - new.keys() else _triton(by_tokens[min(new)])
        drafts[path] = Table(old.entries | new, version if loader.library == VLLM else None)
    for path, table in drafts.items():
        files.write(path, table.text())
    lines = [f"{path}: {counted(len(t.entries), 'token count')}" for path, t in drafts.items()]
    return Receipt("\n".join(lines), list(drafts), list(dict.fromkeys(notes)), added)


def _filed(
    winners: Sequence[Winner], loader: Loader, notes: list[str]
) -> dict[Path, dict[int, Winner]]:
    by_path: dict[Path, dict[int, Winner]] = defaultdict(dict)
    for winner in winners:
        if objection := _objection(winner, loader):
            notes.append(f"{winner.kernel} is left out: {objection}.")
            continue
        if winner.device == INTERPRETER:
            notes.append(f"{INTERPRETER_NOTE} No GPU's loader reads the files named for it.")
        tokens, experts, width = (int(winner.key[name]) for name in _KEY)
        path = loader.path(experts, width, winner.device, winner.dtypes, _triton(winner))
        first = by_path[path].setdefault(tokens, winner)
        if _entry(first) != _entry(winner):
            notes.append(
                f"Several decisions fit {path.name}, and the newest, of {first.kernel}, is taken. "
                "The name cannot tell apart other key arguments, or float16 from bfloat16."
            )
    return by_path


def _objection(winner: Winner, loader: Loader) -> str | None:
    if missing := [axis for axis in BLOCKS if type(winner.params.get(axis)) is not int]:
        return f"it is no fused-MoE kernel, since it does not tune {', '.join(missing)}"
    if missing := [name for name in _KEY if type(winner.key.get(name)) is not int]:
        return (
            f"its key lacks {', '.join(missing)}. It needs {TOKENS} for tokens, {EXPERTS} for "
            f"experts and {WIDTH} for an expert's intermediate size"
        )
    return loader.objection(winner.dtypes, int(winner.params["BLOCK_SIZE_K"]))


def _entry(winner: Winner) -> dict[str, Any]:
    """The loaders pass every key on to their own kernel, which knows no others."""
    return {axis: v for axis in SETTINGS if type(v := winner.params.get(axis)) is int}


def _triton(winner: Winner) -> str:
    """The interpreter's target records none."""
    return winner.triton or str(triton.__version__)
