"""JSON columns of a known form. What lacks it is read as absent, so one row cannot spoil a page."""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

Form = Callable[[Any], bool]

_MOST = 1e30  # beyond any time or count; products and ratios of such stay finite


def number(value: Any) -> bool:
    return (positive(value) or value == 0) and type(value) is not bool


def positive(value: Any) -> bool:
    return type(value) in (int, float) and 1 / _MOST < value < _MOST


def text(value: Any) -> bool:
    return type(value) is str


def optional(form: Form) -> Form:
    return lambda value: value is None or form(value)


def listed(form: Form) -> Form:
    return lambda value: type(value) is list and all(map(form, value))


def by_name(form: Form) -> Form:
    return lambda value: type(value) is dict and all(map(form, value.values()))


def having(**forms: Form) -> Form:
    """An object, which may have other entries too."""
    return lambda value: (
        type(value) is dict and all(form(value.get(name)) for name, form in forms.items())
    )


class Formed(sa.TypeDecorator[Any]):
    """If it is `required`, an empty object stands for an absent one."""

    impl = sa.JSON
    cache_ok = True

    def __init__(self, form: Form, required: bool = False) -> None:
        super().__init__(none_as_null=not required)
        self.form, self.required = form, required

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> Any:
        return value if self.form(value) else {} if self.required else None
