"""Picking the variants of a branch that lie near given settings."""


def steps(branch, variant, params):
    """How far `variant` lies from `params`, or from the middle, summed over the axes."""

    def place(values, value):
        return values.index(value) if value in values else (len(values) - 1) // 2

    return sum(
        abs(values.index(variant.params[axis]) - place(values, params.get(axis)))
        for axis, values in branch.axes.items()
    )
