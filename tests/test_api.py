import pytest
import torch

import tunesmith
from tests.support import generated_code

ATEN_CALL = "= torch.ops.aten._cdist_forward.default("


def nearest(a, b):
    return torch.cdist(a, b, p=1).amin(-1)


def test_tune_then_enable(db):
    inputs = torch.randn(256, 64), torch.randn(512, 64)
    result = tunesmith.tune(nearest, *inputs, db=db, budget="5m")
    assert "broadcast_distance" in str(result)
    frame = result.to_frame()
    assert frame.loc[0, ["graph", "choice"]].tolist() == ["nearest", "broadcast_distance"]
    stock, stock_code = generated_code(nearest, *inputs)
    tunesmith.enable(db)
    tuned, tuned_code = generated_code(nearest, *inputs)
    assert [ATEN_CALL in code for code in (stock_code, tuned_code)] == [True, False]
    torch.testing.assert_close(tuned, stock)


@pytest.mark.parametrize(
    ("arguments", "options", "about"),
    [
        ([nearest], {"budget": "soon"}, "not a length of time"),
        ([nearest], {"db": "mysql://127.0.0.1:1/x"}, "not supported"),
        ([nearest], {"ray": "nonsense"}, "HOST:PORT"),
        ([torch.ones(1)], {}, "needs a function"),
        ([lambda: None], {}, "nothing to compile"),
        ([torch.compile(nearest)], {"mode": "default"}, "compiled already"),
    ],
)
def test_bad_input_raises_one_kind_of_error(arguments, options, about):
    with pytest.raises(tunesmith.TunesmithError, match=about):
        tunesmith.tune(*arguments, **options)
