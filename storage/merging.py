"""Adding one database's rows to another. Ids differ between the two, so rows match by content."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import sqlalchemy as sa

from tunesmith.storage import revocations, schema
from tunesmith.storage.batches import batches
from tunesmith.storage.benchmarks import merge_benchmarks
from tunesmith.storage.database import Database
from tunesmith.storage.inserts import insert, insert_if_new, without_id
from tunesmith.storage.misses import merge_misses
from tunesmith.storage.records import MISS, SiteRecord
from tunesmith.storage.schema import (
    decisions,
    listings,
    plan_is_newest,
    plan_sites,
    plans,
    runs,
    targets,
    tasks,
    trials,
)
from tunesmith.storage.trial_times import TrialTimes

Row = dict[str, Any]
Selection = Mapping[sa.Table, sa.ColumnElement[bool]]
# From a newer and an older plan for one key: columns to change in the newer one, if any.
Combine = Callable[[Row, Row], Row | None]
# The key that a plan gets here, given a way to read the newest choices that some keys have.
Settle = Callable[[Row, Callable[[Sequence[str]], dict[str, Any]]], str]


def merge(
    source: Database,
    into: Database,
    combine: Combine = lambda newer, older: None,
    settle: Settle = lambda plan, _: plan["graph_key"],
    only: Selection | None = None,
) -> Counter[str]:
    """All or nothing. Of plans, only the newest come. Returns how many rows each table gained."""
    with into.write(alone=True, may_pause=True) as writer:
        with source.read_at_one_moment() as reader, into.explained():
            merger = _Merger(source, reader, writer, only or {})
            merger.run(combine, settle)
            if not only:
                merger.added["benchmarks"] += merge_benchmarks(source, reader, writer)
        revocations.enforce(writer)
    return merger.added


class _Merger:
    def __init__(
        self, source: Database, reader: sa.Connection, writer: sa.Connection, only: Selection
    ) -> None:
        self._source, self._reader, self._writer, self._only = source, reader, writer, only
        self.added: Counter[str] = Counter()
        # For each column that refers to another table: from the source's ids to ours.
        self._ids: dict[str, dict[int, int]] = {
            name: {} for name in ("run_id", "task_id", "trial_id", "decision_id")
        }

    def run(self, combine: Combine, settle: Settle) -> None:
        for batch in self._read(targets):
            insert_if_new(self._writer, targets, batch)
        for batch in self._read(runs):
            self._add_runs(batch)
        if not self._only:
            self.added["misses"] += merge_misses(self._source, self._reader, self._writer)
        for batch in self._read(tasks, tasks.c.kind != MISS):
            self._add_tasks(batch)
        self._add_trials()
        for batch in self._read(decisions):
            self._ids["decision_id"] |= self._add_results(decisions, batch)
        for batch in self._read(listings):
            insert_if_new(self._writer, listings, batch)
        for batch in self._read(plans, plan_is_newest):
            self._add_plans(self._settled(batch, settle), combine)

    def _read(self, table: sa.Table, *where: sa.ColumnElement[bool]) -> Iterator[list[Row]]:
        """Rows with their own ids, which refer to ours."""
        if not schema.has(table, self._source.format):
            return
        query = self._source.select(table).where(self._only.get(table, sa.true()), *where)
        query = query.order_by(*table.primary_key).execution_options(stream_results=True)
        with self._source.explained():
            result = self._reader.execute(query)
            names = [*result.keys()]
            for rows in batches(result):
                batch = [dict(zip(names, row, strict=True)) for row in rows]
                for name in self._ids.keys() & names:
                    for row in batch:
                        row[name] = self._ids[name].get(row[name])
                yield batch

    def _add_runs(self, batch: list[Row]) -> None:
        alike = runs.c.created.in_([row["created"] for row in batch])
        self._ids["run_id"] |= self._add(runs, batch, ["created", "workload"], alike)
        unended = set(self._writer.scalars(sa.select(runs.c.id).filter_by(ending=None)))
        for row in batch:
            if row["ending"] and (ours := self._ids["run_id"][row["id"]]) in unended:
                self._writer.execute(runs.update().filter_by(id=ours), without_id(row))

    def _add_tasks(self, batch: list[Row]) -> None:
        # A running job may be adding the same task.
        self.added[tasks.name] += insert_if_new(self._writer, tasks, [*map(without_id, batch)])
        alike = tasks.c.key.in_([row["key"] for row in batch])
        self._ids["task_id"] |= self._add(tasks, batch, ["key", "target_key"], alike)

    def _add_trials(self) -> None:
        ends = sa.select(trials.c.run_id, sa.func.max(trials.c.id)).group_by(trials.c.run_id)
        with self._source.explained():
            cited = set(self._reader.scalars(sa.select(decisions.c.trial_id)))
            last = {self._ids["run_id"].get(run): end for run, end in self._reader.execute(ends)}
        times = TrialTimes(self._writer, last)  # or each batch would read all trials of its tasks
        for batch in self._read(trials):
            ids = self._add_results(trials, batch, times.around(batch))
            self._ids["trial_id"] |= {theirs: ids[theirs] for theirs in ids.keys() & cited}

    def _add_results(
        self, table: sa.Table, batch: list[Row], *within: sa.ColumnElement[bool]
    ) -> dict[int, int]:
        alike = sa.and_(
            *(table.c[n].in_({row[n] for row in batch}) for n in ("task_id", "created"))
        )
        return self._add(table, batch, ["task_id", "run_id", "created", "variant"], alike, *within)

    def _add(
        self,
        table: sa.Table,
        batch: list[Row],
        names: Sequence[str],
        alike: sa.ColumnElement[bool],
        *within: sa.ColumnElement[bool],
    ) -> dict[int, int]:
        """Those that equal no stored row in the columns `names`. Returns our ids by theirs.

        Equal rows meet `alike`, and those that are stored already meet `within` too.
        """
        ids = sa.select(table.c.id).where(alike).order_by(table.c.id)

        def identity(row: Mapping[Any, Any]) -> tuple[Any, ...]:
            return tuple([json.dumps(row[n]) if n == "variant" else row[n] for n in names])

        stored = self._writer.execute(ids.where(*within).add_columns(*table.c[*names])).mappings()
        ours = {identity(row): row["id"] for row in stored}
        theirs = [(identity(row), row) for row in batch]
        if new := [(key, row) for key, row in theirs if key not in ours]:
            last = self._writer.scalar(sa.select(sa.func.max(table.c.id))) or 0
            self._writer.execute(table.insert(), [without_id(row) for _, row in new])
            self.added[table.name] += len(new)
            # They are numbered in order, so their contents need not be parsed again.
            given = self._writer.scalars(ids.where(table.c.id > last))
            ours.update(zip((key for key, _ in new), given, strict=True))
        return {row["id"]: ours[key] for key, row in theirs}

    def _settled(self, batch: list[Row], settle: Settle) -> list[Row]:
        arriving: dict[tuple[str, str], Any] = {}

        def newest(target: str, keys: Sequence[str]) -> dict[str, Any]:
            query = sa.select(plans.c.graph_key, plans.c.choices).filter_by(target_key=target)
            stored = self._writer.execute(query.where(plans.c.graph_key.in_(keys), plan_is_newest))
            coming = {key: arriving[key, target] for key in keys if (key, target) in arriving}
            return dict(stored.all()) | coming

        for plan in batch:
            plan["graph_key"] = settle(plan, partial(newest, plan["target_key"]))
            arriving[_place(plan)] = plan["choices"]
        return batch

    def _add_plans(self, batch: list[Row], combine: Combine) -> None:
        versions: dict[tuple[str, str], list[Row]] = {_place(plan): [] for plan in batch}
        query = sa.select(plans).where(plans.c.graph_key.in_({key for key, _ in versions}))
        for ours in map(dict, self._writer.execute(query.order_by(plans.c.id)).mappings()):
            versions.get(_place(ours), []).append(ours)
        ids = {plan["id"]: self._add_plan(plan, versions[_place(plan)], combine) for plan in batch}
        new = [theirs for theirs, ours in ids.items() if ours]
        if rows := [site | {"plan_id": ids[plan]} for (plan, _), site in self._sites(new).items()]:
            self._writer.execute(plan_sites.insert(), rows)

    def _sites(self, plan_ids: list[int]) -> dict[tuple[int, str], Row]:
        """Earlier versions stay behind, so a choice kept from one brings its decision along."""
        listed = self._read(plan_sites, plan_sites.c.plan_id.in_(plan_ids))
        sites = {(row["plan_id"], row["site_key"]): without_id(row) for row in chain(*listed)}
        with self._source.explained():
            for choice in revocations.choices_in(self._reader, plan_ids):
                unlisted = vars(SiteRecord(choice.site_key, choice.label, 1))
                site = sites.setdefault((choice.plan_id, choice.site_key), unlisted)
                site["decision_id"] = self._ids["decision_id"].get(choice.decision_id)
        return sites

    def _add_plan(self, theirs: Row, ours: list[Row], combine: Combine) -> int | None:
        """Its id here, if it is new and takes over."""
        same = [each["id"] for each in ours if each["created"] == theirs["created"]]
        if theirs["withdrawn"]:
            revocations.withdraw(self._writer, same)
        takes_over = all(each["created"] < theirs["created"] for each in ours)
        newer = theirs if takes_over else ours[-1]
        changes = combine(newer, ours[-1] if takes_over else theirs) if ours else None
        if not (takes_over or changes):
            return None
        self.added[plans.name] += 1
        plan_id = insert(self._writer, plans, **without_id(newer | (changes or {})))
        return plan_id if takes_over else None


def _place(plan: Row) -> tuple[str, str]:
    return plan["graph_key"], plan["target_key"]
