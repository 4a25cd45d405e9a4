"""Columns that a fit has not read, in memory that the user can still write to.

`with_cov(Cluster("firm"))` reads such a column long after the fit. To copy them all would double
a wide frame, so numbers are only checksummed, and a change is refused.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any
from zlib import crc32

import numpy as np
import pandas as pd

from statreg.data import narwhals_frames as foreign
from statreg.errors import InputError
from statreg.linalg import Array

_COPIES_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3


def copies_on_write() -> bool:
    """Whether pandas itself keeps a shallow copy safe from edits."""
    return _COPIES_ON_WRITE or pd.options.mode.copy_on_write is True


class Unread:
    """Some columns of a pandas or narwhals frame, as they are now."""

    def __init__(self, native: Any, names: Collection[str]) -> None:
        self._checksums: dict[str, int] = {}
        self._copies: dict[str, pd.Series] = {}
        if isinstance(native, pd.DataFrame):
            for name in names:
                series = native[name]
                if isinstance(series.dtype, np.dtype) and series.dtype != object:
                    self._checksums[name] = _checksum(series.to_numpy())
                else:
                    self._copies[name] = series.copy()
        elif names:
            for name in foreign.may_view_numpy(native, names):
                self._checksums[name] = _checksum(native[name].to_numpy())

    def column(self, native: Any, name: str) -> Any:
        """A column with the values that it had."""
        if name in self._copies:
            return self._copies[name]
        column = native[name]
        if name in self._checksums and _checksum(column.to_numpy()) != self._checksums[name]:
            raise InputError(
                f"column {name!r} has been changed since the fit, which did not use it and so "
                "kept no copy. Pass its values in place of its name, or fit again."
            )
        return column


def _checksum(values: Array) -> int:
    return crc32(np.ascontiguousarray(values).view(np.uint8).data)
