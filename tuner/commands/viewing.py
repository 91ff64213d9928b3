"""`dashboard` and `report`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from tunesmith.commands.shared import MOST_ID, Db, Json, print_json, say
from tunesmith.errors import TunesmithError

commands = typer.Typer()


@commands.command()
def dashboard(
    db: Db = None,
    host: Annotated[
        str,
        typer.Option(metavar="ADDRESS", help="Beyond loopback, anyone who reaches it can read."),
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any that is free.")] = 8050,
) -> None:
    """Serve read-only pages of runs, workloads, tasks and benchmarks."""
    from tunesmith.dashboards import server
    from tunesmith.storage import location

    url = location.resolve(db)
    if not host:  # a socket would take it for every interface
        raise TunesmithError("--host is empty. Give an address, or leave the option out.", 2)
    try:
        listener = server.listen(host, port)
    except (OSError, TypeError, UnicodeError) as error:
        why = str(getattr(error, "strerror", None) or error).partition(" (")[0]
        raise TunesmithError(
            f"Cannot listen on {host}, port {port}: {why}. Change --port or --host."
        ) from None
    say(f"The dashboard of {location.display(url)} is at {server.url_of(listener)}")
    if not server.is_private(listener):
        say("It has no login: anyone who can reach that address can read the database.")
    with listener, suppress(KeyboardInterrupt):
        server.server(url, listener, host).run([listener])


@commands.command()
def report(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.html", help="To write.")],
    run: Annotated[
        int | None,
        typer.Option(min=1, max=MOST_ID, help="Its number in `status`. Default: the latest."),
    ] = None,
    benchmark: Annotated[
        int | None,
        typer.Option(min=1, max=MOST_ID, help="A run of `bench`, in place of a tuning run."),
    ] = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Write one run's pages to a single HTML file, which opens with no network."""
    from tunesmith.dashboards import report as reports
    from tunesmith.dashboards.reader import Reader
    from tunesmith.dashboards.view import RequestError
    from tunesmith.exchange import files

    if run and benchmark:
        raise TunesmithError("Name one of --run N and --benchmark N.", 2)
    # So that a slip cannot replace a script, or the database itself.
    if output.suffix.lower() not in (".html", ".htm") or files.is_database(output):
        raise TunesmithError(f"{output} is not an HTML file. Give -o a name that ends in .html.", 2)
    try:
        made = reports.report(Reader(db), run, benchmark)
    except RequestError as error:
        raise TunesmithError(str(error)) from None
    files.write(output, made.html)
    if as_json:
        print_json({"path": output, "subject": made.subject, "pages": made.pages})
    else:
        print(f"Wrote {output}: {made.subject}.")
