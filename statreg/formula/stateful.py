"""formulaic's stateful transforms, which fill a dict when they first see data and then read it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from formulaic import FactorValues


def is_stateful(function: Any) -> bool:
    return getattr(function, "__is_stateful_transform__", False) is True


class Stateful:
    """A transform with its state. Only `learn` changes the state."""

    def __init__(self, transform: Callable[..., Any], state: dict[str, Any]) -> None:
        self.transform, self.state = transform, state

    def learn(self, *args: Any, **keywords: Any) -> None:
        self.transform(*args, _state=self.state, **keywords)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        result = self.transform(*args, _state=deepcopy(self.state), **keywords)
        if isinstance(result, FactorValues):
            result = result.__wrapped__
        if not isinstance(result, Mapping):
            return result
        # Several columns, beside any metadata, whose keys formulaic begins with two underscores.
        return np.column_stack([v for key, v in result.items() if not str(key).startswith("__")])
