import torch

import tunesmith
from tests.support import generated_code
from tunesmith.capture.call import capture_call
from tunesmith.coordinator.layers import DECOMPOSITION, STRUCTURE


def test_a_better_loop_order_is_found_confirmed_and_looked_up(tune, db):
    def model(x):
        return x.T * 2

    # So stock walks both tensors against their layout, a cache line for each element.
    compile_arguments = {"options": {"pick_loop_orders": False, "cpp.simdlen": 1}}
    x = torch.randn(1024, 1024)
    workload = capture_call(model, [x], compile_arguments)
    (report,) = tune(workload, layers=(DECOMPOSITION, STRUCTURE))
    assert [(site.site, site.choice) for site in report.sites] == [
        ("fused mul f32[1024,1024]", "structure order=swapped")
    ]
    stock, stock_code = generated_code(model, x, **compile_arguments)
    tunesmith.enable(db)
    tuned, tuned_code = generated_code(model, x, **compile_arguments)
    torch.testing.assert_close(tuned, stock, check_stride=True)
    assert ["x0 + 1024L*x1" in code for code in (stock_code, tuned_code)] == [True, False]
