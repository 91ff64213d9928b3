"""A replay generates the user's kernels, so what is found in one holds in the other."""

from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch import nn
from torch._inductor import scheduler
from torch._inductor.graph import GraphLowering
from torch.utils import _triton
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from tests.compiler.fake_h100 import generate, move_to_cuda
from tests.flex_calls import traced
from tunesmith.capture.call import capture_calls
from tunesmith.codegen.source import KernelSource
from tunesmith.compiler import kernels, replay
from tunesmith.compiler.caches import bypassing_caches
from tunesmith.compiler.rewrites import Rewrites

TRITON = {"cpu_backend": "triton", "compile_threads": 1}


@contextmanager
def listing_kernels(found):
    """Triton is written for CPU tensors, and neither compiled nor run."""

    def written(lowering):
        found.append(lowering.codegen()[0].value.count("extern_kernels."))
        lowering.cache_key, lowering.cache_path, lowering.cache_linemap = "", __file__, []
        values = [node and node.meta["val"] for node in lowering.graph.output_node().args[0]]
        return SimpleNamespace(call=lambda _: [v if v is None else unfaked(v) for v in values])

    def unfaked(like):
        return torch.empty_strided(like.shape, like.stride(), dtype=like.dtype)

    def note(text):
        found.append(KernelSource(text).key)
        return text

    with (
        mock.patch.object(GraphLowering, "compile_to_module", written),
        mock.patch.object(scheduler, "has_triton", lambda: True),
        mock.patch.object(_triton, "triton_hash_with_backend", lambda: "unused"),
        bypassing_caches(),
        kernels.editing_kernels(note),
    ):
        yield Rewrites("listed", edit_kernel=note)


def block(x, w):
    return nn.functional.dropout((x.softmax(-1) @ w).tanh(), 0.3) @ w


def checkpointed(**how):
    def model(x, w):
        return checkpoint(block, checkpoint(block, x, w, **how), w, **how).sin()

    return model, torch.randn(4, 8), nn.Parameter(torch.randn(8, 8))


def with_a_loss():
    def model(x, w, gain, labels):
        # Only a parameter is cheaper to save than the row that is computed from it.
        logits = nn.functional.layer_norm(x * gain[0].exp(), (8,)) @ w.T
        return nn.functional.cross_entropy(logits, labels), logits

    weights = [nn.Parameter(torch.randn(8, 8)) for _ in range(2)]
    return model, torch.randn(4, 8), *weights, torch.randint(8, (4,))


def with_a_cache():
    def model(cache, position, x):
        cache[position] = torch.cat([x * 2, x @ x.T @ x], 1).relu()
        position += 1
        return cache.sum(0)

    return model, torch.randn(4, 8), torch.tensor([1]), torch.randn(1, 4)


SAVING_PRODUCTS = partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])
CASES = {
    "reentrant checkpoints": partial(checkpointed, use_reentrant=True),
    "selective checkpoints": partial(checkpointed, use_reentrant=False, context_fn=SAVING_PRODUCTS),
    "a loss beside its logits": with_a_loss,
    "updated inputs": with_a_cache,
}


@pytest.mark.parametrize("case", CASES)
def test_a_replay_generates_the_users_kernels(case):
    model, *inputs = CASES[case]()

    def step():
        output = torch.compile(model, options=TRITON)(*inputs)[0]
        if output.requires_grad:
            output.sum().backward()

    theirs, ours = [], []
    with listing_kernels(theirs):
        (captured,) = capture_calls(case, step).graphs
    with listing_kernels(ours) as rewrites:
        replay.compile_graph(captured.graph, captured.options, rewrites)
    assert ours == theirs
    assert len(theirs) > 2
    assert ("checkpoints" in captured.graph.to_json()) == ("checkpoints" in case)


def test_an_unaligned_input_is_not_taken_for_aligned_on_a_gpu():
    def is_assumed(x):
        code = generate(move_to_cuda(traced(lambda x: -x, x)[0]), Rewrites("stock"))
        return "(0,): [['tt.divisibility', 16]]" in code

    values = torch.randn(65)
    assert [is_assumed(values[:64]), is_assumed(values[1:])] == [True, False]
