"""Users' annotations, which from Python 3.14 may name what only a type checker imports."""

from types import FunctionType


def readable[T](function: T) -> T:
    """Reading its signature or pickling it would evaluate them. Those that fail become text."""
    if isinstance(function, FunctionType):
        try:
            function.__annotations__  # noqa: B018
        except NameError:
            from annotationlib import Format, get_annotations

            function.__annotations__ = get_annotations(function, format=Format.STRING)
    return function
