import math

import pytest
import torch

from tunesmith.workers.compare import Judge
from tunesmith.workers.errors import TrialError
from tunesmith.workers.protocol import Reference, Selection

EPSILON = torch.finfo(torch.float32).eps


def judge(stock, exact, rounded=None, selection=None):
    def reference(is_exact):
        chosen = exact if is_exact or rounded is None else rounded
        return None if exact is None else Reference([chosen], {0: selection} if selection else {})

    return Judge([stock], reference, EPSILON)


@pytest.fixture
def product():
    a, b = torch.randn(40, 64), torch.randn(64, 40)
    return a, b, judge(a @ b, a.double() @ b.double())


def test_another_order_of_summation_passes(product):
    a, b, judged = product
    assert judged.objection([(a[..., None] * b).flip(1).sum(1)]) is None
    assert judged.stock_fault is None


@pytest.mark.parametrize(
    "spoil",
    [
        lambda a, b: a.half().float() @ b,
        lambda a, b: (a @ b) * 1.00001,
        lambda a, b: (a @ b).index_fill(0, torch.tensor(39), 0),
        lambda a, b: (a @ b).index_fill(0, torch.tensor(0), math.nan),
        lambda a, b: (a @ b).double(),
        lambda a, b: (a @ b)[:-1],
    ],
)
def test_lower_precision_and_wrong_elements_do_not(product, spoil):
    a, b, judged = product
    assert "output 0" in judged.objection([spoil(a, b)])


def test_huge_mask_values_hide_no_error_elsewhere():
    stock = torch.cat([torch.randn(10), torch.full((90,), torch.finfo(torch.float32).min)])
    assert judge(stock, stock.double()).objection([stock + 0.01])


def test_nan_and_infinity_must_stay_where_they_are():
    stock = torch.tensor([1, 2, 3, math.nan, math.inf])
    judged = judge(stock, stock.double())
    assert judged.objection([stock.clone()]) is None
    assert judged.objection([torch.tensor([1, 2, 3, 0, math.inf])])
    assert judged.objection([torch.tensor([1, 2, 3, math.nan, -math.inf])])


def test_integers_are_exact():
    stock = torch.arange(10_000)
    assert judge(stock, stock).objection([stock.index_fill(0, torch.tensor(5), 6)])


@pytest.mark.parametrize(
    ("picks", "first_of_ties", "passes"),
    [
        ([1, 3], False, True),
        ([3, 1], False, True),
        ([3, 1], True, False),
        ([1, 1], False, False),
        ([1, 2], False, False),
        ([1, 9], False, False),
    ],
)
def test_indices_may_differ_only_in_ties_that_the_operator_leaves_open(
    picks, first_of_ties, passes
):
    best = torch.tensor([1, 3])
    selection = Selection(torch.tensor([0.0, 5, 4, 5]).double(), 0, first_of_ties, 0.0)
    objection = judge(best, best, selection=selection).objection([torch.tensor(picks)])
    assert (objection is None) == passes


def test_wrong_stock_is_named_and_sets_no_standard():
    right = torch.randn(100)
    judged = judge(right * 2, right.double(), rounded=right)
    assert "differs from the reference" in judged.stock_fault
    assert judged.objection([right]) is None
    assert judged.objection([right * 2])


def test_stock_is_not_blamed_for_a_sum_that_cancels():
    sound = torch.randn(100)

    def outputs(noise):
        return [sound, torch.randn(100) * noise]

    judged = Judge(
        outputs(1e-6), lambda exact: Reference(outputs(1e-15 if exact else 1e-6)), EPSILON
    )
    assert judged.stock_fault is None
    assert judged.objection(outputs(1e-6)) is None
    assert judged.objection(outputs(1e-3))


def test_results_that_are_all_noise_prove_nothing():
    with pytest.raises(TrialError, match="proves nothing"):
        judge(torch.randn(100), torch.randn(100).double(), rounded=torch.randn(100))


def test_a_reference_that_is_mostly_nan_proves_nothing():
    stock = torch.tensor([1.0, math.nan, math.nan])
    with pytest.raises(TrialError, match="proves nothing"):
        judge(stock, stock.double())


def test_with_no_reference_stock_stands_in():
    stock = torch.randn(100)
    assert judge(stock, None).objection([stock * (1 + 3 * EPSILON)]) is None
    assert judge(stock, None).objection([stock * 1.001])
