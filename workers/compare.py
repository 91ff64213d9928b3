"""The check: is a candidate as close to the reference as rounding allows?"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from tunesmith.workers.errors import TrialError
from tunesmith.workers.memory import same_bits
from tunesmith.workers.protocol import Reference, Selection

MULTIPLE = 4.0  # of stock's own error: another order of summation stays inside it
FLOOR_ULPS = 4.0  # at the worst element, for outputs that stock gets almost exactly
_VACUOUS = 0.4  # a typical error that an output of all zeros would come close to


@dataclass(frozen=True)
class Distance:
    """Errors relative to each element's size plus the typical size of the output."""

    worst: float
    typical: float  # root mean square; for integers, both are the share that differs

    def times(self, factor: float) -> "Distance":
        return Distance(self.worst * factor, self.typical * factor)

    def at_least(self, other: "Distance") -> "Distance":
        return Distance(max(self.worst, other.worst), max(self.typical, other.typical))

    def within(self, other: "Distance") -> bool:
        return self.worst <= other.worst and self.typical <= other.typical


_UNRELATED = Distance(math.inf, math.inf)


class Judge:
    """Knows the right outputs for one set of inputs, and how far off a candidate may be."""

    def __init__(
        self,
        stock: Sequence[Tensor],
        reference: Callable[[bool], Reference | None],
        epsilon: float,
        allowances: Sequence[Distance] | None = None,
        tolerance: float = 0.0,
    ) -> None:
        self._stock = [output.detach().clone() for output in stock]
        exact = reference(True)
        self._reference = exact or Reference(self._stock)
        self._require_evidence(exact is not None)
        self.stock_fault: str | None = None
        # Half of the digits: rounding alone rarely costs more.
        suspicious = math.sqrt(epsilon)
        if exact is None:
            assumed = Distance(suspicious / 4, suspicious / 32)
            errors = [assumed if s.is_floating_point() else Distance(0, 0) for s in self._stock]
        else:
            errors = self._distances(self._stock)
        self._allowed = [self._allowance(index, error) for index, error in enumerate(errors)]
        if exact is None and allowances:
            self._allowed = list(allowances)
        doubts = [index for index, error in enumerate(errors) if error.typical > suspicious]
        if doubts and (rounded := reference(False)):
            self._settle(doubts, errors, self._distances(rounded.outputs))
        for index, output in enumerate(self._stock):
            least = tolerance * output.is_floating_point()
            self._allowed[index] = self._allowed[index].at_least(Distance(least, least))
        # One such output is common: the gradient of a bias that a norm cancels is all noise.
        limits = zip(self._allowed, self._stock, strict=True)
        if all(allowed.typical > _VACUOUS for allowed, output in limits if output.numel()):
            raise TrialError(
                "inconclusive", "rounding swamps its results, so a check proves nothing"
            )

    def objection(self, outputs: Sequence[Tensor]) -> str | None:
        """Why these outputs are wrong, or None."""
        if len(outputs) != len(self._stock):
            return f"it returns {len(outputs)} outputs, not {len(self._stock)}"
        for index, (output, stock) in enumerate(zip(outputs, self._stock, strict=True)):
            if (output.dtype, output.shape) != (stock.dtype, stock.shape):
                return (
                    f"output {index} is {output.dtype} {list(output.shape)}, "
                    f"not {stock.dtype} {list(stock.shape)}"
                )
            distance = self._distance(index, output)
            if not distance.within(self._allowed[index]):
                return self._describe(index, distance)
        return None

    def _settle(self, doubts: list[int], stock: list[Distance], rounded: list[Distance]) -> None:
        """Stock is far off: blame it only where plain arithmetic does much better."""
        for index in doubts:
            if not math.isfinite(min(stock[index].worst, rounded[index].worst)):
                raise TrialError(
                    "inconclusive", "its own precision overflows, so a check proves nothing"
                )
            fair = self._allowance(index, rounded[index])
            if stock[index].typical > MULTIPLE * fair.typical:
                self._allowed[index] = fair
                self.stock_fault = self._describe(index, stock[index])

    def _allowance(self, index: int, error: Distance) -> Distance:
        if selection := self._reference.selections.get(index):
            ulp = selection.epsilon
        else:
            stock = self._stock[index]
            ulp = torch.finfo(stock.dtype).eps if stock.is_floating_point() else 0.0
        floor = Distance(FLOOR_ULPS * ulp, ulp)
        # An unbounded error says nothing about rounding, and must not allow everything.
        return error.times(MULTIPLE).at_least(floor) if math.isfinite(error.worst) else floor

    def _require_evidence(self, exact: bool) -> None:
        # Without a reference, NaN marks memory that the baseline leaves unwritten on purpose.
        needed = 0.5 if exact else 0.0
        outputs = self._reference.outputs
        total = sum(output.numel() for output in outputs)
        numbers = total - sum(int(output.isnan().sum()) for output in outputs)
        if numbers <= needed * total:
            raise TrialError(
                "inconclusive", "the reference is mostly NaN or empty, so it proves nothing"
            )

    def _distances(self, outputs: Sequence[Tensor]) -> list[Distance]:
        return [self._distance(index, output) for index, output in enumerate(outputs)]

    def _distance(self, index: int, output: Tensor) -> Distance:
        expected = self._reference.outputs[index]
        if expected.numel() == 0:
            return Distance(0, 0)
        if selection := self._reference.selections.get(index):
            return _selection_distance(output, expected, selection)
        if output.is_floating_point():
            return self._float_distance(index, output.detach())
        differing = float((output != expected).double().mean())
        return Distance(differing, differing)

    def _float_distance(self, index: int, output: Tensor) -> Distance:
        return float_distance(output, self._reference.outputs[index])

    def _describe(self, index: int, distance: Distance) -> str:
        if not math.isfinite(distance.worst):
            picks = index in self._reference.selections
            what = "invalid or misplaced indices" if picks else "NaN or infinity in other places"
            return f"output {index} differs from the reference: it has {what}"
        allowed = self._allowed[index]
        return (
            f"output {index} differs from the reference by {distance.worst:.2g} at worst and "
            f"{distance.typical:.2g} typically, where rounding explains {allowed.worst:.2g} "
            f"and {allowed.typical:.2g}"
        )


