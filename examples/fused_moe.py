"""A mixture-of-experts layer on a Triton kernel of its own, over token counts and uneven routing.

    tunesmith tune examples/fused_moe.py
    tunesmith run examples/fused_moe.py
    tunesmith export --format vllm moe-configs

With no GPU, set TRITON_INTERPRET=1: a small layer then runs under Triton's interpreter.
"""

import argparse
import sys

import torch
import triton
import triton.language as tl

import tunesmith

INTERPRETED = triton.knobs.runtime.interpret
SPACE = {
    "BLOCK_SIZE_M": [16, 32, 64, 128],
    "BLOCK_SIZE_N": [32, 64, 128, 256],
    "BLOCK_SIZE_K": [64, 128, 256],
    "GROUP_SIZE_M": [1, 8, 32],
    "num_warps": [4, 8],
    "num_stages": [2, 3, 4, 5],
}
LAYER = {"experts": 64, "top_k": 6, "hidden": 2048, "intermediate": 1408}
TOKENS = [1, 4, 16, 64, 256, 1024, 4096]
if INTERPRETED:  # it is slow, and ignores warps and stages
    SPACE = {axis: values[: 2 if axis == "BLOCK_SIZE_N" else 1] for axis, values in SPACE.items()}
    LAYER, TOKENS = {"experts": 3, "top_k": 2, "hidden": 48, "intermediate": 24}, [2, 24]
TOLERANCE = 0.02  # of the largest result; bfloat16 rounds three times on the way


