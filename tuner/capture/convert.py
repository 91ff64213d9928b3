"""From a traced FX graph to our own, marking what a worker cannot rebuild."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_map_only

from tunesmith.compiler.mods import mod_of
from tunesmith.compiler.provenance import provenance_of
from tunesmith.compiler.trace import Trace
from tunesmith.graph import operators
from tunesmith.graph.flex import FlexCall
from tunesmith.graph.ir import FOLLOWS_OPAQUE, GETITEM, INPUT, TANGENT, Graph, Node, Ref, thawed
from tunesmith.graph.samples import Kept, Remade, Sample, sample_of
from tunesmith.graph.spec import TensorSpec, plain
from tunesmith.graph.symbolic import SymbolicFloat, is_traced, known

_FLEX_BACK_ENDS = ("AUTO", "TRITON", "TRITON_DECODE")


def convert(trace: Trace) -> tuple[Graph, dict[int, Sample], dict[int, int]]:
    """The graph; a sample of each input that the program showed; and which argument that was."""
    converter = _Converter(trace)
    return converter.run(), converter.samples, converter.places


def convert_without_values(trace: Trace) -> Graph:
    return _Converter(trace, reads_values=False).run()


def convert_with_nodes(trace: Trace) -> tuple[Graph, dict[int, Sample], dict[fx.Node, int]]:
    """The graph; its samples; and the index there of each traced node that is not a number."""
    converter = _Converter(trace)
    return converter.run(), converter.samples, converter.indices


class _Converter:
    def __init__(self, trace: Trace, *, reads_values: bool = True) -> None:
        self._trace, self._reads_values = trace, reads_values
        self._nodes: list[Node] = []
        self.indices: dict[fx.Node, int] = {}
        self._updates: dict[int, int] = {}
        self.samples: dict[int, Sample] = {}
        self.places: dict[int, int] = {}

    def run(self) -> Graph:
        *body, output = self._trace.module.graph.nodes
        for node in body:
            self._add(node)
        return self._finish(output.args[0])

    def _add(self, source: fx.Node) -> None:
        if self._number(source) is not None:
            return  # those that read it get its formula
        if _is_mod(source) or _is_captured_gradients(source):
            return
        index = self.indices[source] = len(self._nodes)
        value: Any = source.meta.get("val")
        if _name(source.target) == operators.FLEX_BACKWARD:
            value = [*value[:3], *value[3]]
        result = _result(value)
        if source.op == "placeholder":
            node = Node(TANGENT if "tangents" in source.name else INPUT, result)
            if result and source in self._trace.places:
                self.places[index] = self._trace.places[source]
                given = self._trace.inputs[self.places[index]]
                self.samples[index] = sample_of(given) if self._reads_values else Remade()
        elif source.op == "get_attr":
            node = self._constant(index, _attribute(source))
        else:
            node = self._call(source, result)
        self._nodes.append(node)

    def _constant(self, index: int, value: Any) -> Node:
        spec = TensorSpec.of(value)
        if spec and not spec.size:  # a number in the program's text, which Inductor inlines
            kwargs = {"dtype": spec.dtype, "device": torch.device(spec.device)}
            return Node("aten.full.default", spec, [[], value.item()], kwargs)
        if spec:
            self.samples[index] = Kept(value.detach().cpu()) if self._reads_values else Remade()
        return Node(INPUT, spec)

    def _call(self, source: fx.Node, result: Any) -> Node:
        op: Any = source.target
        given: Any = source.args
        if op is operator.getitem and _is_captured_gradients(given[0]):
            given = (given[0].args[0], 3 + given[1])
        args, kwargs = fx.node.map_aggregate((given, source.kwargs), self._argument)
        name = GETITEM if op is operator.getitem else _name(op)
        node = Node(name, result, thawed(args), thawed(kwargs))
        if name == "aten.copy_.default" and self._nodes[node.operands[0]].op == INPUT:
            target, value = (ref.index for ref in node.args[:2])
            if self._is_known(target) and self._is_known(value):
                self._updates[target] = len(self._nodes)
                return replace(node, op="aten.copy.default")
        try:
            node = _with_mods(node) if name in operators.FLEX else node
            opaque = self._obstacle(op, node)
        except TypeError as error:
            opaque = str(error)
        if opaque:
            return replace(
                node, args=[Ref(index) for index in node.operands], kwargs={}, opaque=opaque
            )
        return node

    def _argument(self, value: Any) -> Any:
        if isinstance(value, fx.Node) and _is_mod(value):
            return _attribute(value)
        if isinstance(value, fx.Node):
            return Ref(self.indices[value]) if value in self.indices else self._number(value)
        return torch.device(value.type) if isinstance(value, torch.device) else value

    def _obstacle(self, op: Any, node: Node) -> str | None:
        """Raises TypeError for an argument that is not plain data."""
        if node.op not in (GETITEM, *operators.FLEX):
            namespace = getattr(op, "namespace", None)
            if "auto_functionalized" in node.op:
                return "it is a custom operator"
            if namespace == "higher_order":
                return "it is control flow, or a subgraph or kernel of the script's"
            if namespace and "c10d" in namespace:
                return "it is a collective"
            if namespace and namespace not in operators.NAMESPACES:
                return "it is a custom operator"
            if namespace and operators.mutates(op):
                return "it changes a tensor in place"
        if not all(map(self._is_known, node.operands)):
            return FOLLOWS_OPAQUE
        if node.result is None:
            return "its result has data-dependent sizes, or is not a tensor of real numbers"
        plain([node.args, node.kwargs])
        return None

    def _is_known(self, index: int) -> bool:
        """Can a worker come by this value? Floats can be made up; indices cannot."""
        node = self._nodes[index]
        if node.opaque or (node.is_input and index not in self.samples):
            return isinstance(node.result, TensorSpec) and node.result.dtype.is_floating_point
        return True

    def _finish(self, returned: Sequence[Any]) -> Graph:
        indices = [self.indices.get(item) for item in returned]
        count = self._trace.forward_outputs
        # There is a gradient, or None, for each of the placeholders, which come first.
        primals = map(self.indices.get, self._trace.module.graph.nodes)
        gradients = zip(primals, [] if count is None else indices[count:], strict=False)
        graph = Graph(
            tuple(self._nodes),
            tuple(index for index in indices[:count] if index is not None),
            tuple(self._updates.items()),
            tuple(
                (primal, value)
                for primal, value in gradients
                if primal is not None and value is not None
            ),
            sizes=self._trace.sizes,
            provenance=provenance_of(self._trace, self.indices),
        )
        if not all(map(self._follows, graph.formulas)):
            raise ValueError("its sizes do not follow from its arguments")
        return graph

    def _number(self, node: fx.Node) -> Any:
        """Its value, if it is a number that no data decides."""
        value = node.meta.get("val")
        if not is_traced(value) or is_traced(number := known(value)):
            return None
        # A float that the program passes in, such as a temperature, is tuned at its present value.
        is_passed = isinstance(number, SymbolicFloat) and not self._follows(number.expr)
        return float(number) if is_passed else number

    def _follows(self, formula: Any) -> bool:
        return bool(formula.free_symbols <= {size.expr for size in self._trace.sizes})


def _name(op: Any) -> str:
    return str(op) if hasattr(op, "namespace") else getattr(op, "__name__", "function")


def _result(value: Any) -> TensorSpec | tuple[TensorSpec | None, ...] | None:
    if not isinstance(value, list | tuple):
        return TensorSpec.of(value)
    specs = tuple(map(TensorSpec.of, value))
    tensors = [spec for spec, item in zip(specs, value, strict=True) if torch.is_tensor(item)]
    return specs if all(tensors) else None


def _with_mods(node: Node) -> Node:
    """Raises TypeError for flex attention that a worker cannot rebuild."""
    args = tree_map_only(fx.GraphModule, mod_of, node.args)
    # The others need packages of their own, and keep their logsumexp in another base.
    if (name := FlexCall.of(node.op, args).options.get("BACKEND", "AUTO")) not in _FLEX_BACK_ENDS:
        raise TypeError(f"it asks for the {name} back end")
    return replace(node, args=args)


def _is_mod(node: fx.Node) -> bool:
    """Is it a subgraph of flex attention?"""
    is_subgraph = node.op == "get_attr" and isinstance(_attribute(node), fx.GraphModule)
    return is_subgraph and all(_name(user.target) in operators.FLEX for user in node.users)


def _attribute(node: fx.Node) -> Any:
    return operator.attrgetter(str(node.target))(node.graph.owning_module)


def _is_captured_gradients(node: Any) -> bool:
    """Flex attention returns those as a tuple within its tuple, which we store flat."""
    is_item = isinstance(node, fx.Node) and node.target is operator.getitem
    return is_item and (_name(node.args[0].target), node.args[1]) == (operators.FLEX_BACKWARD, 3)
