"""Revoked variants of graphs' tasks, and withdrawing the plans that apply one.

A revocation is stored as a trial, so a search takes its variant as tried and failed. A plan goes
whole, because its choices were confirmed together.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import sqlalchemy as sa

from tunesmith.storage.batches import batches
from tunesmith.storage.records import REVOKED, ChoiceRecord, TrialRecord
from tunesmith.storage.schema import (
    decisions,
    plan_is_in_force,
    plan_is_newest,
    plan_sites,
    plans,
    trials,
)

_version = plans.alias("version")
# A plan keeps the choices of its earlier versions, but lists only the sites that its run reached.
_SITES_OF_ANY_VERSION = (
    plans.join(
        _version,
        (_version.c.graph_key == plans.c.graph_key)
        & (_version.c.target_key == plans.c.target_key)
        & (_version.c.id <= plans.c.id),
    )
    .join(plan_sites, plan_sites.c.plan_id == _version.c.id)
    .join(decisions, decisions.c.id == plan_sites.c.decision_id)
)


def add(connection: sa.Connection, run_id: int, task_id: int, variant: Any) -> None:
    trial = TrialRecord("confirm", variant, REVOKED, "by `tunesmith revoke`")
    connection.execute(trials.insert(), {**vars(trial), "task_id": task_id, "run_id": run_id})


def variants(connection: sa.Connection, task_ids: Iterable[int]) -> defaultdict[int, list[Any]]:
    """The revoked ones, by task."""
    found = defaultdict(list)
    query = sa.select(trials.c.task_id, trials.c.variant).filter_by(status=REVOKED)
    for batch in batches(task_ids):
        for task, variant in connection.execute(query.where(trials.c.task_id.in_(batch))):
            found[task].append(variant)
    return found


def choices_in(connection: sa.Connection, plan_ids: Iterable[int]) -> Iterator[ChoiceRecord]:
    """Those that came from a task, each with the latest decision at its site."""
    site = plan_sites.c.site_key, plan_sites.c.label, decisions.c.id, decisions.c.task_id
    query = sa.select(plans.c.id, *site).select_from(_SITES_OF_ANY_VERSION)
    for batch in batches(plan_ids):
        among = plans.c.id.in_(batch)
        chosen = dict(connection.execute(sa.select(plans.c.id, plans.c.choices).where(among)).all())
        rows = connection.execute(query.where(among).order_by(plan_sites.c.id))
        latest = {(plan, key): rest for plan, key, *rest in rows}
        for (plan, key), (label, decision, task) in latest.items():
            if isinstance(chosen[plan], dict) and key in chosen[plan]:
                yield ChoiceRecord(plan, key, label, decision, task, chosen[plan][key])


def sites_of_choices() -> sa.Select[Any]:
    """The ids of those that `choices_in` goes by, for all the newest plans."""
    is_chosen = sa.cast(plans.c.choices, sa.Text).contains(plan_sites.c.site_key)
    query = sa.select(sa.func.max(plan_sites.c.id)).select_from(_SITES_OF_ANY_VERSION)
    return query.where(plan_is_newest, is_chosen).group_by(plans.c.id, plan_sites.c.site_key)


def plans_with(connection: sa.Connection, task_ids: Iterable[int]) -> set[int]:
    """The plans in force that have a site of one of these tasks."""
    query = sa.select(plans.c.id).select_from(_SITES_OF_ANY_VERSION).where(plan_is_in_force())
    return {
        plan
        for batch in batches(task_ids)
        for plan in connection.scalars(query.where(decisions.c.task_id.in_(batch)))
    }


def enforce(connection: sa.Connection) -> set[int]:
    """Withdraw every plan that applies a revoked variant. Returns their ids."""
    affected = connection.scalars(sa.select(trials.c.task_id).filter_by(status=REVOKED))
    return enforce_on(connection, plans_with(connection, set(affected)))


def enforce_on(connection: sa.Connection, plan_ids: Iterable[int]) -> set[int]:
    choices = list(choices_in(connection, plan_ids))
    revoked = variants(connection, {each.task_id for each in choices})
    spoilt = {each.plan_id for each in choices if each.variant in revoked[each.task_id]}
    withdraw(connection, spoilt)
    return spoilt


def withdraw(connection: sa.Connection, plan_ids: Iterable[int]) -> None:
    for batch in batches(plan_ids):
        connection.execute(plans.update().where(plans.c.id.in_(batch)).values(withdrawn=True))