@triton.jit(do_not_specialize=["M"])
def expert_product(
    x, w, y, order, starts, M,
    E: tl.constexpr, N: tl.constexpr, K: tl.constexpr, TOP_K: tl.constexpr, UP: tl.constexpr,
    BLOCK_SIZE_M: tl.constexpr, BLOCK_SIZE_N: tl.constexpr, BLOCK_SIZE_K: tl.constexpr,
    GROUP_SIZE_M: tl.constexpr,
):  # fmt: skip
    """Gathers each expert's rows of `x`, multiplies by its weights, and scatters them to `y`.

    `order` lists the M * TOP_K (token, choice) pairs by expert, and `starts` says where each
    expert's begin. Programs find their own tiles, so that routing is the same for any tile size.
    """
    WIDTH: tl.constexpr = 2 * N if UP else K
    DEPTH: tl.constexpr = K if UP else N
    across = tl.cdiv(WIDTH, BLOCK_SIZE_N)
    down = tl.num_programs(0) // across
    tile, column = tl.swizzle2d(
        tl.program_id(0) // across, tl.program_id(0) % across, down, across, GROUP_SIZE_M
    )

    experts = tl.arange(0, triton.next_power_of_2(E))
    first = tl.load(starts + experts, experts < E, 0)
    end = tl.load(starts + experts + 1, experts < E, 0)
    tiles = tl.cdiv(end - first, BLOCK_SIZE_M)
    before = tl.cumsum(tiles, 0) - tiles
    if tile >= tl.sum(tiles):
        return
    is_mine = (before <= tile) & (tile < before + tiles)
    expert = tl.sum(tl.where(is_mine, experts, 0)).to(tl.int64)
    place = tl.sum(tl.where(is_mine, first + (tile - before) * BLOCK_SIZE_M, 0))
    place += tl.arange(0, BLOCK_SIZE_M)
    is_row = place < tl.sum(tl.where(is_mine, end, 0))
    pair = tl.load(order + place, is_row, 0)

    n = column * BLOCK_SIZE_N + tl.arange(0, BLOCK_SIZE_N)
    rows = x + (pair // TOP_K if UP else pair)[:, None] * DEPTH
    columns = w + (expert * WIDTH + n)[None, :] * DEPTH
    total = tl.zeros((BLOCK_SIZE_M, BLOCK_SIZE_N), tl.float32)
    for start in range(0, DEPTH, BLOCK_SIZE_K):
        k = start + tl.arange(0, BLOCK_SIZE_K)
        left = tl.load(rows + k[None, :], is_row[:, None] & (k < DEPTH)[None, :], 0.0)
        right = tl.load(columns + k[:, None], (k < DEPTH)[:, None] & (n < WIDTH)[None, :], 0.0)
        total = tl.dot(left, right, total)
    tl.store(y + pair[:, None] * WIDTH + n[None, :], total, is_row[:, None] & (n < WIDTH)[None, :])


def up_reference(x, w, y, order, starts, TOP_K):
    expected = torch.empty_like(y)
    for weights, pairs in zip(w, order.split(starts.diff().tolist()), strict=True):
        expected[pairs] = x[pairs // TOP_K] @ weights.T
    return {"y": expected}


tuned_product = tunesmith.autotune(
    SPACE,
    constraints=lambda BLOCK_SIZE_M, BLOCK_SIZE_N, num_warps: (
        128 * 32 * num_warps >= BLOCK_SIZE_M * BLOCK_SIZE_N  # accumulators that fit in registers
    ),
    key=["M", "E", "N", "K", "TOP_K"],
    buckets=["M"],
    reference=up_reference,
)(expert_product)


def grid(pairs, experts, width):
    """Enough for any routing: each expert can leave one tile part empty."""
    return lambda meta: (
        (pairs // meta["BLOCK_SIZE_M"] + min(experts, pairs))
        * triton.cdiv(width, meta["BLOCK_SIZE_N"]),
    )


def moe(x, up, down, chosen, gates):
    (tokens, top_k), (experts, hidden, width) = chosen.shape, down.shape
    by_expert, order = chosen.flatten().sort(stable=True)
    edges = torch.arange(experts + 1, device=x.device)
    starts = torch.searchsorted(by_expert, edges, out_int32=True)
    pairs, given = len(order), (order, starts, tokens, experts, width, hidden, top_k)
    wide, narrow = x.new_empty(pairs, 2 * width), x.new_empty(pairs, hidden)
    tuned_product[grid(pairs, experts, 2 * width)](x, up, wide, *given, UP=True)
    # One configuration serves both products, as one fused-MoE file does in vLLM and SGLang.
    config = tuned_product.best_config.all_kwargs()
    inner = swiglu(wide)
    expert_product[grid(pairs, experts, hidden)](inner, down, narrow, *given, UP=False, **config)
    return (narrow.view(tokens, top_k, hidden) * gates[..., None]).sum(1).to(x.dtype)


def swiglu(x):
    gate, value = x.chunk(2, -1)
    return torch.nn.functional.silu(gate) * value


def plain_moe(x, up, down, chosen, gates):
    y = torch.zeros_like(x, dtype=torch.float64)
    for expert in range(len(up)):
        token, choice = torch.where(chosen == expert)
        inner = swiglu(x[token].double() @ up[expert].double().T)
        y[token] += gates[token, choice, None] * (inner @ down[expert].double().T)
    return y


def routed(tokens, experts, top_k):
    """An expert's popularity falls as one over its rank."""
    scores = torch.randn(tokens, experts) - torch.arange(1, experts + 1).log()
    best, chosen = scores.topk(top_k)
    return chosen, best.softmax(-1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, size in LAYER.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=int, default=size)
    parser.add_argument("--tokens", type=int, nargs="+", default=TOKENS)
    given = parser.parse_args()
    if not (INTERPRETED or torch.cuda.is_available()):
        sys.exit("There is no GPU. Set TRITON_INTERPRET=1 to run under Triton's interpreter.")
    torch.manual_seed(0)
    dtype = torch.float16 if INTERPRETED else torch.bfloat16
    with torch.device("cpu" if INTERPRETED else "cuda"):
        experts, hidden, width = given.experts, given.hidden, given.intermediate
        up = torch.randn(experts, 2 * width, hidden, dtype=dtype) / hidden**0.5
        down = torch.randn(experts, hidden, width, dtype=dtype) / width**0.5
        layers = [
            (torch.randn(n, hidden, dtype=dtype), up, down, *routed(n, experts, given.top_k))
            for n in given.tokens
        ]
    for tokens, inputs in zip(given.tokens, layers, strict=True):
        expected = plain_moe(*inputs)
        error = float((moe(*inputs) - expected).abs().max() / expected.abs().max())
        print(f"{tokens} tokens: error {error:.1e} with {tuned_product.best_config.kwargs}")
        if not error <= TOLERANCE:
            sys.exit("The result differs from the reference.")


if __name__ == "__main__":
    main()
