"""The levels of a grouping in the file: numbers and times as arrays, crossings as codes."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from statreg.design.grouping import Grouping
from statreg.errors import InputError
from statreg.storage.schema import Record, array, either, instance, sequence
from statreg.storage.values import Reader, Unstorable, Writer

_LEVELS = Record(
    "grouping",
    labels=sequence(either(instance("an array", np.ndarray), instance("a list", list))),
    codes=sequence(array("levels", of="integers")),
)


def write_levels(grouping: Grouping, writer: Writer) -> dict[str, Any]:
    levels = grouping.levels
    parts, codes = [levels], []
    if isinstance(levels, pd.MultiIndex):
        levels = levels.remove_unused_levels()
        parts, codes = [*levels.levels], [np.array(each) for each in levels.codes]
    try:
        labels = writer.value([*map(_plain, parts)])
    except Unstorable as error:
        name = grouping.variable.label
        message = f"among the levels of {name!r}, {error} Convert the column to text."
        raise InputError(message) from None
    return {"labels": labels, "codes": writer.value(codes)}


def _plain(levels: pd.Index) -> Any:
    values = levels.to_numpy()
    return values if values.dtype.kind in "biufMm" else levels.tolist()


def read_levels(stored: dict[str, Any], factors: int, reader: Reader) -> pd.Index:
    labels, codes = _LEVELS.read_whole(stored, reader).values()
    if (len(labels), len(codes)) != (factors, factors if factors > 1 else 0):
        raise ValueError("a grouping's levels are not those of its factors")
    parts = [pd.Index(part, tupleize_cols=False) for part in labels]
    levels = pd.MultiIndex(parts, codes) if codes else parts[0]
    if not len(levels) or not levels.is_unique:
        raise ValueError("a grouping's levels are not distinct")
    return levels
