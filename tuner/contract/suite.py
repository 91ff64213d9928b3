"""Running a rule, uncompiled, on every case for its operators."""

import functools
import random
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from tunesmith.compiler.fakes import shared_fake_mode
from tunesmith.compiler.lowering import as_decomposed
from tunesmith.compiler.opinfo import Call
from tunesmith.compiler.primitives import conformed, results_of
from tunesmith.contract.case import REFUSALS, Case, map_tensors, tensors_in
from tunesmith.contract.sources import cases_for
from tunesmith.contract.variations import DTYPES, relaid, retyped
from tunesmith.errors import TunesmithError
from tunesmith.graph import operators
from tunesmith.graph.ir import GETITEM, INPUT, Graph, Node, Ref
from tunesmith.graph.reference import reference
from tunesmith.graph.site import Site
from tunesmith.graph.spec import TensorSpec, coarsest_epsilon, storage_of
from tunesmith.graph.special import must_be_finite, special_cases
from tunesmith.rules.registry import Rule, registered
from tunesmith.space.variant import Variant
from tunesmith.workers.compare import CoarseJudge
from tunesmith.workers.errors import describe
from tunesmith.workers.protocol import SpecialCase

_VARIATIONS = 60  # of type, layout and values, for each operator
_LEAST_SIZE = 0.1  # samples hold numbers near 1, so a result far below that is what cancelled


def check_rule(
    function: Callable[..., Any], *examples: Sequence[Any], device: str = "cpu", seed: int = 0
) -> int:
    """Check a function that `@tunesmith.rule` has decorated, and return the number of checks.

    Each example is the arguments for one call of its operator, to add to the suite's own.
    Raises TunesmithError at the first wrong result, or if the rule declines every case.
    """
    return _check_all(function, examples, device, seed, None)


def check_as_on_gpu(function: Callable[..., Any], *examples: Sequence[Any]) -> int:
    """Check a rule for GPUs on a CPU, wherever it would accept the same call on a GPU.

    This covers its tensor algebra, and none of the kernels that it would have on a GPU.
    """
    return _check_all(function, examples, "cpu", 0, "cuda")


def _check_all(
    function: Callable[..., Any],
    examples: Sequence[Sequence[Any]],
    device: str,
    seed: int,
    posing_as: str | None,
) -> int:
    rules = [rule for rule in registered().values() if rule.function is function]
    if not rules:
        raise TunesmithError(f"{function!r} is not a rule. Decorate it with @tunesmith.rule.")
    with torch.random.fork_rng(), warnings.catch_warnings(action="ignore"):
        checks = sum(sum(_checks(rule, examples, device, seed, posing_as)) for rule in rules)
    if not checks:
        raise TunesmithError(
            f"The rule {rules[0].name} declined every case on {device}. Pass check_rule the "
            "arguments of a call that it accepts."
        )
    return checks


def _checks(
    rule: Rule, examples: Iterable[Sequence[Any]], device: str, seed: int, posing_as: str | None
) -> Iterator[bool]:
    own = [Case(operators.resolve(rule.op), example) for example in examples]
    cases = [*_recorded(rule.op, device), *((case, case.calls(rule.op)) for case in own)]
    torch.manual_seed(seed)
    chance = random.Random(seed)
    accepted = []
    for case, calls in cases:
        checked = [_check(rule, call, None, chance, posing_as) for call in calls]
        accepted += [case] * any(checked)
        yield from checked
    # A rule for half precision alone has accepted nothing yet.
    pool = accepted or [case for case, _ in cases]
    for turn in range(_VARIATIONS * (1 if accepted else 4) if pool else 0):
        case = relaid(retyped(chance.choice(pool), DTYPES[turn % len(DTYPES)]), chance)
        special = chance.choice([None, *special_cases(chance.getrandbits(32))])
        for call in case.calls(rule.op, special):
            yield _check(rule, call, special, chance, posing_as)


@functools.lru_cache(maxsize=8)
def _recorded(op: str, device: str) -> list[tuple[Case, list[Call]]]:
    torch.manual_seed(0)
    return [(case, case.calls(op)) for case in cases_for(op, device)]


