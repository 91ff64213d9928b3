"""The command line. Heavy imports wait inside the commands, so that help and errors are quick."""

import json
import math
import signal
import sys
from dataclasses import asdict
from enum import StrEnum
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tunesmith.errors import TunesmithError, explained
from tunesmith.script.launch import PATIENCE, Script
from tunesmith.search.samplers import NAMES as SAMPLERS
from tunesmith.search.samplers import checked_sampler
from tunesmith.workspace import workspace

if TYPE_CHECKING:
    from tunesmith.capture.workload import Workload
    from tunesmith.exchange.receipt import Receipt
    from tunesmith.report.result import Result

app = typer.Typer(
    help="Tune a torch.compile program once; every later compile looks the answer up.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_INTERRUPTED = 128 + signal.SIGINT
_OPTIONS_FIRST = {"allow_interspersed_args": False}  # what follows the script is the script's


class Capture(StrEnum):
    AUTO = "auto"
    ALL = "all"


class Format(StrEnum):
    VLLM = "vllm"
    SGLANG = "sglang"
    PYTHON = "python"
    LANDSCAPE = "landscape"


ScriptName = Annotated[str, typer.Argument(metavar="SCRIPT", help="A script, or with -m a module.")]
Arguments = Annotated[list[str] | None, typer.Argument(metavar="[ARGS]...", help="Passed to it.")]
Module = Annotated[bool, typer.Option("-m", help="Run a module, as python -m does.")]
Db = Annotated[
    str | None,
    typer.Option(metavar="URL|PATH", help="Default: TUNESMITH_DB, or a file in your data folder."),
]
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
KernelName = Annotated[str | None, typer.Option(metavar="NAME", help="Only this Triton kernel.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON. Other output goes to stderr.")]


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

    _print_json(found.to_json()) if as_json else show(profile_view(found))


@app.command()
def status(db: Db = None, as_json: Json = False) -> None:
    """Show the plans in force, and the latest runs."""
    from tunesmith.report.tables import show, status_view
    from tunesmith.storage import queries
    from tunesmith.storage.database import Database

    overview = queries.overview(Database(db))
    _print_json(overview) if as_json else show(status_view(overview))


@app.command()
def revoke(
    kernel: Annotated[str, typer.Argument(metavar="KERNEL", help="A Triton kernel's name.")],
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Withdraw a handwritten kernel's decisions for good. Their runners-up take over."""
    from tunesmith.handwritten import revoke as revoking
    from tunesmith.storage.database import Database

    Database(db)  # one that does not exist is not made
    done = revoking.revoke(Database(db, writable=True), kernel)
    if as_json:
        _print_json([asdict(each) for each in done])
    else:
        print(*done, sep="\n")


@app.command()
def export(
    form: Annotated[Format, typer.Option("--format", case_sensitive=False)],
    path: Annotated[
        Path | None,
        typer.Argument(help="A folder; default: this one. For python, a file; default: print."),
    ] = None,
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
        int | None, typer.Option(min=1, max=2**63 - 1, help="For landscape. Default: the latest.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace what differs.")] = False,
    as_json: Json = False,
) -> None:
    """Write what was tuned for vLLM, SGLang, a library's source, or `replay`."""
    from tunesmith.exchange.export import Request, exported
    from tunesmith.storage.database import Database

    request = Request(form.value, path, kernel, dtype, block_shape, per_channel, run, force)
    _report_exchange(exported(Database(db), request), as_json)


@app.command("import")
def import_(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files or folders.")],
    db: Db = None,
    kernel: KernelName = None,
    as_json: Json = False,
) -> None:
    """Read vLLM's or SGLang's fused-MoE files, as starting points for the search."""
    from tunesmith.exchange.moe_import import import_moe

    _report_exchange(import_moe(db, paths, kernel), as_json)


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
    _print_json(asdict(found)) if as_json else print(found)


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
        _print_json([asdict(finding) for finding in findings])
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
        _say(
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

    _print_json(result.to_json()) if as_json else show(result_view(result))


def _report_exchange(receipt: "Receipt", as_json: bool) -> None:
    for note in receipt.notes:
        _say(note)
    _print_json(receipt.to_json()) if as_json else print(receipt.text)


def _print_json(data: Any) -> None:
    print(json.dumps(data, indent=2, default=str))


def _say(message: str) -> None:
    print(f"tunesmith: {message}", file=sys.stderr, flush=True)


def main() -> None:
    # As an exception, so that the script, the workers and the private folder go with us.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        with explained():
            app(prog_name="tunesmith")
    except TunesmithError as error:
        _say(str(error))
        sys.exit(error.exit_code)