class CoarseJudge(Judge):
    """For special values and tiny tensors, where stock's error says little about rounding.

    Half of the digits must be right. Where stock and the reference disagree on what is NaN or
    infinite, either will do.
    """

    def __init__(
        self,
        stock: Sequence[Tensor],
        reference: Reference | None,
        epsilon: float,
        *,
        has_infinities: bool,
        least_size: float = 0.0,
    ) -> None:
        self._stock = [output.detach().clone() for output in stock]
        self._reference = reference or Reference(self._stock)
        self._has_infinities = has_infinities
        self._least_size = least_size
        half_digits = Distance(math.sqrt(epsilon), math.sqrt(epsilon))
        self._allowed = [
            self._allowance(index, error).at_least(half_digits.times(output.is_floating_point()))
            for index, output in enumerate(self._stock)
            for error in [Judge._distance(self, index, output)]
        ]

    def _distance(self, index: int, output: Tensor) -> Distance:
        if not output.is_floating_point() and torch.equal(output, self._stock[index]):
            return Distance(0, 0)
        return super()._distance(index, output)

    def _float_distance(self, index: int, output: Tensor) -> Distance:
        expected, as_stock = self._reference.outputs[index], _kind(self._stock[index])
        excused = (as_stock != _kind(expected)) & (_kind(output) == as_stock)
        if self._has_infinities:  # this NaN came of two of them, in the reference's own order
            excused |= expected.isnan() & output.double().isinf()
        expected = torch.where(excused, output.double(), expected.double())
        return float_distance(output, expected, self._least_size)


def disagreement(output: Tensor, expected: Tensor, allowed: Distance) -> str | None:
    """How it differs, if by more than this. Integers must be equal."""
    if same_bits(output, expected):  # one pass, where a distance takes twenty
        return None
    if not output.is_floating_point():
        differing = int((output != expected).sum())
        return f"differs in {differing} of {output.numel()} elements" if differing else None
    distance = float_distance(output, expected)
    if distance.within(allowed):
        return None
    if math.isfinite(distance.worst):
        return f"differs by {distance.worst:.2g} at worst and {distance.typical:.2g} typically"
    return "has NaN, infinity or unwritten elements in other places"


def _kind(values: Tensor) -> Tensor:
    """0 for a number, 1 or -1 for an infinity, and 2 for NaN."""
    wide = values if values.itemsize > 1 else values.float()
    return wide.isposinf().char() - wide.isneginf().char() + 2 * wide.isnan().char()


def float_distance(output: Tensor, expected: Tensor, least_size: float = 0.0) -> Distance:
    if same_bits(output, expected):  # one pass, where a distance takes twenty
        return Distance(0, 0)
    errors = relative_errors(output, expected, output.dtype, least_size)
    if not bool(errors.isfinite().all()):
        return _UNRELATED
    return Distance(float(errors.max()), float(errors.square().mean().sqrt()))


def relative_errors(
    output: Tensor, expected: Tensor, dtype: torch.dtype, least_size: float = 0.0
) -> Tensor:
    limits = torch.finfo(dtype)
    actual, expected = output.double(), expected.double()
    # What is too large for the output's type may come out as infinity.
    overflowed = actual.isinf() & (expected * actual.sign() >= limits.max * (1 - limits.eps))
    same = (actual == expected) | (actual.isnan() & expected.isnan()) | overflowed
    size = expected.abs()
    ordinary = size < limits.max / 4  # masks hold huge values, which would hide all other errors
    typical = torch.where(ordinary, size, 0).sum() / ordinary.sum().clamp(min=1)
    scale = size + (typical + max(least_size, limits.tiny))
    return torch.where(same, 0, (actual - expected).abs() / scale)


def _selection_distance(indices: Tensor, expected: Tensor, selection: Selection) -> Distance:
    source, dim = selection.source, selection.dim
    if dim is None or source.dim() == 0:
        source, dim = source.flatten(), 0
    shape = list(source.shape)
    shape[dim] = -1
    indices, expected = indices.reshape(shape), expected.reshape(shape)
    in_range = (indices >= 0) & (indices < source.shape[dim])
    repeated = indices.sort(dim).values.diff(dim=dim) == 0
    if not bool(in_range.all()) or bool(repeated.any()):
        return _UNRELATED
    picked, best = source.gather(dim, indices), source.gather(dim, expected)
    tied = (picked == best) | (picked.isnan() & best.isnan())
    if selection.first_of_ties and bool((tied & (indices != expected)).any()):
        return _UNRELATED
    return float_distance(picked.double(), best)
