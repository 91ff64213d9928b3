"""The layers of a graph's choices, outermost first: each changes what the next one sees."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from tunesmith.compiler.options import generates_triton
from tunesmith.coordinator.decompositions import decomposition_layer
from tunesmith.coordinator.launches import launch_layer
from tunesmith.coordinator.services import Services
from tunesmith.coordinator.structures import structure_layer
from tunesmith.coordinator.subject import Subject
from tunesmith.coordinator.task import Use


@dataclass(frozen=True)
class Layer:
    find_uses: Callable[[Services, Subject], Awaitable[list[Use]]]
    weight: int  # its claim on the budget; the largest gains have been in the outer layers


DECOMPOSITION = Layer(decomposition_layer, 4)
STRUCTURE = Layer(structure_layer, 2)
LAUNCH = Layer(launch_layer, 1)


def layers_of(subject: Subject) -> list[Layer]:
    options = subject.captured.options
    benchmarks = options.get("max_autotune") or options.get("max_autotune_gemm")
    has_pins = benchmarks or generates_triton(subject.captured.target.device, options)
    return [DECOMPOSITION, STRUCTURE, LAUNCH] if has_pins else [DECOMPOSITION, STRUCTURE]
