"""The command line. Heavy imports wait inside the commands, so that help and errors are quick."""

import signal
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tunesmith.commands import benchmarking, viewing
from tunesmith.commands import database as database_commands
from tunesmith.commands.capturing import Capture, capturing
from tunesmith.commands.shared import Db, Json, Ray, print_json, say
from tunesmith.errors import TunesmithError, explained
from tunesmith.script.launch import Script
from tunesmith.search.samplers import NAMES as SAMPLERS
from tunesmith.search.samplers import checked_sampler
from tunesmith.termination import exit_on_sigterm
from tunesmith.workers.importing import lasting_imports
from tunesmith.workspace import workspace

if TYPE_CHECKING:
    from tunesmith.report.result import Result

app = typer.Typer(
    help="Tune a torch.compile program once; every later compile looks the answer up.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (benchmarking, viewing, database_commands):
    app.add_typer(group.commands)
_INTERRUPTED = 128 + signal.SIGINT
_OPTIONS_FIRST = {"allow_interspersed_args": False}  # what follows the script is the script's
_SCRIPT_HELP = "A script, a command such as torchrun, or with -m a module."


ScriptName = Annotated[str, typer.Argument(metavar="SCRIPT", help=_SCRIPT_HELP)]
ScriptOrNone = Annotated[str | None, typer.Argument(metavar="[SCRIPT]", help=_SCRIPT_HELP)]
Arguments = Annotated[list[str] | None, typer.Argument(metavar="[ARGS]...", help="Passed to it.")]
Module = Annotated[bool, typer.Option("-m", help="Run a module, as python -m does.")]
Budget = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Such as 90s, 10m or 2h. Default: until converged."),
]
CaptureMode = Annotated[
    Capture, typer.Option(help="auto stops the script once a minute brings no new graph.")
]
Sampler = Annotated[
    str | None, typer.Option(metavar="NAME", help=f"{', '.join(SAMPLERS)}. Default: the first.")
]
Widen = Annotated[
    bool, typer.Option("--widen", help="Cross and extend Triton kernels' block sizes.")
]
Pending = Annotated[bool, typer.Option("--pending", help="Tune what lookups have missed.")]
Watch = Annotated[bool, typer.Option("--watch", help="Keep tuning misses as they come.")]
Stale = Annotated[
    bool, typer.Option("--stale", help="Tune again what was tuned under another torch or Triton.")
]
AllowModule = Annotated[
    list[str] | None,
    typer.Option(metavar="MODULE", help="Import stored kernels from it. May be repeated."),
]


@app.command(context_settings=_OPTIONS_FIRST)
def tune(
    script: ScriptOrNone = None,
    arguments: Arguments = None,
    module: Module = False,
    db: Db = None,
    ray: Ray = None,
    budget: Budget = None,
    capture: CaptureMode = Capture.AUTO,
    widen: Widen = False,
    sampler: Sampler = None,
    pending: Pending = False,
    watch: Watch = False,
    stale: Stale = False,
    allow_module: AllowModule = None,
    as_json: Json = False,
) -> None:
    """Run a script as python would, then tune what it compiled or autotuned.

    With --pending or --stale, tune from the database alone.
    """
    from tunesmith.coordinator.settings import Settings

    if (script is not None) + pending + stale != 1:
        raise TunesmithError("Give one of SCRIPT, --pending and --stale.", 2)
    if (watch and not pending) or (allow_module and script is not None):
        raise TunesmithError("--watch needs --pending; --allow-module, that or --stale.", 2)
    if script is None:
        if module or widen or capture is not Capture.AUTO:
            raise TunesmithError("-m, --capture and --widen need a script.", 2)
        settings = Settings.checked(db, ray, budget, sampler)
        from tunesmith.pending.command import Command

        command = Command(settings, allow_module or [], as_json=as_json)
        (command.watch if watch else command.tune_stale if stale else command.tune_pending)()
        return
    program = Script(script, arguments or [], module)
    settings = Settings.checked(db, ray, budget, sampler)
    with workspace() as folder, capturing(program, folder, capture, as_json, widen=widen) as it:
        with lasting_imports():
            from tunesmith.coordinator.head_start import run_job_once_captured

        result = run_job_once_captured(it, settings, folder)
    _report(result, as_json)
    if result.ending == "interrupted":
        raise typer.Exit(_INTERRUPTED)


