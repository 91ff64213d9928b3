"""The Python interface."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tunesmith.compiler import hook

if TYPE_CHECKING:
    from torch.export import ExportedProgram

    from tunesmith.report.result import Result

Location = str | os.PathLike[str] | None


def enable(db: Location = None) -> None:
    """From now on, torch.compile and autotuned Triton kernels apply the stored plans.

    They are in `db`, TUNESMITH_DB or the default database. Functions that were compiled before
    compile again on their next call.
    """
    from tunesmith.lookup.service import Lookup
    from tunesmith.lookup.warning import allow_warning_again

    current = hook.handler("lookup")
    if not (isinstance(current, Lookup) and db in (None, current.location)):
        allow_warning_again()
        _replace_lookup(Lookup(db))


def disable() -> None:
    """From now on, torch.compile gives stock code, also for functions that it compiled before."""
    if hook.handler("lookup"):
        _replace_lookup(None)


def _replace_lookup(lookup: hook.Handler | None) -> None:
    if withdraw := getattr(hook.set_handler("lookup", lookup), "withdraw", None):
        withdraw()
    hook.forget_compiled_code()


def tune(
    fn: "Callable[..., Any] | ExportedProgram",
    /,
    *example_inputs: Any,
    budget: str | float | None = None,
    db: Location = None,
    ray: str | None = None,
    widen: bool = False,
    sampler: str | None = None,
    **compile_arguments: Any,
) -> "Result":
    """Call `fn` once under torch.compile, tune what that compiles, and store the plans.

    `compile_arguments`, such as `mode=`, go to torch.compile; a plan holds for those alone.
    Autotuned Triton kernels that it launches are tuned too, over more block sizes with `widen`;
    `disable=True` calls `fn` uncompiled, and so tunes only those.
    An exported program is tuned for AOTInductor, with `options=` as its `inductor_configs`.
    Raises TunesmithError for bad input. The result prints as a table.
    """
    from tunesmith.capture.call import capture_call
    from tunesmith.coordinator.process import job_apart
    from tunesmith.coordinator.settings import Settings
    from tunesmith.errors import explained

    with explained():
        settings = Settings.checked(db, ray, budget, sampler)
        with job_apart(settings) as job:
            workload = capture_call(
                fn, example_inputs, compile_arguments, widen=widen, announce=job.announce
            )
            return job.run(workload)
