"""Running a program on known inputs, for the judges of one problem."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from tunesmith.devices import device_type
from tunesmith.workers import memory
from tunesmith.workers.compare import CoarseJudge, Judge
from tunesmith.workers.inputs import SavedInputs
from tunesmith.workers.protocol import Problem, Program, Reference, SpecialCase

_SEED = 1  # timing has other values, so what it leaves in memory is never right
_SPARE_SHARE = 1 / 64  # of the device's free memory, for a copy of outputs that have passed


class Checker:
    """If cramped, it judges on the host, and holds nothing on the device between checks."""

    def __init__(self, problem: Problem, stock: Program, *, is_cramped: bool) -> None:
        self.seconds = 0.0  # spent on checks
        self._problem = problem
        self._stock = stock
        self._is_cramped = is_cramped
        self._inputs = SavedInputs(problem.inputs(_SEED), problem.device, on_host=is_cramped)
        self._special_judges: dict[str, CoarseJudge | None] = {}
        with self._outputs_of(stock) as outputs:
            allowances = getattr(problem, "allowances", None)
            tolerance = getattr(problem, "tolerance", 0.0)
            self._judge = Judge(outputs, self._reference, problem.epsilon, allowances, tolerance)
            size = sum(output.nbytes for output in outputs)
        self.stock_fault = self._judge.stock_fault
        # Most launches of one kernel round alike, and comparing bits is far cheaper than judging.
        self._passed: Sequence[Tensor] = ()
        self._remembers = size < _SPARE_SHARE * memory.free_bytes(problem.device)

    def objection(self, program: Program) -> str | None:
        with self._counting(), self._outputs_of(program) as outputs:
            if 0 < len(self._passed) == len(outputs) and all(
                map(memory.same_bits, outputs, self._passed)
            ):
                return None
            objection = self._judge.objection(outputs)
            if self._remembers and not objection:
                memory.poison(self._passed)  # the next outputs may be given this memory
                self._passed = [output.detach().clone() for output in outputs]
            return objection

    def special_objection(self, program: Program) -> str | None:
        with self._counting():
            for case in self._problem.special_cases:
                if case.name not in self._special_judges:
                    self._special_judges[case.name] = self._judge_of(case)
                if judge := self._special_judges[case.name]:
                    with self._outputs_of(program, case) as outputs:
                        if objection := judge.objection(outputs):
                            return f"with {case.name} in its inputs, {objection}"
        return None

    def _judge_of(self, case: SpecialCase) -> CoarseJudge | None:
        try:
            exact = self._reference(True, case)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:
            return None  # the operator refuses such values, as a Cholesky factor does
        with self._outputs_of(self._stock, case) as outputs:
            epsilon = self._problem.epsilon
            return CoarseJudge(outputs, exact, epsilon, has_infinities=case.has_infinities)

    def _reference(self, exact: bool, case: SpecialCase | None = None) -> Reference | None:
        inputs = self._problem.inputs(_SEED)  # its own, since it may keep views of them
        if case:
            case.alter(inputs)
        reference = self._problem.reference(inputs, exact=exact)
        if not (reference and self._is_cramped):
            return reference
        selections = {i: replace(s, source=s.source.cpu()) for i, s in reference.selections.items()}
        return replace(reference, outputs=_on_host(reference.outputs), selections=selections)

    @contextmanager
    def _outputs_of(
        self, program: Program, case: SpecialCase | None = None
    ) -> Iterator[Sequence[Tensor]]:
        inputs = self._inputs.restored()
        try:
            if case:
                with torch.no_grad():  # an earlier program may have asked for their gradients
                    case.alter(inputs)
            outputs = program(inputs)
            device_type(self._problem.device).synchronize()
            if self._is_cramped:
                copies = _on_host(outputs)
                memory.poison(outputs)
                outputs = copies
        finally:
            if self._is_cramped:
                self._inputs.vacate()
        yield outputs
        memory.poison(outputs)

    @contextmanager
    def _counting(self) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self.seconds += time.perf_counter() - started


def _on_host(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor.detach().to("cpu", copy=True) for tensor in tensors]
