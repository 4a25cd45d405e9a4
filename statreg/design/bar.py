"""ivreg's `y ~ x + w | z + w`, which here would absorb z and w and silently leave x as it is."""

from __future__ import annotations

import numpy as np

from statreg.design.layout import Design
from statreg.errors import InputError

_MEANING = "a '|' absorbs factors, and does not list instruments as in R's ivreg"


def check_absorbed(design: Design) -> None:
    """Refuse what follows a bar if it reads as instruments, or as a measurement."""
    formula, terms = design.formula, design.absorbed_terms
    if not terms or formula.instruments:
        return
    before = [term.name for term in design.terms if term.variables]
    numbers = [term for term in terms if term.is_numeric]
    after = [term.label for term in terms]
    shared = [name for name in before if name in after]
    own, added = ([n for n in names if n not in shared] for names in (before, after))
    inside = f"[{' + '.join(own) or 'x'} ~ {' + '.join(added) or 'z'}]"
    ours = f"{formula.response.label} ~ {' + '.join([*shared, inside])}"
    if shared and own and any(term.label in added for term in numbers):
        raise InputError(
            f"{shared[0]} is on both sides of the bar, but {_MEANING}. For two-stage least "
            f"squares, write {ours}. To absorb {shared[0]}, take it out before the bar."
        )
    for term in numbers:
        if term.levels.dtype.kind == "f" and np.modf(term.levels.to_numpy(float))[0].any():
            raise InputError(
                f"{term.label} holds numbers that are not whole, but {_MEANING}. For two-stage "
                f"least squares, write {ours}. If each value is a group, write | C({term.label})."
            )
