"""What a user names in `tunesmith compare`: a run, a label, a commit or a target."""

import re
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from tunesmith.errors import TunesmithError
from tunesmith.storage.benchmarks import Row, benchmarked_targets, latest_measurements, runs_where
from tunesmith.storage.database import Database
from tunesmith.storage.schema import benchmarks, measurements

_KINDS = ("run", "label", "commit", "target")
_LISTED = 10  # runs, in the message for a name that is unknown


def measurements_of(database: Database, name: str, suite: str | None = None) -> list[Row]:
    """Each cell's latest. A prefix such as `label:` settles a name that could be two things."""
    prefix, _, rest = name.partition(":")
    kinds, text = ([prefix], rest) if prefix in _KINDS and rest else (_KINDS, name)
    within = [benchmarks.c.suite == suite] if suite else []
    found = {
        kind: rows
        for kind, condition in _meanings(database, text)
        if kind in kinds and (rows := latest_measurements(database, condition, *within))
    }
    if not found:
        among = f" of the suite {suite}" if suite else ""
        raise TunesmithError(f"'{name}' names no measurements{among}. {_known(database)}", 2)
    if len(found) > 1 and ("target" not in found or len(found) > 2):
        options = " or ".join(f"{kind}:{text}" for kind in found)
        raise TunesmithError(f"'{name}' is ambiguous. Write {options}.", 2)
    kind, rows = next(iter(found.items()))
    if kind == "target" and len(keys := {row["target_key"] for row in rows}) > 1:
        targets = benchmarked_targets(database)
        options = "; ".join(f"{key} ({_words(targets[key])})" for key in sorted(keys))
        raise TunesmithError(f"'{name}' fits several targets. Name one of {options}.", 2)
    return rows


def _meanings(database: Database, text: str) -> Iterator[tuple[str, sa.ColumnElement[bool]]]:
    if re.fullmatch("[0-9]{1,18}", text):
        yield "run", benchmarks.c.id == int(text)
    yield "label", benchmarks.c.label == text
    if re.fullmatch("[0-9a-f]{7,40}", text):
        git_commit = benchmarks.c.git_commit
        yield "commit", git_commit.startswith(text) & ~git_commit.endswith("-dirty")
    # Whole words, or the number of a run that does not exist would find a target.
    word = re.compile(rf"(?<![\w.]){re.escape(text)}(?!\w)", re.IGNORECASE)
    keys = [
        key
        for key, target in benchmarked_targets(database).items()
        if key == text or (text.strip() and not text.isdecimal() and word.search(_words(target)))
    ]
    yield "target", measurements.c.target_key.in_(keys)


def _words(target: dict[str, Any]) -> str:
    threads = f", {target['threads']} threads" if target.get("threads") else ""
    return f"{target.get('device')}, {target.get('model')}, torch {target.get('torch')}{threads}"


def _known(database: Database) -> str:
    runs = runs_where(database, limit=_LISTED)
    if not runs:
        return "Run `tunesmith bench FILE` first."
    described = (
        f"{run['id']} ({', '.join(filter(None, [run['suite'], run['label']]))})" for run in runs
    )
    return f"The latest runs are {', '.join(described)}."
