"""The command line. Heavy imports wait inside the commands, so that help and errors are quick."""

import math
import signal
import sys
from dataclasses import asdict
from enum import StrEnum
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tunesmith.commands import benchmarking, viewing
from tunesmith.commands import database as database_commands
from tunesmith.commands.shared import Db, Json, print_json, say
from tunesmith.errors import TunesmithError, explained
from tunesmith.script.launch import PATIENCE, Script
from tunesmith.search.samplers import NAMES as SAMPLERS
from tunesmith.search.samplers import checked_sampler
from tunesmith.termination import exit_on_sigterm
from tunesmith.workspace import workspace

if TYPE_CHECKING:
    from tunesmith.capture.workload import Workload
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


class Capture(StrEnum):
    AUTO = "auto"
    ALL = "all"


ScriptName = Annotated[str, typer.Argument(metavar="SCRIPT", help="A script, or with -m a module.")]
Arguments = Annotated[list[str] | None, typer.Argument(metavar="[ARGS]...", help="Passed to it.")]
Module = Annotated[bool, typer.Option("-m", help="Run a module, as python -m does.")]
Ray = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="A Ray cluster. Default: this machine.")
]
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


@app.command(context_settings=_OPTIONS_FIRST)
def tune(
    script: ScriptName,
    arguments: Arguments = None,
    module: Module = False,
    db: Db = None,
    ray: Ray = None,
    budget: Budget = None,
    capture: CaptureMode = Capture.AUTO,
    widen: Widen = False,
    sampler: Sampler = None,
    as_json: Json = False,
) -> None:
    """Run a script as python would, then tune what it compiled or autotuned."""
    from tunesmith.coordinator.settings import Settings

    program = Script(script, arguments or [], module)
    settings = Settings.checked(db, ray, budget, sampler)
    with workspace() as folder:
        workload = _capture(program, folder, capture, as_json, widen=widen)
        from tunesmith.coordinator.job import run_job

        result = run_job(workload, settings, folder)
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
    with workspace() as folder:
        workload = _capture(program, folder, capture, as_json)
    from tunesmith.report.assemble import graph_reports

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
    with workspace() as folder:
        workload = _capture(program, folder, capture, as_json)
        from tunesmith.profile.job import run_profile

        found = run_profile(workload, settings, folder)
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


def _capture(
    program: Script, folder: Path, mode: Capture, as_json: bool, *, widen: bool = False
) -> "Workload":
    patience = math.inf if mode is Capture.ALL else PATIENCE
    # torch and its compiler take seconds to import, which the script's own run can hide.
    meanwhile = partial(import_module, "tunesmith.report.assemble")
    if not program.capture(
        folder, patience, keep_stdout_clear=as_json, widen=widen, meanwhile=meanwhile
    ):
        say(
            f"Stopped {program.name}, since {patience:.0f} s brought no new graph. "
            "`--capture all` lets it run to its end."
        )
    from tunesmith.capture.folder import collect

    workload = collect(folder, program.name, widen=widen)
    if not (workload.graphs or workload.kernels):
        raise TunesmithError(
            f"{program.name} compiled nothing. It must call a function or module that "
            "torch.compile has wrapped, with the default Inductor back end, compile an "
            "exported program with AOTInductor, or launch an autotuned Triton kernel."
        )
    return workload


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
