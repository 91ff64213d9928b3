"""A graph before decomposition, free of names and paths."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

from torch.utils._pytree import tree_map

from tunesmith.compiler.constraint import evaluate
from tunesmith.digest import digest
from tunesmith.graph.provenance import Provenance
from tunesmith.graph.spec import TensorSpec, plain
from tunesmith.graph.symbolic import Symbolic, symbolic

INPUT, TANGENT, GETITEM = "input", "tangent", "getitem"
FOLLOWS_OPAQUE = "it reads indices, sizes or other values that only the script can compute"


@dataclass(frozen=True)
class Ref:
    """The result of an earlier node."""

    index: int

    def to_json(self) -> dict[str, int]:
        return {"node": self.index}


def map_refs(value: Any, function: Callable[[int], Any]) -> Any:
    if isinstance(value, Ref):
        return function(value.index)
    if isinstance(value, list | tuple):
        return [map_refs(item, function) for item in value]
    if isinstance(value, dict):
        return {name: map_refs(item, function) for name, item in value.items()}
    return value


def thawed(value: Any) -> Any:
    """With plain lists and dicts, in place of tuples and of FX's immutable ones."""
    return map_refs(value, Ref)


def _map_symbolic(value: Any, function: Callable[[Symbolic], Any]) -> Any:
    def change(item: Any) -> Any:
        if isinstance(item, TensorSpec):
            return item.mapped(change)
        return function(item) if isinstance(item, Symbolic) else item

    return tree_map(change, value)


@dataclass(frozen=True)
class Node:
    op: str  # such as "aten.bmm.default"; or INPUT, TANGENT or GETITEM
    result: TensorSpec | tuple[TensorSpec | None, ...] | None
    args: list[Any] = field(default_factory=list)
    kwargs: dict[str, Any] = field(default_factory=dict)
    opaque: str | None = None  # why a worker cannot rebuild it

    @cached_property
    def operands(self) -> list[int]:
        found: list[int] = []
        map_refs((self.args, self.kwargs), found.append)
        return list(dict.fromkeys(found))

    @property
    def is_input(self) -> bool:
        return self.op in (INPUT, TANGENT)

    @property
    def is_call(self) -> bool:
        """Of an operator that a worker can rebuild."""
        return not (self.is_input or self.opaque or self.op == GETITEM)


@dataclass(frozen=True)
class Graph:
    """Nodes in the order that they run, none of which mutates. Numbers are node indices."""

    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]
    updates: tuple[tuple[int, int], ...] = ()  # (input, the value that it holds afterwards)
    gradients: tuple[tuple[int, int], ...] = ()  # (input, its gradient)
    runs_backward: bool = False  # a model can have gradients and never be asked for them
    sizes: tuple[Symbolic, ...] = ()  # its symbols, if it is dynamic
    provenance: Provenance = field(default_factory=Provenance)

    @cached_property
    def inputs(self) -> list[int]:
        return [index for index, node in enumerate(self.nodes) if node.is_input]

    @property
    def forward_results(self) -> list[int]:
        return [*self.outputs, *(value for _, value in self.updates)]

    @property
    def results(self) -> list[int]:
        """What one step produces: outputs, then updated inputs, then gradients."""
        gradients = self.gradients if self.runs_backward else ()
        return [*self.forward_results, *(value for _, value in gradients)]

    @cached_property
    def forward(self) -> set[int]:
        return self.ancestors(self.forward_results)

    @cached_property
    def live(self) -> set[int]:
        return self.ancestors(self.results)

    @cached_property
    def users(self) -> list[list[int]]:
        """For each node, the live nodes that read it."""
        users: list[list[int]] = [[] for _ in self.nodes]
        for index in sorted(self.live):
            for operand in self.nodes[index].operands:
                users[operand].append(index)
        return users

    @cached_property
    def key(self) -> str:
        return digest(self.to_json())

    def spec(self, index: int) -> TensorSpec:
        result = self.nodes[index].result
        assert isinstance(result, TensorSpec), f"node {index} is not a tensor"
        return result

    def ancestors(self, indices: Iterable[int]) -> set[int]:
        """These nodes, and all that they depend on."""
        found = set(indices)
        for index in reversed(range(len(self.nodes))):
            if index in found:
                found.update(self.nodes[index].operands)
        return found

    @cached_property
    def formulas(self) -> list[Any]:
        """Of each number in it that depends on its symbols."""
        found: list[Symbolic] = []
        for node in self.nodes if self.sizes else ():
            _map_symbolic((node.result, node.args, node.kwargs), found.append)
        return [number.expr for number in found]

    def at(self, point: Sequence[Any]) -> "Graph":
        """With these values for its symbols, which under a trace may be symbolic themselves."""
        if not self.sizes:
            return self
        values = {size.expr: value for size, value in zip(self.sizes, point, strict=True)}

        @cache
        def value_of(expr: Any) -> Any:
            value = evaluate(expr, values)
            return symbolic(value, expr) if isinstance(value, int | float) else value

        def moved(value: Any) -> Any:
            return _map_symbolic(value, lambda number: value_of(number.expr))

        nodes = tuple(
            replace(
                node, result=moved(node.result), args=moved(node.args), kwargs=moved(node.kwargs)
            )
            for node in self.nodes
        )
        return replace(self, nodes=nodes, sizes=moved(self.sizes))

    def with_opaque(self, reasons: Mapping[int, str]) -> "Graph":
        nodes = (replace(n, opaque=reasons.get(i, n.opaque)) for i, n in enumerate(self.nodes))
        return replace(self, nodes=tuple(nodes))

    def part(self, members: Collection[int]) -> "Part":
        """These nodes alone. What they read becomes an input; what others read, an output."""
        needed = set(self.results)
        outputs = [
            index
            for index in sorted(members)
            if isinstance(self.nodes[index].result, TensorSpec)
            and (index in needed or any(user not in members for user in self.users[index]))
        ]
        nodes: list[Node] = []
        moved: dict[int, int] = {}

        def place(index: int) -> Ref:
            if index not in moved:
                moved[index] = len(nodes)
                nodes.append(Node(INPUT, self.nodes[index].result))
            return Ref(moved[index])

        for index in sorted(members):
            node = self.nodes[index]
            args, kwargs = map_refs((node.args, node.kwargs), place)
            moved[index] = len(nodes)
            nodes.append(replace(node, args=args, kwargs=kwargs))
        made = Graph(tuple(nodes), tuple(moved[index] for index in outputs), sizes=self.sizes)
        made = made if made.formulas else replace(made, sizes=())
        return Part(made, {place: origin for origin, place in moved.items()})

    def to_json(self) -> dict[str, Any]:
        checkpoints = plain(dict(self.provenance.checkpoints))
        return {
            "nodes": [plain([n.op, n.result, n.args, n.kwargs]) for n in self.nodes],
            "outputs": self.outputs,
            "updates": self.updates,
            "gradients": self.gradients,
            "runs_backward": self.runs_backward,
            **({"formulas": [*map(str, self.formulas)]} if self.sizes else {}),
            **({"checkpoints": checkpoints} if checkpoints else {}),
        }


@dataclass(frozen=True)
class Part:
    """A graph made from another, and for each of its nodes the one that it was there."""

    graph: Graph
    origins: Mapping[int, int]
