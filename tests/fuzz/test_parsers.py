"""Whatever a parser is given, it returns something usable or raises its own error."""

import json
import math
import random
from collections import Counter

import pytest
import sympy
import torch
from torch.utils._sympy.functions import FloatPow, FloorDiv, Max, Mod, ToFloat

from tests.fuzz.damage import CODE, FACTOR, SEED, damaged, has_code_run
from tunesmith import TunesmithError
from tunesmith.budget import parse_budget
from tunesmith.compiler.constraint import Constraint, evaluate
from tunesmith.compiler.formulas import formula_from_json, formula_to_json
from tunesmith.graph import operators
from tunesmith.handwritten.plan import Entry, KernelPlan
from tunesmith.handwritten.stored import plan_record
from tunesmith.lookup.plan import InvalidPlanError, Plan
from tunesmith.rules.registry import registered
from tunesmith.space.ranges import SizeRange, Span
from tunesmith.space.space import Branch
from tunesmith.space.variant import ATEN, Variant

A, B = sympy.symbols("s0 s1", integer=True)


def accepted(read, refusal, inputs):
    """What `read` made of those that it did not refuse. Both kinds must occur."""
    outcomes = Counter()
    for each in inputs:
        try:
            result = read(each)
        except refusal:
            outcomes["refused"] += 1
        else:
            outcomes["accepted"] += 1
            yield result
    assert len(outcomes) == 2 and not has_code_run()


def stored(data):
    return json.loads(json.dumps(data))


def test_a_damaged_plan_is_refused_or_lies_in_its_rules_spaces():
    rules = registered()
    (op, _), rule = next(each for each in rules.items() if len(each[1].axes) == 1)
    ruled = next(iter(Branch(rule.name, rule.axes, version=rule.version)))
    choices = {
        f"{op}/1": ruled.with_inner("aten.mm.default/2", ATEN),
        "aten.bmm.default/3": ATEN,
        "kernel/4": Variant.of("launch", {"XBLOCK": 64, "num_warps": 4}),
        "structure/ab+cd": Variant.of("structure", {"tiling": "flat"}),
        "flex_attention/5": Variant.of("library_attention", {"by": "cudnn"}),
    }
    span = Span((8, 3), SizeRange((2,), (64,)), SizeRange((4,), (16,)))

    def read(data):
        span, choices = Span.split_from(data)
        (plan := Plan.from_json(choices)).rewrites(rules)
        return span, plan

    data = stored(span.stored_with(Plan(choices).to_json()))
    assert read(data) == (span, Plan(choices))
    for span, plan in accepted(read, InvalidPlanError, damaged(data, 1500)):
        assert Plan.from_json(stored(plan.to_json())).key == plan.key
        assert span is None or span.seen.gap_to(span.start.low) >= 1
        for variant in (each for site, each in plan.choices.items() if site.startswith(f"{op}/")):
            assert variant == ATEN or variant.outer in Branch(
                rule.name, rule.axes, version=rule.version
            )


def test_a_damaged_kernel_plan_is_refused_or_can_be_used_and_stored_again():
    configs = tuple(Variant.of("config", {"BLOCK": n}) for n in (32, 64))
    entries = tuple(
        Entry({"n": n}, SizeRange.at((n,)), "c", "e", "task", configs, (1.0, 2.0), 3.0, "listed")
        for n in (8, 16, 32)
    )
    whole = KernelPlan({"k": 1}, {"x": "f32"}, "kernel", entries, frozenset(configs[1:]))
    for plan in accepted(KernelPlan.from_json, ValueError, damaged(stored(whole.to_json()), 1500)):
        for size in {len(entry.point) for entry in plan.entries}:
            assert all(entry in plan.entries for entry in plan.covering((12,) * size, "c"))
        record = plan_record("key", "kernel", plan.with_entries([]))
        assert len(KernelPlan.from_json(stored(record.choices)).entries) == len(plan.entries)


def test_a_damaged_name_is_no_operator_or_just_that_one():
    names = ["aten.bmm.default", "aten.name.upper", "prims.add.default", "aten._dir.append"]
    given = (name for each in damaged(names, 500) if isinstance(each, list) for name in each)
    for name in {name for name in given if isinstance(name, str)}:
        try:
            found = operators.resolve(name)
        except LookupError:
            assert name not in names[::2]
        else:
            assert isinstance(found, torch._ops.OpOverload) and str(found) == name


def test_a_damaged_formula_is_refused_or_has_a_value_of_bounded_size():
    formula = Max(FloorDiv((A + 1) * B**2, 4), Mod(A, 7)) + FloatPow(ToFloat(B), sympy.Float(0.5))
    data = stored(formula_to_json(formula))
    assert formula_from_json(data) == formula
    for expr in accepted(formula_from_json, ValueError, damaged(data, 300)):
        assert expr.free_symbols <= {A, B}
        try:
            value = evaluate(expr, {A: 2**62, B: 2**62})
        except Exception:  # the row that holds it is refused for that
            continue
        assert not isinstance(value, int) or value.bit_length() <= 256 * 64


@pytest.mark.parametrize(
    "formula",
    [
        CODE,
        ["Add", CODE, 1],
        ["Symbol", "s0"],
        ["FloatPow", "s0", 10**18],
        ["FloatPow", "s0", "s0"],
        ["FloorDiv", ["Mul", *(["Add", f"a{n}", f"b{n}"] for n in range(60))], "s0"],
        ["FloorDiv", ["Pow", ["Add", *(f"s{n}" for n in range(7))], 30], ["Add", "s0", 1]],
        ["FloorDiv", 1, 0],
        ["Mod"],
    ],
    ids=range(9),
)
def test_formulas_that_would_run_code_or_never_end_are_refused(formula):
    with pytest.raises(ValueError, match="a formula"):
        formula_from_json(formula)
    assert not has_code_run()


def test_a_constraint_means_the_same_on_numbers_on_tensors_and_over_a_range():
    chance = random.Random(SEED)

    def size(depth):
        if not depth:
            return chance.choice([A, B, sympy.Integer(chance.randint(1, 9))])
        left, right, whole = size(depth - 1), size(depth - 1), sympy.Integer(chance.randint(2, 9))
        made = [
            (sympy.Add, right),
            (sympy.Mul, right),
            (Max, right),
            (FloorDiv, whole),
            (Mod, whole),
        ]
        function, other = chance.choice(made)
        return function(left, other)

    points = [(a, b) for a in range(4, 10) for b in range(7, 11)]
    verdicts = set()
    for _ in range(40 * FACTOR):
        clause = chance.choice([sympy.Eq, sympy.Ne, sympy.Le, sympy.Gt])(size(2), size(1))
        constraint = Constraint([A, B], [clause])
        truth = [bool(clause.subs({A: a, B: b})) for a, b in points]
        assert [*map(constraint.holds, points)] == truth, clause
        assert constraint.holds_for_each(points).tolist() == truth, clause
        assert [*map(constraint.within(points[0], points[-1]).holds, points)] == truth, clause
        verdicts.update(truth)
    assert verdicts == {True, False}


def test_a_budget_is_refused_or_is_a_positive_time():
    chance = random.Random(SEED)
    parts = [*"0019.. hms-+e,_\n\0", "min", "hours", "inf", "nan", "\N{ARABIC-INDIC DIGIT TWO}"]
    parts += ["\N{SUPERSCRIPT TWO}", "9" * 100_000]
    typed = ("".join(chance.choices(parts, k=chance.randint(0, 6))) for _ in range(3000 * FACTOR))
    assert all(0 < each < math.inf for each in accepted(parse_budget, TunesmithError, typed))
