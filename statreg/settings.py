"""What families and priors share: frozen settings, filled in as they are learnt."""

from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar

from statreg.errors import InputError, listing

T = TypeVar("T")


class Settings:
    def with_values(self, **values: Any) -> Self:
        """A copy with these attributes set, past the checks that apply to a user's settings."""
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__, **values)
        return other


def resolve(argument: str, value: Any, kind: type[T], names: Mapping[str, Callable[[], T]]) -> T:
    """The object that a setting stands for: a string or a class is short for its defaults."""
    if isinstance(value, str) and value in names:
        return names[value]()
    if isinstance(value, type) and issubclass(value, kind):
        return value()
    if isinstance(value, kind):
        return value
    valid = listing(names, 20, "or")
    raise InputError(f"{argument} must be {valid}, or a {kind.__name__} object, not {value!r}.")
