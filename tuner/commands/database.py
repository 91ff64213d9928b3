"""The commands that look after a database, and run no script."""

from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tunesmith.commands.shared import MOST_ID, Db, Json, print_json, say
from tunesmith.errors import TunesmithError

if TYPE_CHECKING:
    from tunesmith.exchange.receipt import Receipt
    from tunesmith.storage.database import Database

commands = typer.Typer()
_SHOWN = 50


class Format(StrEnum):
    SNAPSHOT = "snapshot"
    VLLM = "vllm"
    SGLANG = "sglang"
    PYTHON = "python"
    LANDSCAPE = "landscape"


KernelName = Annotated[str | None, typer.Option(metavar="NAME", help="Only this Triton kernel.")]


@commands.command()
def status(
    db: Db = None,
    limit: Annotated[
        int | None,
        typer.Option(
            min=1, max=MOST_ID, help=f"Of plans, runs and misses. Default: {_SHOWN}; in JSON, all."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Show the latest plans in force, their decisions, and the latest runs."""
    from tunesmith.report.status import status_of, status_view
    from tunesmith.report.tables import show
    from tunesmith.storage.database import Database

    found = status_of(Database(db), limit or (MOST_ID if as_json else _SHOWN))
    print_json(found) if as_json else show(status_view(found))


@commands.command()
def revoke(
    kernel: Annotated[
        str | None, typer.Argument(metavar="[KERNEL]", help="A Triton kernel's name.")
    ] = None,
    decision: Annotated[
        int | None, typer.Option(min=1, max=MOST_ID, help="Its number in `status`.")
    ] = None,
    run: Annotated[
        int | None, typer.Option(min=1, max=MOST_ID, help="Its number in `status`.")
    ] = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Withdraw a kernel's winners, a decision, or all that a run found, for good."""
    if [kernel, decision, run].count(None) != 2:
        raise TunesmithError(
            "Name one of KERNEL, --decision N and --run N. `tunesmith status` lists them.", 2
        )
    from tunesmith.revoking.configs import revoke_kernel
    from tunesmith.revoking.revoke import revoke_decision, revoke_run

    database = _existing(db)
    if decision:
        done = revoke_decision(database, decision)
    elif run:
        done = revoke_run(database, run)
    else:
        done = [*revoke_kernel(database, kernel or "")]
    if as_json:
        print_json([asdict(each) for each in done])
    else:
        print("\n".join(map(str, done)) or "Nothing of it is left to revoke.")


@commands.command()
def prune(
    keep_days: Annotated[
        int, typer.Option(min=0, max=36_500, help="Younger trials are all kept.")
    ] = 30,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Drop old trials that no decision or plan rests on."""
    from tunesmith.handwritten.plan import KERNEL
    from tunesmith.report.units import counted
    from tunesmith.storage import pruning

    before = datetime.now(UTC) - timedelta(days=keep_days)
    # A handwritten kernel's votes, runners-up and boundaries come from all of its trials.
    dropped = pruning.prune(_existing(db), before, kept_kinds=[KERNEL])
    print_json({"dropped": dropped}) if as_json else print(f"Dropped {counted(dropped, 'trial')}.")


@commands.command()
def export(
    path: Annotated[
        Path | None,
        typer.Argument(help="A file. For vllm, sglang and landscape, a folder; default: this one."),
    ] = None,
    form: Annotated[Format, typer.Option("--format", case_sensitive=False)] = Format.SNAPSHOT,
    db: Db = None,
    kernel: KernelName = None,
    dtype: Annotated[
        str | None, typer.Option(metavar="NAME", help="Of a quantised MoE kernel, as fp8_w8a8.")
    ] = None,
    block_shape: Annotated[
        str | None, typer.Option(metavar="N,K", help="The block that one of its scales covers.")
    ] = None,
    per_channel: Annotated[
        bool, typer.Option("--per-channel", help="It has a scale for each channel.")
    ] = False,
    run: Annotated[
        int | None, typer.Option(min=1, max=MOST_ID, help="For landscape. Default: the latest.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace what differs.")] = False,
    as_json: Json = False,
) -> None:
    """Write a read-only snapshot; or files for vLLM, SGLang, a library's source, or `replay`."""
    from tunesmith.exchange.export import Request, exported
    from tunesmith.storage.database import Database

    request = Request(form.value, path, kernel, dtype, block_shape, per_channel, run, force)
    _report(exported(Database(db), request), as_json)


@commands.command("import")
def import_(
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE...", help="Files, folders or database URLs.")
    ],
    db: Db = None,
    kernel: KernelName = None,
    as_json: Json = False,
) -> None:
    """Merge databases and snapshots; or read fused-MoE files, as starting points."""
    from tunesmith.exchange.importing import imported

    _report(imported(db, sources, kernel), as_json)


def _existing(db: str | None) -> "Database":
    from tunesmith.storage.database import Database

    Database(db)  # one that does not exist is not made
    return Database(db, writable=True)


def _report(receipt: "Receipt", as_json: bool) -> None:
    for note in receipt.notes:
        say(note)
    print_json(receipt.to_json()) if as_json else print(receipt.text)
