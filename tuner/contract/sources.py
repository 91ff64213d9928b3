"""Where cases come from: PyTorch's OpInfo samples, and generators for what those lack."""

import functools
import itertools
import random
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

import torch

from tunesmith.compiler.opinfo import op_infos
from tunesmith.contract import gaps, rows, windows
from tunesmith.contract.case import Case, Generator
from tunesmith.contract.variations import SIZES, resized

_GENERATORS: list[Generator] = [gaps.cases, rows.cases, windows.cases]
_NEAREST_NAMES = 30  # OpInfo names what users call, such as conv2d for convolution
_PROBES = 8  # samples of each, to see whether it reaches the operator
_MOST_SOURCES = 6
_RESIZINGS = 12  # for each size


def cases_for(op: str, device: str) -> list[Case]:
    """Cases that call `op`."""
    chance = random.Random(0)
    samples = [case for name in _sources(op, device) for case in _samples(name, device)]
    samples = [case for case in samples if case.calls(op)]
    picks = [(chance.choice(samples), size) for size in SIZES * _RESIZINGS if samples]
    stretched = [resized(case, size, chance) for case, size in picks if _is_safe(op, case, size)]
    generated = [case for case, ops in _generated(device) if op in ops]
    return [*samples, *filter(None, stretched), *generated]


def _is_safe(op: str, case: Case, size: int) -> bool:
    """Eager crashes on an empty attention or batch norm, and on a window wholly in its padding."""
    if "max_pool" in op:
        dilation = int(torch.tensor(case.kwargs.get("dilation", 1)).max())
        return dilation == 1 or size > dilation
    return size > 0 or not ("attention" in op or "batch_norm" in op)


def _sources(op: str, device: str) -> list[str]:
    stem = op.split(".")[1].removesuffix("_backward").strip("_")

    def likeness(name: str) -> float:
        return SequenceMatcher(None, stem, name.removeprefix("nn.functional.")).ratio()

    nearest = sorted(op_infos(), key=likeness, reverse=True)[:_NEAREST_NAMES]
    reaching = (name for name in nearest if op in _operators_of(name, device))
    return list(itertools.islice(reaching, _MOST_SOURCES))


@functools.cache
def _operators_of(name: str, device: str) -> set[str]:
    samples = _samples(name, device)
    return {op for case in samples[:: len(samples) // _PROBES + 1] for op in case.operators()}


@functools.cache
def _samples(name: str, device: str) -> list[Case]:
    info: Any = op_infos()[name]
    if not info.supports_dtype(torch.float32, device) or name.startswith("jiterator"):
        return []
    samples = info.sample_inputs(device, torch.float32)
    return [Case(info.op, (sample.input, *sample.args), sample.kwargs) for sample in samples]


@functools.cache
def _generated(device: str) -> list[tuple[Case, set[str]]]:
    def cases() -> Iterator[Case]:
        for generate in _GENERATORS:
            torch.manual_seed(0)
            yield from generate(random.Random(0))

    moved = [case.mapped(lambda tensor: tensor.to(device)) for case in cases()]
    return [(case, case.operators()) for case in moved]