def _check(
    rule: Rule,
    call: Call,
    special: SpecialCase | None,
    chance: random.Random,
    posing_as: str | None,
) -> bool:
    """Check one of its variants. False if it declines."""
    variants = list(rule.branch(*(_moved(call, posing_as) if posing_as else call)))
    if not variants:
        return False
    variant = chance.choice(variants)
    for tensor in must_be_finite(rule.op, *call):
        storage_of(tensor).nan_to_num_(1, 1, -1)
    try:
        expected = results_of(operators.resolve(rule.op), *call[0], **call[1])
    except REFUSALS:
        return False  # no compile could hold this call
    try:
        objection = _objection(rule, variant, call, expected, special)
    except Exception as error:
        raise _failure(rule, variant, call, special, f"it raises {describe(error)}") from error
    if isinstance(objection, str):
        raise _failure(rule, variant, call, special, objection)
    return objection is None


def _moved(call: Call, device: str) -> Any:
    with shared_fake_mode():
        return map_tensors(
            call, lambda t: torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device=device)
        )


def _objection(
    rule: Rule, variant: Variant, call: Call, expected: Any, special: SpecialCase | None
) -> Any:
    """Why it is wrong; None if it is right; or NotImplemented."""
    args, kwargs = call
    inputs = tensors_in(call)
    versions = [tensor._version for tensor in inputs]
    result = rule.function(*args, **kwargs, **variant.params)
    if result is NotImplemented:
        return result
    if versions != [tensor._version for tensor in inputs]:
        return "it changes an argument"
    results = _as_list(conformed(expected, result))
    eager = _as_list(operators.resolve(rule.op)(*args, **kwargs))
    # Eager also returns gradients that nobody asked for, and statistics that nobody reads.
    places = [
        place
        for place, (ours, theirs) in enumerate(zip(results, eager, strict=True))
        if isinstance(ours, Tensor) and isinstance(theirs, Tensor) and ours.shape == theirs.shape
    ]
    outputs = [results[place] for place in places]
    for place in places:
        if _strides(results[place]) != _strides(wanted := _as_list(expected)[place]):
            return f"output {place} cannot be given the strides {wanted.stride()}"
    graph = _graph_of(rule.op, call, expected, places)
    exact = reference(graph, inputs, outputs[0].device.type, exact=True) if outputs else None

    def objection_beside(stock: list[Any]) -> str | None:
        return CoarseJudge(
            [stock[place].to(results[place].dtype) for place in places],
            exact,
            coarsest_epsilon(filter(None, map(TensorSpec.of, [*inputs, *outputs]))),
            has_infinities=bool(special and special.has_infinities),
            least_size=_LEAST_SIZE,
        ).objection(outputs)

    objection = objection_beside(eager)
    if objection and special:  # on which Inductor and eager may differ, and either will do
        with suppress(*REFUSALS):
            compiled = as_decomposed(operators.resolve(rule.op), args, kwargs)
            if compiled is not NotImplemented and not objection_beside(_as_list(compiled)):
                return None
    return objection


def _as_list(result: Any) -> list[Any]:
    return list(result) if isinstance(result, list | tuple) else [result]


def _strides(tensor: Tensor) -> list[int]:
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return [step for size, step in steps if size > 1 and tensor.numel()]


def _graph_of(op: str, call: Call, expected: Any, places: list[int]) -> Graph:
    nodes: list[Node] = []

    def add(node: Node) -> Ref:
        nodes.append(node)
        return Ref(len(nodes) - 1)

    args, kwargs = map_tensors(call, lambda tensor: add(Node(INPUT, TensorSpec.of(tensor))))
    specs = tuple(map(TensorSpec.of, _as_list(expected)))
    is_single = isinstance(expected, Tensor)
    site = add(Node(op, specs[0] if is_single else specs, list(args), dict(kwargs)))
    refs = [site if is_single else add(Node(GETITEM, specs[at], [site, at])) for at in places]
    return Graph(tuple(nodes), tuple(ref.index for ref in refs))


def _failure(
    rule: Rule, variant: Variant, call: Call, special: SpecialCase | None, why: str
) -> TunesmithError:
    def described(tensor: Tensor) -> str:
        return f"{TensorSpec.of(tensor)} strides {tensor.stride()}"

    named = Site(rule.op, *map_tensors(call, described)).arguments
    arguments = ", ".join(f"{name}={value}" for name, value in named.items())
    values = f", with {special.name}" if special else ""
    return TunesmithError(
        f"The rule {variant} is wrong for {operators.short_name(rule.op)}({arguments}){values}: "
        f"{why}."
    )
