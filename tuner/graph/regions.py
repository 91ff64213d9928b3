"""The parts of a graph that workers run: a site with its neighbours, or all that can be rebuilt."""

from collections.abc import Collection
from dataclasses import replace

from tunesmith.graph import operators
from tunesmith.graph.ir import GETITEM, INPUT, Graph, Node, Part
from tunesmith.graph.siblings import shared_input
from tunesmith.graph.spec import TensorSpec

_MOST_NEIGHBOURS = 16  # on each side; about what Inductor fuses before it stores a result
_FROZEN_BATCH_NORM = "aten._native_batch_norm_legit_no_training.default"


def operator_nodes(graph: Graph) -> list[int]:
    """The live nodes that a worker can rebuild and that give the same result each time."""
    return [
        index
        for index in sorted(graph.live)
        if graph.nodes[index].op != GETITEM and _is_repeatable(graph, index)
    ]


def _is_repeatable(graph: Graph, index: int) -> bool:
    node = graph.nodes[index]
    if node.op == GETITEM and not node.opaque:
        return _is_repeatable(graph, node.operands[0])
    return (op := _operator(node)) is not None and not operators.is_unrepeatable(op)


def _with_items(graph: Graph, index: int) -> list[int]:
    return [index, *(user for user in graph.users[index] if graph.nodes[user].op == GETITEM)]


def _joinable(graph: Graph, site: int, index: int) -> operators.Operator | None:
    same_pass = (index in graph.forward) == (site in graph.forward)
    return _operator(graph.nodes[index]) if same_pass and _is_repeatable(graph, index) else None


def followers(graph: Graph, site: int, also: Collection[str] = ()) -> set[int]:
    """A site with the pointwise operators (and those in `also`) after it, and then a reduction."""
    members = set(_with_items(graph, site))

    def carries_on(index: int) -> bool:
        # Indices stay outputs: where values tie, the check must see them to allow either.
        result = graph.nodes[index].result
        return not isinstance(result, TensorSpec) or result.dtype.is_floating_point

    frontier = [index for index in members if carries_on(index)]
    limit = len(members) + _MOST_NEIGHBOURS
    while frontier and len(members) < limit:
        for user in graph.users[frontier.pop(0)]:
            if user not in members and (op := _joinable(graph, site, user)):
                is_pointwise = operators.is_elementwise(op) or str(op) in (
                    _FROZEN_BATCH_NORM,
                    *also,
                )
                if is_pointwise or operators.is_reduction(op):
                    members.update(added := _with_items(graph, user))
                    frontier += filter(carries_on, added) if is_pointwise else ()
    return members


def neighbourhood(graph: Graph, site: int) -> Part:
    """A site with its followers, and the pointwise operators that feed it alone.

    Skinny products of one input come together, as one launch may compute them all.
    """
    siblings, views = shared_input(graph, site)
    if len(siblings) > 1 and all(_joinable(graph, site, index) for index in (*siblings, *views)):
        # A rotary embedding has a `cat`. Cut there, it would store what the model never does.
        members = views.union(*(followers(graph, each, ["aten.cat.default"]) for each in siblings))
        frontier = [*siblings, *sorted(views)]
    else:
        members, frontier = followers(graph, site), [site]
    results = set(graph.results)
    limit = len(members) + _MOST_NEIGHBOURS
    while frontier and len(members) < limit:
        for operand in graph.nodes[frontier.pop(0)].operands:
            private = operand not in results and members.issuperset(graph.users[operand])
            op = _joinable(graph, site, operand) if private and operand not in members else None
            if op and operators.is_elementwise(op):
                members.add(operand)
                frontier.append(operand)
    return graph.part(members)


def stand_in(graph: Graph) -> Part:
    """The whole graph, with what is opaque or sampled cut out and its results made inputs."""
    compiled = graph.live | graph.ancestors(value for _, value in graph.gradients)
    kept = {i for i in compiled if _is_repeatable(graph, i) or _is_noise(graph.nodes[i])}
    inputs = [graph.nodes[index] for index in graph.inputs]
    if compiled.issubset([*kept, *graph.inputs]) and all(node.result for node in inputs):
        return Part(graph, {index: index for index in range(len(graph.nodes))})
    return graph.part(kept & graph.live)


def with_fixed_noise(graph: Graph) -> Graph:
    """For checks: random and uninitialised tensors become inputs, and attention drops nothing."""

    def fixed(node: Node) -> Node:
        if _is_noise(node):
            return Node(INPUT, node.result)
        if (op := _operator(node)) and operators.is_attention(op):
            position = list(operators.bind(op, node.args, node.kwargs)).index("dropout_p")
            args = [0.0 if at == position else arg for at, arg in enumerate(node.args)]
            kwargs = {name: 0.0 if name == "dropout_p" else v for name, v in node.kwargs.items()}
            return replace(node, args=args, kwargs=kwargs)
        return node

    needed = replace(graph, nodes=tuple(map(fixed, graph.nodes))).live
    return replace(
        graph, nodes=tuple(fixed(n) if i in needed else n for i, n in enumerate(graph.nodes))
    )


def _operator(node: Node) -> operators.Operator:
    return operators.resolve(node.op) if node.is_call else None


def _is_noise(node: Node) -> bool:
    """Random or uninitialised, and owing nothing to the values of its operands."""
    op = _operator(node)
    varies = op and operators.is_unrepeatable(op) and isinstance(node.result, TensorSpec)
    return bool(varies) and not (node.operands and operators.reads_values(op))


def needed_samples(part: Part) -> dict[int, int]:
    """The nodes that a worker must be given values for, each with its origin."""
    return {index: part.origins[index] for index in with_fixed_noise(part.graph).inputs}
