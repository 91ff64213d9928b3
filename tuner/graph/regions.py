"""The parts of a graph that workers run: a site with its neighbours, or all that can be rebuilt."""

from dataclasses import replace

from tunesmith.graph import operators
from tunesmith.graph.ir import GETITEM, INPUT, Graph, Node, Part
from tunesmith.graph.spec import TensorSpec

_MOST_NEIGHBOURS = 16  # on each side; about what Inductor fuses before it stores a result


def operator_nodes(graph: Graph) -> list[int]:
    """The live nodes that a worker can rebuild and that give the same result each time."""
    return [
        index
        for index in sorted(graph.live)
        if graph.nodes[index].op != GETITEM and _is_repeatable(graph, index)
    ]


def _is_repeatable(graph: Graph, index: int) -> bool:
    node = graph.nodes[index]
    if node.is_input or node.opaque:
        return False
    if node.op == GETITEM:
        return _is_repeatable(graph, node.operands[0])
    return not operators.is_random(operators.resolve(node.op))


def _with_items(graph: Graph, index: int) -> list[int]:
    return [index, *(user for user in graph.users[index] if graph.nodes[user].op == GETITEM)]


def neighbourhood(graph: Graph, site: int) -> Part:
    """A site with the pointwise operators before it, and those and a reduction after it."""
    members = set(_with_items(graph, site))

    def joinable(index: int) -> operators.Operator | None:
        node = graph.nodes[index]
        same_pass = (index in graph.forward) == (site in graph.forward)
        if index in members or node.op == GETITEM or not same_pass:
            return None
        return operators.resolve(node.op) if _is_repeatable(graph, index) else None

    def carries_on(index: int) -> bool:
        # Indices stay outputs: where values tie, the check must see them to allow either.
        result = graph.nodes[index].result
        return not isinstance(result, TensorSpec) or result.dtype.is_floating_point

    frontier = [index for index in members if carries_on(index)]
    limit = len(members) + _MOST_NEIGHBOURS
    while frontier and len(members) < limit:
        for user in graph.users[frontier.pop(0)]:
            if (op := joinable(user)) and (
                operators.is_elementwise(op) or operators.is_reduction(op)
            ):
                added = _with_items(graph, user)
                members.update(added)
                if operators.is_elementwise(op):
                    frontier += filter(carries_on, added)

    results = set(graph.results)
    frontier = [site]
    limit = len(members) + _MOST_NEIGHBOURS
    while frontier and len(members) < limit:
        for operand in graph.nodes[frontier.pop(0)].operands:
            private = operand not in results and members.issuperset(graph.users[operand])
            if private and (op := joinable(operand)) and operators.is_elementwise(op):
                members.add(operand)
                frontier.append(operand)
    return graph.part(members)


def stand_in(graph: Graph) -> Part:
    """The whole graph, with what is opaque or random cut out and its results made inputs."""
    compiled = graph.live | graph.ancestors(value for _, value in graph.gradients)
    cut = {i for i in compiled if not (graph.nodes[i].is_input or _is_repeatable(graph, i))}
    if all(_is_noise(graph.nodes[index]) for index in cut) and cut.isdisjoint(graph.results):
        # Dropout at most: the step keeps its shape, with a forward and a backward.
        nodes = [Node(INPUT, n.result) if i in cut else n for i, n in enumerate(graph.nodes)]
        if all(isinstance(node.result, TensorSpec) for node in nodes if node.is_input):
            whole = replace(graph, nodes=tuple(nodes))
            return Part(whole, tuple(whole.inputs))
    kept = {index for index in graph.live if _is_repeatable(graph, index)}
    unread = {i for i in kept if not any(_reads(graph.nodes[user]) for user in graph.users[i])}
    return graph.part(kept - (unread - set(graph.results)))


def _reads(node: Node) -> bool:
    return bool(node.opaque) or node.op == GETITEM or not _is_noise(node)


def _is_noise(node: Node) -> bool:
    """A random operator whose result owes nothing to the values of its operands."""
    if node.opaque or node.op == GETITEM:
        return False
    op = operators.resolve(node.op)
    return operators.is_random(op) and not (node.operands and operators.reads_values(op))
