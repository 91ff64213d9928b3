"""What a user names in `tunesmith compare`: a run, a label, a commit or a target."""

import re
import sys
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

import sqlalchemy as sa

from tunesmith.errors import TunesmithError
from tunesmith.storage.benchmarks import (
    IS_FINISHED,
    Row,
    benchmarked_targets,
    latest_measurements,
    runs_where,
)
from tunesmith.storage.database import Database
from tunesmith.storage.schema import benchmarks, measurements

_KINDS = ("run", "label", "commit", "target")
_FINISHED = "finished"
_LISTED = 10  # runs, in the message for a name that is unknown


def measurements_of(
    database: Database, name: str, suite: str | None = None, *, is_baseline: bool = False
) -> list[Row]:
    """Each cell's latest in a finished run. A prefix such as `label:` settles a doubtful name."""
    prefix, _, rest = name.partition(":")
    kinds, text = ([prefix], rest) if prefix in _KINDS and rest else (_KINDS, name)
    within = [benchmarks.c.suite == suite] if suite else []
    found = {
        kind: [condition, *within]
        for kind, condition in _meanings(database, text)
        if kind in kinds and runs_where(database, condition, *within, limit=1)
    }
    if not found:
        among = f" of the suite {suite}" if suite else ""
        raise TunesmithError(f"'{name}' names no measurements{among}. {_known(database)}", 2)
    if len(found) > 1 and ("target" not in found or len(found) > 2):
        options = " or ".join(f"{kind}:{text}" for kind in found)
        raise TunesmithError(f"'{name}' is ambiguous. Write {options}.", 2)
    kind, where = next(iter(found.items()))
    rows = latest_measurements(database, *where, IS_FINISHED)
    if kind == "target" and len(keys := {row["target_key"] for row in rows}) > 1:
        targets = benchmarked_targets(database)
        options = "; ".join(f"{key} ({_words(targets[key])})" for key in sorted(keys))
        raise TunesmithError(f"'{name}' fits several targets. Name one of {options}.", 2)
    _require_finished(runs_where(database, *where), name, is_baseline)
    return rows


def _require_finished(runs: list[Row], name: str, is_baseline: bool) -> None:
    """An earlier run can stand in for a baseline, but would pass code that it never timed."""
    finished = {run["suite"] for run in runs if run["ending"] == _FINISHED}
    latest = {run["suite"]: run for run in sorted(runs, key=itemgetter("created", "id"))}
    for suite, run in latest.items():
        if run["ending"] != _FINISHED:
            state = run["ending"] or "still going, or killed"
            fault = f"Run {run['id']}, the latest of {suite} in '{name}', is unfinished ({state})."
            if not (is_baseline and suite in finished):
                raise TunesmithError(f"{fault} Run it again, or name a finished run.", 2)
            print(f"{fault} Earlier runs are used.", file=sys.stderr)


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
    on_them = sa.select(measurements.c.benchmark_id).where(measurements.c.target_key.in_(keys))
    yield "target", benchmarks.c.id.in_(on_them.correlate(None))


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
