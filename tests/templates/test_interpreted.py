"""The numbers that our kernels give, in the simulation under Triton's interpreter."""

import pytest

from tests.support import ROOT, SIMULATED_TRITON, python, succeeded

pytest.importorskip("triton")


def test_tails_strides_infinities_and_dynamic_sizes_match_float64(db):
    succeeded(python(ROOT / "tests/templates/interpreted.py", db, env=SIMULATED_TRITON))
