import pickle
import sys

import pytest
import torch

import tunesmith
from tunesmith.rules.registry import registered


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_a_rule_and_its_helper_may_be_annotated_with_names_that_are_never_imported():
    def helper(a: Tensor) -> Tensor:  # noqa: F821
        return a

    @tunesmith.rule(torch.ops.aten.bmm)
    def annotated(a: Tensor, b: Tensor) -> Tensor:  # noqa: F821
        return helper(a) @ b

    shipped = pickle.loads(pickle.dumps(registered()["aten.bmm.default", "annotated"]))
    assert shipped.function(torch.ones(1, 1, 2), torch.ones(1, 2, 1)) == 2
