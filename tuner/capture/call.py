"""Capturing one call in this process."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tunesmith.capture.recorder import Recorder
from tunesmith.capture.workload import Workload
from tunesmith.compiler import hook
from tunesmith.compiler.compilation import is_compiled
from tunesmith.compiler.export import Export
from tunesmith.errors import TunesmithError
from tunesmith.rules.registry import registered


def capture_call(
    function: Callable[..., Any] | torch.export.ExportedProgram,
    inputs: Sequence[Any],
    compile_arguments: dict[str, Any],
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
    return capture_calls(name, lambda: function(*inputs))


def _capture_export(
    program: torch.export.ExportedProgram, inputs: Sequence[Any], arguments: dict[str, Any]
) -> Workload:
    if inputs or program.example_inputs is None or arguments.keys() - {"options"}:
        raise TunesmithError(
            "An exported program is tuned with its own example inputs, and takes only options=."
        )
    export, recorder = Export.unbuilt(program, arguments.get("options") or {}), Recorder()
    recorder(export)
    return _workload(export.name, recorder)


def capture_calls(name: str, program: Callable[[], object]) -> Workload:
    recorder = Recorder()
    hook.forget_compiled_code()
    previous = hook.set_handler("capture", recorder)
    try:
        program()
    finally:
        hook.set_handler("capture", previous)
        hook.forget_compiled_code()
    return _workload(name, recorder)


def _workload(name: str, recorder: Recorder) -> Workload:
    graphs = [
        graph.used(recorder.calls[key], True, recorder.seen.get(key))
        for key, graph in recorder.graphs.items()
    ]
    if not graphs:
        raise TunesmithError(f"{name} gave Inductor nothing to compile, so nothing can be tuned.")
    return Workload(name, graphs, registered())
