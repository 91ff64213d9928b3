"""Tasks that differ only in sizes, device or versions, and what they learn from each other."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from tunesmith.search.features import Sizes
from tunesmith.search.grid import Grid, axes_of
from tunesmith.search.surrogate import Surrogate
from tunesmith.space.space import Branch
from tunesmith.space.variant import Variant

_MOST_RELATIVES = 24  # the latest; each makes every forecast a little slower


@dataclass(frozen=True)
class Relative:
    """A task of an earlier run."""

    name: Hashable
    sizes: Sizes
    results: Mapping[Variant, float | None]


@dataclass
class Commons:
    """What a family knows of one branch."""

    grid: Grid
    models: dict[Hashable, Surrogate] = field(default_factory=dict)
    built: dict[str, list[int]] = field(default_factory=dict)  # points, by who can run them
    changes: int = 0  # counts results, so that a forecast can be kept until there is news

    def enrol(self, name: Hashable, sizes: Sizes) -> Surrogate:
        """It takes the place of any earlier model of the same task."""
        self.models.pop(name, None)
        if len(self.models) > _MOST_RELATIVES:
            del self.models[next(iter(self.models))]
        self.models[name] = Surrogate(self.grid, sizes)
        return self.models[name]


class Family:
    def __init__(self, earlier: tuple[Relative, ...] = ()) -> None:
        self._earlier = earlier
        self._commons: dict[tuple[str, str], Commons] = {}

    def commons(self, branch: Branch) -> Commons:
        axes = axes_of(branch)
        key = branch.name, repr(axes)  # in which True is not 1
        if key not in self._commons:
            self._commons[key] = Commons(Grid(axes))
            for relative in self._earlier:
                _recall(relative, branch.name, self._commons[key])
        return self._commons[key]


def _recall(relative: Relative, branch: str, commons: Commons) -> None:
    """Whatever the version of its rule: an edit seldom moves the good points far."""
    axes, results = commons.grid.axes, {}
    for variant, result in relative.results.items():
        params = variant.params
        is_alike = variant.name == branch and not variant.inner and len(params) == len(axes)
        if is_alike and all(a.name in params and a.holds(params[a.name]) for a in axes):
            results[commons.grid.number(tuple(params[axis.name] for axis in axes))] = result
    if len(results) > 1:
        model = commons.enrol(relative.name, relative.sizes)
        for point, result in results.items():
            model.observe(point, result)
