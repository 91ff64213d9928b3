import itertools

import pytest

from tunesmith.compiler.fakes import Symbols

POINTS = list(itertools.product(range(2, 40), (2, 3, 8, 17)))


@pytest.mark.parametrize(
    "condition",
    [
        lambda n, k: n >= 2 * k + 1,
        lambda n, k: n % k == 0 and n // k < 5,
        lambda n, k: (n + k - 1) // k * k != n + 1,
        lambda n, k: (n > 30) | (n * k < 200),
    ],
)
def test_a_condition_is_written_once_and_means_the_same_three_ways(condition):
    symbols = Symbols((24, 8))
    assert condition(*symbols.numbers)
    constraint, expected = symbols.assumed, [bool(condition(*point)) for point in POINTS]
    assert [constraint.holds(point) for point in POINTS] == expected
    assert constraint.holds_for_each(POINTS).tolist() == expected
    left = constraint.within((20, 3), (39, 8))
    for (n, k), holds in zip(POINTS, expected, strict=True):
        assert left.holds((n, k)) == holds or not (n >= 20 and 3 <= k <= 8)


def test_what_a_range_proves_is_not_checked_again():
    symbols = Symbols((24, 8))
    assert symbols.numbers[0] >= 2 * symbols.numbers[1]
    assert symbols.assumed.within((20, 3), (39, 8)).clauses == []
    assert len(symbols.assumed.within((10, 3), (39, 8)).clauses) == 1
