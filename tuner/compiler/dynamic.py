"""The dynamic sizes of a Dynamo graph."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor, is_fake
from torch.fx import GraphModule
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

from tunesmith.compiler.constraint import evaluate
from tunesmith.compiler.fakes import Symbols
from tunesmith.graph.symbolic import Point, SymbolicFloat, known

REMEMBERED_SIZES = 4096  # a counter among the arguments makes every call a new one


class DynamicSizes:
    """Read before the graph is compiled, which may rewrite its symbols.

    The first `measured` symbols set the size of some tensor. The others are plain integers.
    """

    def __init__(self, module: GraphModule, inputs: Sequence[Any]) -> None:
        self._inputs = inputs
        values = tree_leaves([node.meta.get("example_value") for node in module.graph.nodes])
        placeholders = module.graph.find_nodes(op="placeholder")
        examples = [node.meta.get("example_value") for node in placeholders]
        # A piece of a graph gets its inputs with the strides that Inductor gave them.
        given = [v if is_fake(v) else each for v, each in zip(inputs, examples, strict=True)]
        self.formulas = [*map(_formula, given)]
        # A float that varies arrives as a tensor, which remembers the symbol of its value.
        memos = [known(getattr(value, "item_memo", None)) for value in examples]
        self._floats = {at: float(m) for at, m in enumerate(memos) if isinstance(m, SymbolicFloat)}
        in_sizes = _symbols([_formula(v)[0] for v in values if torch.is_tensor(v)])
        places: dict[Any, int] = {}
        for place, formula in enumerate(self.formulas):
            if isinstance(inputs[place], torch.SymInt) and getattr(formula, "is_Symbol", False):
                places.setdefault(formula, place)
        self.symbols = sorted(places, key=lambda symbol: symbol not in in_sizes)
        self.measured = len(in_sizes & places.keys())
        self._places = [places[symbol] for symbol in self.symbols]
        self.hints: Point = tuple(int(inputs[place].node.hint or 0) for place in self._places)

    @property
    def reader(self) -> Callable[[Sequence[Any]], Point]:
        """From a call's arguments to its symbols. It keeps no example input alive."""
        places = self._places
        return lambda args: tuple([args[place] for place in places])

    def stride_reader(self, results: Sequence[Any]) -> Callable[[Sequence[Any]], list[Any]] | None:
        """From a call's arguments to its results' strides, if a copy can be given those."""
        strides: list[Any] = [_formula(v)[1] if isinstance(v, Tensor) else [] for v in results]
        if 0 in tree_leaves(strides) or not _symbols(strides) <= set(self.symbols):
            return None

        @functools.lru_cache(maxsize=REMEMBERED_SIZES)
        def at(point: Point) -> list[Any]:
            values = dict(zip(self.symbols, point, strict=True))
            return [[_number(stride, values) for stride in each] for each in strides]

        of_call = self.reader
        return lambda args: at(of_call(args))

    def varies(self, place: int) -> bool:
        return bool(_symbols(self.formulas[place]))

    def _is_remade(self, place: int) -> bool:
        """A fake keeps symbols of its own trace even once they are known to be constant."""
        return self.varies(place) or self._inputs[place]._has_symbolic_sizes_strides

    @property
    def description(self) -> list[str]:
        """Of each input, with no symbol's name."""
        names = {s: type(s)(f"size{place}") for place, s in enumerate(self.symbols)}
        leaves = tree_leaves([f[:2] if isinstance(f, tuple) else f for f in self.formulas])
        return [str(leaf.xreplace(names) if _symbols(leaf) else leaf) for leaf in leaves]

    @property
    def obstacle(self) -> str | None:
        tensors = {at: value for at, value in enumerate(self._inputs) if isinstance(value, Tensor)}
        if any(self._inputs[place].node.hint is None for place in self._places):
            return "its sizes are marked as unbacked"
        if any(type(t) not in (Tensor, torch.nn.Parameter, FakeTensor) for t in tensors.values()):
            return "it has dynamic sizes, and a subclass of Tensor among its inputs"
        derived = any(isinstance(value, torch.SymFloat | torch.SymBool) for value in self._inputs)
        if derived or not _symbols(self.formulas) <= set(self.symbols):
            return "its dynamic sizes do not follow from its arguments"
        storages = {at: StorageWeakRef(tensor.untyped_storage()) for at, tensor in tensors.items()}
        users = Counter(storages.values())
        # Fakes that are made apart would hide a change to one from the other.
        if any(users[storage] > 1 and self._is_remade(at) for at, storage in storages.items()):
            return "it has dynamic sizes, and inputs that share memory"
        return None

    def fakes(self, fresh: Symbols) -> list[Any]:
        """The graph's inputs, in terms of other symbols."""
        values = dict(zip(self.symbols, fresh.numbers, strict=True))
        number = functools.partial(_number, values=values)

        def fake(place: int, value: Any) -> Any:
            if isinstance(value, torch.SymInt):
                formula = self.formulas[place]
                return number(formula) if self.varies(place) else fresh.constant(formula)
            if not isinstance(value, Tensor):
                return value
            if not self._is_remade(place):
                made = fresh.mode.from_tensor(value, static_shapes=True)
                if place in self._floats:
                    made.item_memo = fresh.real(f"float{place}", self._floats[place])
                return made
            size, stride, (offset,) = ([*map(number, part)] for part in self.formulas[place])
            with fresh.mode:
                made = torch.empty_strided(size, stride, dtype=value.dtype, device=value.device)
                if self.formulas[place][2] != [0]:
                    span = offset + 1 + sum((n - 1) * s for n, s in zip(size, stride, strict=True))
                    made = made.new_empty(span).as_strided(size, stride, offset).detach()
            return made.requires_grad_(value.requires_grad)

        return [fake(place, value) for place, value in enumerate(self._inputs)]


def _number(formula: Any, values: Mapping[Any, Any]) -> Any:
    return formula if isinstance(formula, int) else evaluate(formula, values)


def _formula(value: Any) -> Any:
    """For a tensor, those of its sizes, strides and offset."""
    if isinstance(value, Tensor):
        is_plain = value.layout == torch.strided and not value.is_nested
        parts = (value.shape, value.stride(), [value.storage_offset()]) if is_plain else [[]] * 3
        return tuple([*map(_formula, part)] for part in parts)
    if isinstance(value, torch.SymInt):
        return value.node.expr if value.node.expr.free_symbols else int(value.node.expr)
    return value if isinstance(value, int) else None


def _symbols(formulas: Any) -> set[Any]:
    return {s for leaf in tree_leaves(formulas) for s in getattr(leaf, "free_symbols", ())}
