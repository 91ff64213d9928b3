"""Capturing one call in this process."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tunesmith.capture.announcements import Announce
from tunesmith.capture.handler import Capturing
from tunesmith.capture.workload import Workload
from tunesmith.compiler import hook
from tunesmith.compiler.compilation import is_compiled
from tunesmith.compiler.export import Export
from tunesmith.errors import TunesmithError
from tunesmith.handwritten.captured import used
from tunesmith.rules.registry import registered


def capture_call(
    function: Callable[..., Any] | torch.export.ExportedProgram,
    inputs: Sequence[Any],
    compile_arguments: dict[str, Any],
    *,
    widen: bool = False,
    announce: Announce = lambda _: None,
) -> Workload:
    """Outputs that require gradients are taken to get them."""
    if isinstance(function, torch.export.ExportedProgram):
        return _capture_export(function, inputs, compile_arguments)
    if not callable(function):
        raise TunesmithError(f"tune() needs a function or a module first, not {type(function)}.")
    name = getattr(function, "__name__", type(function).__name__)
    if not is_compiled(function):
        function = torch.compile(function, **compile_arguments)
    elif compile_arguments:
        raise TunesmithError(f"{name} is compiled already, so it takes no torch.compile arguments.")
    return capture_calls(name, lambda: function(*inputs), widen=widen, announce=announce)


def _capture_export(
    program: torch.export.ExportedProgram, inputs: Sequence[Any], arguments: dict[str, Any]
) -> Workload:
    if inputs or program.example_inputs is None or arguments.keys() - {"options"}:
        raise TunesmithError(
            "An exported program is tuned with its own example inputs, and takes only options=."
        )
    export, capturing = Export.unbuilt(program, arguments.get("options") or {}), Capturing()
    capturing(export)
    return _workload(export.name, capturing)


def capture_calls(
    name: str,
    program: Callable[[], object],
    *,
    widen: bool = False,
    announce: Announce = lambda _: None,
) -> Workload:
    capturing = Capturing(widen=widen, announce=announce)
    hook.forget_compiled_code()
    previous = hook.set_handler("capture", capturing)
    try:
        program()
    finally:
        hook.set_handler("capture", previous)
        hook.forget_compiled_code()
        if capturing.kernels_so_far and previous is None:
            capturing.kernels_so_far.close()
    return _workload(name, capturing)


def _workload(name: str, capturing: Capturing) -> Workload:
    recorder, kernels = capturing.graphs, capturing.kernels_so_far
    launches = used(kernels.launches, [kernels.usage]) if kernels else []
    graphs = [
        graph.used(recorder.calls[key], True, recorder.seen.get(key))
        for key, graph in recorder.graphs.items()
    ]
    if not (graphs or launches):
        raise TunesmithError(
            f"{name} gave Inductor nothing to compile and launched no autotuned Triton kernel, "
            "so nothing can be tuned."
        )
    return Workload(name, graphs, registered(), launches, capturing.widen)