@app.command(context_settings=_OPTIONS_FIRST)
def run(
    script: ScriptName, arguments: Arguments = None, module: Module = False, db: Db = None
) -> None:
    """Run a script with the stored plans applied."""
    from tunesmith.storage import location

    Script(script, arguments or [], module).become(location.to_text(location.resolve(db)))


@app.command(context_settings=_OPTIONS_FIRST)
def explain(
    script: ScriptName,
    arguments: Arguments = None,
    module: Module = False,
    db: Db = None,
    capture: CaptureMode = Capture.AUTO,
    as_json: Json = False,
) -> None:
    """Run a script, then say for each site what lookup gives it, and why."""
    from tunesmith.report.result import Result
    from tunesmith.storage.database import Database
    from tunesmith.storage.errors import NoDatabaseError

    program = Script(script, arguments or [], module)
    try:
        database = Database(db)
    except NoDatabaseError:
        database = None
    with workspace() as folder, capturing(program, folder, capture, as_json) as it:
        with lasting_imports():
            from tunesmith.report.assemble import graph_reports

        workload = it.workload
    _report(Result(workload.name, graph_reports(database, workload), "explained"), as_json)


@app.command(context_settings=_OPTIONS_FIRST)
def profile(
    script: ScriptName,
    arguments: Arguments = None,
    module: Module = False,
    db: Db = None,
    ray: Ray = None,
    capture: CaptureMode = Capture.AUTO,
    as_json: Json = False,
) -> None:
    """Run a script, then show how far each site is from the roofline."""
    from tunesmith.coordinator.settings import Settings

    program = Script(script, arguments or [], module)
    settings = Settings.checked(db, ray, None)
    with workspace() as folder, capturing(program, folder, capture, as_json) as it:
        with lasting_imports():
            from tunesmith.profile.job import run_profile

        found = run_profile(it.workload, settings, folder)
    from tunesmith.report.profile import profile_view
    from tunesmith.report.tables import show

    print_json(found.to_json()) if as_json else show(profile_view(found))


@app.command()
def replay(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A landscape, as CSV.")],
    evaluations: Annotated[
        int | None, typer.Option(min=1, help="For each shape. Default: until converged.")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="How many searches to average.")] = 10,
    sampler: Sampler = None,
    alone: Annotated[bool, typer.Option("--alone", help="Shapes share nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Score the search on recorded times, with no device."""
    from tunesmith.replay.landscape import read_landscape
    from tunesmith.replay.rehearsal import Terms
    from tunesmith.replay.score import score

    terms = Terms(evaluations, checked_sampler(sampler), alone)
    found = score(read_landscape(file), terms, seeds)
    print_json(asdict(found)) if as_json else print(found)


@app.command()
def doctor(db: Db = None, ray: Ray = None, as_json: Json = False) -> None:
    """Check the database, the compiler and the workers."""
    from tunesmith.doctor import examine

    findings = []
    for finding in examine(db, ray):
        findings.append(finding)
        if not as_json:
            verdict = "ok" if finding.ok else "FAILED"
            print(f"{verdict:7}{finding.check:10}{finding.detail}", flush=True)
    if as_json:
        print_json([asdict(finding) for finding in findings])
    raise typer.Exit(0 if all(finding.ok for finding in findings) else 1)


def _report(result: "Result", as_json: bool) -> None:
    from tunesmith.report.tables import result_view, show

    print_json(result.to_json()) if as_json else show(result_view(result))


def main() -> None:
    exit_on_sigterm()
    try:
        with explained():
            app(prog_name="tunesmith")
    except TunesmithError as error:
        say(str(error))
        sys.exit(error.exit_code)
