import math

import pytest

from tunesmith import TunesmithError
from tunesmith.budget import parse_budget


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [
        ("90s", 90),
        ("10m", 600),
        ("2h", 7200),
        (" 1.5 Hours ", 5400),
        ("1h30m", 5400),
        ("2 min", 120),
        ("45", 45),
        (0.5, 0.5),
        (None, math.inf),
    ],
)
def test_budgets_are_read_as_people_type_them(typed, seconds):
    assert parse_budget(typed) == seconds


@pytest.mark.parametrize("typed", ["", "soon", "0s", "-5m", "5ms", "1,5h", "1h30", "nan", True])
def test_anything_else_is_refused(typed):
    with pytest.raises(TunesmithError, match="not a length of time"):
        parse_budget(typed)
