import torch
import triton
import triton.language as tl


@triton.autotune(
    [triton.Config({"BLOCK": block}) for block in (64, 128)],
    key=["n"],
    do_bench=lambda call, quantiles: [1.0] * 3,  # Triton's own needs a GPU
)
@triton.jit
def my_kernel(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, mask=at < n), mask=at < n)


x, y = torch.randn(2, 256)
my_kernel[lambda meta: (triton.cdiv(256, meta["BLOCK"]),)](x, y, 256)
assert torch.equal(y, 2 * x)
