"""From a Dynamo graph to its ATen operators, forward and backward, before any decomposition."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._functorch import config as functorch_config
from torch._functorch._aot_autograd.descriptors import PlainAOTInput
from torch._functorch.aot_autograd import aot_module_simplified
from torch._guards import TracingContext, tracing
from torch._inductor import config as inductor_config
from torch._inductor.fx_passes.pre_grad import sink_cat_after_pointwise
from torch._subclasses.fake_tensor import is_fake
from torch.fx import GraphModule

from tunesmith.compiler import upsampling
from tunesmith.compiler.dynamic import DynamicSizes
from tunesmith.compiler.fakes import Symbols
from tunesmith.graph.symbolic import Symbolic, symbolic

STATIC_INPUT = "_dynamo_static_input_type"


@dataclass(frozen=True)
class Trace:
    module: GraphModule
    forward_outputs: int | None  # gradients follow them; None if there is no backward
    inputs: Sequence[Any]
    places: dict[torch.fx.Node, int]  # in `inputs`, for each placeholder with a real value there
    sizes: tuple[Symbolic, ...]
    parameters: Collection[torch.fx.Node] = ()  # placeholders whose tensors outlive a step


class _Traced(Exception):
    pass


def private_copy(module: GraphModule) -> GraphModule:
    """Inductor changes the graph that it is given, and its symbols belong to that compile."""
    graph = copy.deepcopy(module.graph)
    for node in graph.nodes:
        for name in ("unbacked_bindings", "example_value", "val"):
            node.meta.pop(name, None)
    return GraphModule(module, graph)


def dynamo_copy(module: GraphModule) -> GraphModule:
    """A private copy that still says which inputs stay in place, as CUDA graphs must know."""
    copied = private_copy(module)
    copied.meta.update(module.meta)
    for owner, original in [
        (copied, module),
        *zip(copied.graph.nodes, module.graph.nodes, strict=True),
    ]:
        for name in ("_param_name_to_source", "_dynamo_source"):
            if hasattr(original, name):
                setattr(owner, name, getattr(original, name))
    return copied


def trace(module: GraphModule, inputs: Sequence[Any], sizes: DynamicSizes) -> Trace:
    """Runs nothing, and leaves no guard or cache entry behind."""

    def stop(*args: Any, num_fwd_outputs: int | None = None, **_: Any) -> NoReturn:
        raise _Traced(args[0], num_fwd_outputs)

    if inductor_config.pattern_matcher:
        sink_cat_after_pointwise(module)  # Inductor does so before it traces
    symbols = Symbols(sizes.hints)
    fakes = sizes.fakes(symbols)
    dropout = torch.ops.aten.native_dropout.default
    settings = functorch_config.patch(enable_autograd_cache=False, unlift_effect_tokens=True)
    context = tracing(TracingContext(symbols.mode))
    with context, enable_python_dispatcher(), settings, upsampling.exposed():
        try:
            aot_module_simplified(
                module,
                fakes,
                fw_compiler=stop,
                partition_fn=stop,
                # Its random part is set apart, so that a worker can hold that fixed.
                decompositions={dropout: torch._decomp.decomposition_table[dropout]},
                keep_inference_input_mutations=True,
            )
        except _Traced as stopped:
            traced, forward_outputs = stopped.args
        else:
            raise RuntimeError("AOTAutograd finished without compiling")
    arguments = {
        node: source.idx
        for node in traced.graph.find_nodes(op="placeholder")
        if isinstance(source := node.meta.get("desc"), PlainAOTInput)
    }
    places = {
        node: place
        for node, place in arguments.items()
        if isinstance(inputs[place], torch.Tensor)
        and not is_fake(inputs[place])  # as DDP's pieces of a graph are
    }
    marks = [node.meta.get("tensor_dict", {}) for node in module.graph.find_nodes(op="placeholder")]
    parameters = {node for node, place in arguments.items() if marks[place].get(STATIC_INPUT)}
    named = tuple(map(symbolic, sizes.hints, symbols.names))
    return Trace(traced, forward_outputs, inputs, places, named, parameters)
