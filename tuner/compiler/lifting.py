"""An exported graph in the form that Dynamo would give it, so that it is keyed and traced alike."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from tunesmith.compiler.compilation import all_real

aten = torch.ops.aten


class Lifted:
    """Its inputs are its symbols, its tensor arguments, then its weights in order of use."""

    def __init__(self, source: GraphModule, examples: Sequence[Any]) -> None:
        self.inputs: list[Any] = []  # as they were exported
        self.values: list[Any] = []
        self._graph = Graph()
        given = dict(zip(source.graph.find_nodes(op="placeholder"), examples, strict=True))
        tensors = {node: value for node, value in given.items() if isinstance(value, Tensor)}
        for number in _symbols_in(tensors):
            self._add_input(number, number.node.hint)
        self._copies = {node: node.meta.get("val") for node in given}  # the rest are constants
        for node, value in tensors.items():
            self._copies[node] = self._add_input(node.meta.get("val", value), value)
        body = [node for node in source.graph.nodes if node.op not in ("placeholder", "get_attr")]
        read = (used for node in body for used in node.all_input_nodes if used.op == "get_attr")
        held = {node: operator.attrgetter(str(node.target))(source) for node in read}
        self._add_weights(source, held)
        for node in [*(node for node in held if node not in self._copies), *body]:
            self._copy(node, held.get(node))
        self.module = GraphModule(source, self._graph)

    def _add_input(self, exported: Any, value: Any) -> Node:
        node = self._graph.placeholder(f"input_{len(self.inputs)}")
        node.meta["example_value"] = exported
        self.inputs.append(exported)
        self.values.append(value)
        return node

    def _add_weights(self, source: GraphModule, held: Mapping[Node, Any]) -> None:
        from tunesmith.compiler.trace import STATIC_INPUT

        state = {*map(id, chain(source.parameters(), source.buffers()))}
        added: dict[int, Node] = {}
        for node, value in held.items():
            if isinstance(value, Tensor) and (value.dim() or id(value) in state):
                if id(value) not in added:
                    added[id(value)] = self._add_input(value, value)
                    added[id(value)].meta["tensor_dict"] = {STATIC_INPUT: "unguarded"}
                self._copies[node] = added[id(value)]

    def _copy(self, node: Node, held: Any) -> None:
        if isinstance(held, Tensor) and all_real([held]):
            # A number in the program's text. Inductor inlines it, and so must the workers.
            kind: Any = {"dtype": held.dtype, "device": held.device}
            self._copies[node] = self._graph.call_function(
                aten.full.default, ([], held.item()), kind
            )
        elif node.target is not aten._assert_tensor_metadata.default:  # it makes no code
            copy = self._copies[node] = self._graph.node_copy(node, self._copies.__getitem__)
            copy.meta["example_value"] = node.meta.get("val")
            if node.target is aten._assert_scalar.default:
                copy.update_arg(1, "")  # its message names nodes and symbols


def _symbols_in(examples: Mapping[Node, Tensor]) -> Iterator[torch.SymInt]:
    """Each at the example's value, which a program that was saved and loaded may have lost."""
    found = set()
    for node, example in examples.items():
        for size, actual in zip(node.meta.get("val", example).shape, example.shape, strict=True):
            free = size.node.expr.free_symbols if isinstance(size, torch.SymInt) else ()
            if len(free) == 1 and (symbol := next(iter(free))) not in found:
                values = sympy.solve(size.node.expr - int(actual), symbol)
                if len(values) == 1:
                    found.add(symbol)
                    yield size.node.shape_env.create_symintnode(symbol, hint=int(values[0]))
