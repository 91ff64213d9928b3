"""`bench` and `compare`."""

import math
import shlex
import signal
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tunesmith.bench.defaults import LIMIT, PASSES
from tunesmith.budget import parse_budget
from tunesmith.commands.capturing import Capture, capturing
from tunesmith.commands.shared import Db, Json, Ray, print_json
from tunesmith.devices import DEVICES, default_device, device_type
from tunesmith.errors import TunesmithError
from tunesmith.script.launch import Script
from tunesmith.workers.importing import lasting_imports
from tunesmith.workspace import workspace

if TYPE_CHECKING:
    from tunesmith.bench.suite import Suite
    from tunesmith.capture.workload import Workload

commands = typer.Typer()
_LONGEST_LIMIT = 86_400.0  # seconds
Device = StrEnum("Device", DEVICES)  # type: ignore[misc]


@commands.command()
def bench(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="It calls tunesmith.benchmark.")],
    label: Annotated[str | None, typer.Option(help="A name for this run, for `compare`.")] = None,
    shapes: Annotated[
        Path | None, typer.Option(metavar="CSV", help="A column for each parameter.")
    ] = None,
    workload: Annotated[
        str | None,
        typer.Option(metavar="'SCRIPT ARGS'", help="Its calls are the cases of bare operators."),
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="WORDS", help="Cases whose names have these.")
    ] = None,
    passes: Annotated[
        int, typer.Option(min=3, max=1000, help="Samples of each cell, at least.")
    ] = PASSES,
    timeout: Annotated[
        str, typer.Option(metavar="TIME", help="For a compile or a call.")
    ] = f"{LIMIT:.0f}s",
    device: Annotated[Device | None, typer.Option(help="Default: a GPU, if there is one.")] = None,
    db: Db = None,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Check and time a suite's providers, and store the results."""
    from tunesmith.bench.suite import Suite
    from tunesmith.coordinator.settings import Settings

    limit, suite = min(parse_budget(timeout), _LONGEST_LIMIT), Suite.read(file)
    script, settings = _script(workload, suite), Settings.checked(db, ray, None)
    with lasting_imports():
        from tunesmith.bench.job import BenchmarkRun, Request
    from tunesmith.bench.view import results_of, results_view
    from tunesmith.report.tables import show
    from tunesmith.storage.database import Database
    from tunesmith.target import Target

    if device and not device_type(device.value).is_available():
        raise TunesmithError("This machine has no GPU that torch can use.", 2)
    target = Target.current(device.value if device else default_device())
    run = BenchmarkRun(Request(suite, target, label, shapes, only or [], passes, limit), settings)
    code = 0
    try:
        with workspace() as folder:
            run.run(_captured(script, folder) if script else None, folder)
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    if run.log:
        results = results_of(Database(settings.database), run.log.id)
        print_json(results) if as_json else show(results_view(results))
        code = code or int(not any(row["seconds"] for row in results["measurements"]))
    raise typer.Exit(code)


def _script(command: str | None, suite: "Suite") -> Script | None:
    bare = [benchmark.name for benchmark in suite.benchmarks if not benchmark.inputs]
    if command is None:
        if bare:
            raise TunesmithError(f"{bare[0]} has no inputs, so it needs --workload SCRIPT.", 2)
        return None
    if not bare:
        raise TunesmithError("--workload needs a benchmark of an operator, with no inputs.", 2)
    try:
        is_module = (words := shlex.split(command))[:1] == ["-m"]
        name, *arguments = words[is_module:]
    except ValueError:
        raise TunesmithError(
            f"--workload takes a script and its arguments: {command!r}", 2
        ) from None
    return Script(name, arguments, is_module)


def _captured(script: Script, folder: Path) -> "Workload":
    with capturing(script, folder, Capture.AUTO, as_json=True) as capture:
        return capture.workload


@commands.command()
def compare(
    before: Annotated[str, typer.Argument(metavar="A", help="A run, label, commit or target.")],
    after: Annotated[str, typer.Argument(metavar="B", help="What is judged against it.")],
    threshold: Annotated[
        str, typer.Option(metavar="PERCENT", help="The least change that counts.")
    ] = "5%",
    suite: Annotated[str | None, typer.Option(metavar="NAME", help="Only this suite.")] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="For a pull request.")] = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Compare two sets of benchmarks. The exit code is 1 if B has a regression."""
    if markdown and as_json:
        raise TunesmithError("Choose one of --markdown and --json.", 2)
    least = _share(threshold)
    from tunesmith.bench.sides import measurements_of
    from tunesmith.commands.comparing import as_markdown, comparison_view
    from tunesmith.dashboards import comparison
    from tunesmith.report.tables import show
    from tunesmith.storage.database import Database
    from tunesmith.storage.errors import NoDatabaseError, StorageError

    try:  # 1 would say that there is a regression
        database = Database(db)
        baseline = measurements_of(database, before, suite, is_baseline=True)
        judged = measurements_of(database, after, suite)
    except NoDatabaseError:
        raise TunesmithError(
            "Nothing is stored yet. Run `tunesmith bench FILE` first.", 2
        ) from None
    except StorageError as error:
        raise TunesmithError(str(error), 2) from None
    found = comparison.compare(baseline, judged, least)
    if all(change.verdict in ("added", "removed") for change in found.changes):
        raise TunesmithError(f"'{before}' and '{after}' have no case and provider in common.", 2)
    if as_json:
        print_json({"before": before, "after": after, **asdict(found)})
    elif markdown:
        print(as_markdown(found, before, after))
    else:
        show(comparison_view(found, before, after))
    raise typer.Exit(1 if found.regressions else 0)


def _share(percent: str) -> float:
    """The sign is needed, since 0.05 and 5 could each mean either."""
    try:
        if percent.endswith("%") and 0 <= (number := float(percent[:-1])) < math.inf:
            return number / 100
    except ValueError:
        pass
    raise TunesmithError(f"The threshold '{percent}' is not a percentage such as 5%.", 2)
