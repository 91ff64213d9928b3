"""A run's trials as landscapes, a file for each family of tasks."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator

from tunesmith.errors import TunesmithError
from tunesmith.replay.landscape import COLUMNS, CONFIG, SHAPE
from tunesmith.search.trials import last_words
from tunesmith.space.variant import STOCK, Variant
from tunesmith.storage import queries
from tunesmith.storage.database import Database
from tunesmith.storage.records import TaskRecord, TrialRecord
from tunesmith.storage.spreadsheets import inert

Cells = dict[str, object]

_ABSENT = "none"  # an axis that this variant's rule does not have
_NAME_LENGTH = 60


def landscapes_of(database: Database, run: int | None) -> dict[str, str]:
    """By file name: its tasks, by default the latest run's, with all their trials."""
    run = queries.latest_run(database) if run is None else run
    if run is None or not (tasks := queries.tasks_screened_in(database, run)):
        which = "no run" if run is None else f"no run {run}"
        raise TunesmithError(f"{database.name} has {which} with trials. `status` lists its runs.")
    families: dict[str, dict[int, TaskRecord]] = defaultdict(dict)
    for task_id, task in tasks.items():
        families[task.family or task.key][task_id] = task
    texts = {}
    for members in families.values():
        first = min(members)
        name = re.sub(r"\W+", "_", members[first].label.split()[0])[:_NAME_LENGTH].strip("_")
        texts[f"{name}-{first}.csv"] = _as_csv(list(_rows(database, members)))
    return texts


def _rows(database: Database, members: dict[int, TaskRecord]) -> Iterator[Cells]:
    sizes = [tuple((task.sizes or {}).items()) for task in members.values()]
    tell_apart = all(sizes) and len(set(sizes)) == len(sizes)
    screens = {task_id: _screens(database, task_id) for task_id in members}
    has_rules = len({(v.name, v.version) for each in screens.values() for v in each}) > 1
    for task_id, task in members.items():
        shape = {**(task.sizes or {}), **({} if tell_apart else {"task": f"task {task_id}"})}
        rows: dict[str, Cells] = {}  # of an edited rule, the latest version
        for variant, trial in screens[task_id].items():
            config: Cells = {"variant": variant.name} if has_rules or not variant.settings else {}
            config |= variant.params
            if variant.inner:
                config["inner"] = " ".join(f"({within})" for _, within in variant.inner)
            rows[str(config)] = {
                **{SHAPE + name: size for name, size in shape.items()},
                **{CONFIG + axis: value for axis, value in config.items()},
                **_measured(trial),
            }
        yield from rows.values()


def _screens(database: Database, task_id: int) -> dict[Variant, TrialRecord]:
    """A later trial stands in for a screen if it has found a fault."""
    trials = queries.trials_of(database, task_id)
    found = last_words(each for each in trials if each.stage == "screen" or each.status != "ok")
    return found if set(found) == {STOCK} else {v: t for v, t in found.items() if v != STOCK}


def _measured(trial: TrialRecord) -> Cells:
    status = trial.status
    if status in ("failed", "inconclusive"):
        is_too_large = "shared memory" in (trial.reason or "")
        status = "out_of_shared_memory" if is_too_large else "compile_error"
    samples = trial.samples or ([trial.seconds] if trial.seconds else [])
    return {
        **{name: value for name, value in (trial.build or {}).items() if name in COLUMNS},
        "status": status,
        "compile_s": round(trial.build_seconds or 0, 3),
        "samples_us": " ".join(f"{1e6 * seconds:.6g}" for seconds in samples),
    }


def _as_csv(rows: list[Cells]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row))
    keys = [name for kind in (SHAPE, CONFIG) for name in names if name.startswith(kind)]
    text = io.StringIO()
    writer = csv.DictWriter(text, [*keys, *COLUMNS], lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow(dict.fromkeys(keys, _ABSENT) | {k: inert(v) for k, v in row.items()})
    return text.getvalue()
