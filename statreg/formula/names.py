"""What a name in a formula stands for: the caller's variable, or a built-in."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping
from copy import deepcopy
from datetime import date, timedelta
from typing import Any

import numpy as np
import pandas as pd

from statreg.errors import InputError, listing
from statreg.formula.caller import Hidden, fixed
from statreg.formula.functions import Scope, overrides

_MUTABLE = (list, dict, set, np.ndarray, pd.Series)
_SETTINGS = (*_MUTABLE, tuple, date, timedelta, pd.Index)

_SMOOTH = "For a smooth curve or surface, use rbf(x) or rbf(x, z)."
_ADVICE = dict.fromkeys(["s", "te", "ti", "t2", "lo"], _SMOOTH)
_ADVICE["cbind"] = (
    "A fit has one response, so fit each of several by itself. If they are binomial successes "
    "and failures, use the proportion as the response, with the trials as weights=."
)


class Names:
    """Reads the caller's names from `scope`, and keeps in `used` a snapshot of each."""

    def __init__(self, scope: Mapping[str, Any], used: Scope) -> None:
        self.scope, self.used = scope, used
        # A refit's scope is that of the fit before it.
        self.earlier = scope if isinstance(scope, Scope) else Scope()

    def is_own(self, name: str, called: bool) -> bool:
        return name in self.scope and overrides(name, self.scope[name], called)

    def own(self, name: str) -> Any:
        value = self.scope[name]
        if isinstance(value, Hidden):
            raise value.error(name)
        self.used[name] = _snapshot(value)
        return self.used[name]

    def setting(self, text: str, value: Any) -> Any:
        """Keep the value of a part that reads no column, so that refits get the same."""
        if np.isscalar(value) or isinstance(value, _SETTINGS):
            value = self.used.settings[text] = _snapshot(value)
        return value


def _snapshot(value: Any) -> Any:
    return deepcopy(value) if isinstance(value, _MUTABLE) else fixed(value)


def no_such_function(name: str) -> InputError:
    advice = _ADVICE.get(name, "If it is yours, pass it in functions=.")
    return InputError(
        f"there is no function {name!r}, in statreg or where the formula was written. {advice}"
    )


def check_settings(
    text: str, target: Callable[..., Any], count: int, keywords: Collection[str]
) -> None:
    """Refuse `count` arguments and these keywords if a basis or a built-in cannot take them."""
    # A basis may hand the keywords that it does not know to its parent.
    owners: Any = target.__mro__[:-1] if isinstance(target, type) else [target]
    valid: list[str] = []
    for owner in owners:
        parameters = inspect.signature(owner).parameters.values()
        valid += [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        if all(p.kind is not p.VAR_KEYWORD for p in parameters):
            break
    settings = f"Its settings are {listing(dict.fromkeys(valid), 12)}." if valid else "It has none."
    if unknown := [key for key in keywords if key not in valid]:
        raise InputError(f"{text} has no setting {listing(unknown, last='or')}. {settings}")
    try:
        inspect.signature(target).bind(*range(count), **dict.fromkeys(keywords))
    except TypeError as error:
        raise InputError(f"cannot read the settings of {text}: {error}. {settings}") from None
