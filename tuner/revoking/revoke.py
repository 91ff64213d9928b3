"""Revoking a decision, or all that a run found, in graphs and in handwritten kernels."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import sqlalchemy as sa

from tunesmith.errors import TunesmithError
from tunesmith.handwritten.plan import KERNEL
from tunesmith.handwritten.stored import kernel_plan
from tunesmith.revoking import kernels
from tunesmith.revoking.configs import Revocation, revoke_configs
from tunesmith.space.variant import STOCK, is_pin, name_of
from tunesmith.storage import provenance, revocations
from tunesmith.storage.database import Database
from tunesmith.storage.journal import Journal
from tunesmith.storage.provenance import Publication, Winner
from tunesmith.storage.records import ChoiceRecord


@dataclass(frozen=True)
class SiteRevocation:
    site: str
    revoked: str

    def __str__(self) -> str:
        return f"{self.site}: revoked {self.revoked}"


@dataclass(frozen=True)
class Withdrawal:
    workload: str
    graph: str

    def __str__(self) -> str:
        return f"{self.graph} of {self.workload} compiles as stock until it is tuned again"


Effect = SiteRevocation | Withdrawal | Revocation


def revoke_decision(database: Database, number: int) -> list[Effect]:
    """What plans apply for it; or, where none does, its winner."""
    with database.read() as connection:
        if not (winner := provenance.winner(connection, number)):
            raise _unknown(database, f"decision {number}")
        choices = revocations.choices_in(
            connection, revocations.plans_with(connection, [winner.task_id])
        )
        applied = [each for each in choices if each.decision_id == number and _is_change(each)]
    if winner.kind == KERNEL:
        return _revoke(
            database, f"decision {number}", [], [], [*kernels.of_decision(database, number)]
        )
    if not applied and winner.variant == STOCK.to_json():
        raise TunesmithError(f"Decision {number} keeps stock, so there is nothing to revoke.")
    return _revoke(database, f"decision {number}", applied or [winner], [], [])


def revoke_run(database: Database, number: int) -> list[Effect]:
    """Its plans, what it added to them, and its winners in graphs that no plan has yet."""
    with database.read() as connection:
        if not provenance.has_run(connection, number):
            raise _unknown(database, f"run {number}")
        winners = provenance.winners_found(connection, number)
        published = provenance.publications(connection, number)
        graphs = {each.plan_id: each for each in published if not kernel_plan(each.choices)}
        choices = [*filter(_is_change, revocations.choices_in(connection, graphs))]
    found: list[Winner | ChoiceRecord] = [
        *(each for each in winners if each.kind != KERNEL and each.variant != STOCK.to_json()),
        *(each for each in choices if _is_new(each, graphs[each.plan_id])),
    ]
    in_force = [each.plan_id for each in graphs.values() if each.is_in_force]
    return _revoke(
        database, f"run {number}", found, in_force, [*kernels.of_run(database, published)]
    )


def _revoke(
    database: Database,
    what: str,
    in_graphs: Iterable[Winner | ChoiceRecord],
    plan_ids: list[int],
    in_kernels: list[kernels.Configs],
) -> list[Effect]:
    journal = Journal(database, f"revoke {what}")
    with database.write(alone=True) as connection:
        done: list[Effect] = [*_revoke_variants(connection, journal.run_id, in_graphs)]
        revocations.withdraw(connection, plan_ids)
        for plan_id in sorted({*plan_ids, *revocations.enforce(connection)}):
            done.append(Withdrawal(*provenance.names(connection, plan_id)))
    for stored, configs in in_kernels:
        done += revoke_configs(journal, stored, configs)
    journal.end("finished", 0.0)
    return done


def _revoke_variants(
    connection: sa.Connection, run_id: int, found: Iterable[Winner | ChoiceRecord]
) -> Iterator[SiteRevocation]:
    for each in found:
        if each.variant not in revocations.variants(connection, [each.task_id])[each.task_id]:
            revocations.add(connection, run_id, each.task_id, each.variant)
            with suppress(ValueError):
                yield SiteRevocation(each.label, name_of(each.variant))


def _is_change(choice: ChoiceRecord) -> bool:
    return isinstance(choice.variant, dict) and not is_pin(
        choice.site_key, choice.variant.get("name")
    )


def _is_new(choice: ChoiceRecord, publication: Publication) -> bool:
    before = publication.choices_before
    return not (isinstance(before, dict) and before.get(choice.site_key) == choice.variant)


def _unknown(database: Database, what: str) -> TunesmithError:
    return TunesmithError(f"There is no {what} in {database.name}. `tunesmith status` lists them.")
