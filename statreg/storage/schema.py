"""The means to declare a key of the file: its type, its shape, and the attribute that it holds."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from statreg.errors import listing
from statreg.storage.values import Reader, Writer

# The lengths that go by a name, such as "p" for the number of columns.
Sizes = dict[str, int]


class Field(NamedTuple):
    """What a key must hold. `description` completes "it is not ..." in a refusal."""

    description: str
    accepts: Callable[[Any, Sizes], Any]
    # The attribute in memory, if its name is not the key's.
    attribute: str | None = None
    required: bool = True

    def held_in(self, attribute: str) -> Field:
        return self._replace(attribute=attribute)

    def or_absent(self) -> Field:
        return self._replace(required=False)

    def or_null(self) -> Field:
        return either(self, NULL)

    def where(self, description: str, holds: Callable[[Any], Any]) -> Field:
        return Field(description, lambda value, sizes: self.accepts(value, sizes) and holds(value))


class Record:
    """A JSON object's keys. A named length must be the same wherever the record has it."""

    def __init__(self, name: str, /, **fields: Field) -> None:
        self.name, self.fields = name, fields
        self.attributes = {key: field.attribute or key for key, field in fields.items()}

    def write(self, source: Any, writer: Writer) -> dict[str, Any]:
        """The attributes of an object, by their keys."""
        return {key: writer.value(getattr(source, name)) for key, name in self.attributes.items()}

    def read_whole(self, stored: dict[str, Any], reader: Reader) -> dict[str, Any]:
        """`read`, for an object that may have no other keys."""
        values = self.read(stored, reader)
        if unknown := stored.keys() - self.fields:
            raise ValueError(f"{self.name} has no {listing(sorted(unknown))}")
        return values

    def read(self, stored: dict[str, Any], reader: Reader) -> dict[str, Any]:
        """The checked values, by their attributes' names."""
        if not isinstance(stored, dict):
            raise ValueError(f"{self.name} is not an object")
        values, sizes = {}, dict(reader.sizes)
        for key, field in self.fields.items():
            if key in stored:
                value = values[self.attributes[key]] = reader.value(stored[key])
                if not field.accepts(value, sizes):
                    raise ValueError(f"{self.name}.{key} is not {field.description}")
            elif field.required:
                raise ValueError(f"{self.name}.{key} is missing")
        return values


def instance(description: str, *kinds: type) -> Field:
    return Field(description, lambda value, _: isinstance(value, kinds))


def either(first: Field, second: Field) -> Field:
    return Field(
        f"{first.description} or {second.description}",
        lambda value, sizes: first.accepts(value, sizes) or second.accepts(value, sizes),
    )


def one_of(*choices: str) -> Field:
    return TEXT.where(f"one of {choices}", lambda value: value in choices)


def between(low: int, high: int) -> Field:
    return COUNT.where(f"a whole number from {low} to {high}", lambda value: low <= value <= high)


def sequence(item: Field, kind: Any = list) -> Field:
    return Field(
        f"a {kind.__name__} with each item {item.description}",
        lambda value, sizes: isinstance(value, kind) and all(item.accepts(v, sizes) for v in value),
    )


def row(*items: Field) -> Field:
    """A fixed number of values, each of its own type."""

    def accepts(value: Any, sizes: Sizes) -> bool:
        if not isinstance(value, list | tuple) or len(value) != len(items):
            return False
        return all(item.accepts(v, sizes) for item, v in zip(items, value, strict=True))

    return Field(f"[{', '.join(item.description for item in items)}]", accepts)


def by_name(item: Field) -> Field:
    def accepts(value: Any, sizes: Sizes) -> bool:
        return isinstance(value, dict) and all(
            isinstance(name, str) and item.accepts(v, sizes) for name, v in value.items()
        )

    return Field(f"a dict by name with each value {item.description}", accepts)


def array(*shape: int | str | None, of: str = "floats") -> Field:
    """Each length is a number, a name, or None for any."""
    kinds = {"floats": "f", "integers": "iu", "booleans": "b"}[of]

    def accepts(value: Any, sizes: Sizes) -> bool:
        if not isinstance(value, np.ndarray) or value.dtype.kind not in kinds:
            return False
        return value.ndim == len(shape) and all(
            (sizes.setdefault(wanted, found) if isinstance(wanted, str) else wanted)
            in (found, None)
            for wanted, found in zip(shape, value.shape, strict=True)
        )

    lengths = ", ".join("any" if length is None else str(length) for length in shape)
    return Field(f"an array of {of} of shape ({lengths})", accepts)


def _is_number(value: Any, _: Sizes) -> bool:
    if isinstance(value, Integral):
        return not isinstance(value, bool) and abs(int(value)) < 2**63
    return isinstance(value, Real)


ANYTHING = Field("a value", lambda *_: True)
NULL = instance("null", type(None))
TEXT = instance("text", str)
FLAG = instance("true or false", bool, np.bool_)
# A statistic that is undefined is NaN, so only `FINITE` and `POSITIVE` refuse that.
NUMBER = Field("a number", _is_number)
NOT_NEGATIVE = NUMBER.where("a number from 0 up", lambda value: not value < 0)
FINITE = NUMBER.where("a finite number", lambda value: abs(value) < np.inf)
POSITIVE = NUMBER.where("a positive number", lambda value: value > 0)
SHARE = NUMBER.where("a number from 0 to 1", lambda value: not (value < 0 or value > 1))
COUNT = NOT_NEGATIVE.where("a count", lambda value: isinstance(value, Integral))
