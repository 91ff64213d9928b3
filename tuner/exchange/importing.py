"""`tunesmith import`: telling databases from fused-MoE files, and merging the databases."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tunesmith.errors import TunesmithError
from tunesmith.exchange import files
from tunesmith.exchange.moe_import import import_moe
from tunesmith.exchange.receipt import Receipt
from tunesmith.handwritten.plan import Entry, KernelPlan
from tunesmith.handwritten.stored import kernel_plan, plan_record
from tunesmith.report.units import counted
from tunesmith.space.ranges import Span, graph_key_of, range_keys
from tunesmith.storage import location
from tunesmith.storage.database import Database
from tunesmith.storage.merging import Row, merge


def imported(db: str | None, sources: Sequence[str], kernel: str | None) -> Receipt:
    """Every source is opened before any is stored."""
    opened = {source: _database_at(source) for source in sources}
    paths = [Path(source) for source, database in opened.items() if database is None]
    if kernel and not paths:
        raise TunesmithError("--kernel is for fused-MoE files. A database is merged whole.", 2)
    done = [import_moe(db, paths, kernel)] if paths else []
    done += [_merged(each, Database(db, writable=True)) for each in opened.values() if each]
    return Receipt(
        "\n".join(each.text for each in done),
        [file for each in done for file in each.files],
        [note for each in done for note in each.notes],
        sum(each.added or 0 for each in done),
    )


def _database_at(source: str) -> Database | None:
    if files.is_database(Path(source)):
        return Database(location.file_url(source))
    is_url = location.is_meant_as_url(source) and not os.path.exists(source)
    return Database(source) if is_url else None


def _merged(source: Database, into: Database) -> Receipt:
    added = merge(source, into, _combined, _settled)
    kinds = ["plan", "decision", "trial", *["benchmark"] * bool(added["benchmarks"])]
    news = ", ".join(counted(added[f"{what}s"], what) for what in kinds)
    file = location.file_of(source.url)
    return Receipt(f"{source.name}: added {news}.", [file] if file else [], added=added.total())


def _settled(plan: Row, newest: Callable[[Sequence[str]], dict[str, Any]]) -> str:
    span, _ = Span.split_from(plan["choices"])
    key: str = plan["graph_key"]
    return span.key_among(newest(range_keys(graph_key_of(key))), key) if span else key


def _combined(newer: Row, older: Row) -> Row | None:
    """A handwritten kernel keeps the sizes and the revocations that only its older plan has."""
    new, old = kernel_plan(newer["choices"]), kernel_plan(older["choices"])
    if not (new and old):
        return None
    revoked = new.revoked | old.revoked
    missing = [entry for entry in old.entries if _lacks(new, entry.without(revoked))]
    if not missing and revoked == new.revoked:
        return None
    both = replace(new, revoked=revoked).with_entries(missing)
    return vars(plan_record(newer["graph_key"], newer["label"], both))


def _lacks(plan: KernelPlan, entry: Entry) -> bool:
    """A search that was cut short before it had anything displaces no winner."""
    own = plan.at(entry.point, entry.constants)
    return own is None or bool(entry.configs and not (own.configs or own.searched))
