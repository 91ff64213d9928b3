"""Graphs with flex attention, forward and backward, traced on a CPU and moved to a fake GPU."""

from dataclasses import replace
from unittest import mock

import pytest
import torch
from torch.nn.attention import flex_attention as flex
from torch.utils._pytree import tree_map

from tests.compiler.fake_h100 import move_to_cuda
from tunesmith.capture.convert import convert
from tunesmith.compiler.dynamic import DynamicSizes
from tunesmith.compiler.trace import private_copy, trace
from tunesmith.graph.mods import Mod
from tunesmith.rules.alternatives import tunable_sites


def allowing_gradients():
    """torch refuses them on a CPU, where it has no kernel for them."""
    return mock.patch.object(flex, "_validate_device", lambda *_: None)


def operands(queries=32, keys=32, heads=2, key_heads=2, dtype=torch.float32, grad=False):
    sizes = [(heads, queries), (key_heads, keys), (key_heads, keys)]
    return [torch.randn(1, *size, 16, dtype=dtype, requires_grad=grad) for size in sizes]


def causal_blocks(queries, keys, size):
    def is_seen(batch, head, query, key):
        return query + keys - queries >= key

    return flex.create_block_mask(is_seen, None, None, queries, keys, "cpu", size)


def traced(function, *inputs):
    """The graph that capture stores and the tensors for its inputs. Nothing is compiled."""

    class Traced(BaseException):
        pass

    def backend(module, given):
        graph, _, places = convert(trace(private_copy(module), given, DynamicSizes(module, given)))
        values = {index: given[place].detach() for index, place in places.items()}
        raise Traced(replace(graph, runs_backward=bool(graph.gradients)), values)

    with allowing_gradients(), pytest.raises(Traced) as stopped:
        torch.compile(function, backend=backend, fullgraph=True, dynamic=False)(*inputs)
    return stopped.value.args


def on_cuda(graph):
    def moved(value):
        if isinstance(value, Mod):
            return replace(value, steps=tuple(map(with_devices, value.steps)))
        return torch.device("cuda") if isinstance(value, torch.device) else value

    def with_devices(node):
        return replace(node, args=tree_map(moved, node.args), kwargs=tree_map(moved, node.kwargs))

    return move_to_cuda(replace(graph, nodes=tuple(map(with_devices, graph.nodes))))


def flex_sites(graph):
    return [
        each for each in tunable_sites(graph, {}) if each.site.key.startswith("flex_attention/")
    ]
