"""Steps in a family's own parameters, such as Huber's scale and Student's degrees of freedom."""

from __future__ import annotations

from typing import Any

from statreg.families import Family
from statreg.linalg import Array
from statreg.linalg.blocks import Source


def statistics(rows: Source, family: Family, coef: Array) -> Any:
    return rows.sum(lambda block: family.statistics(block.y, block.eta(coef), block.w))


def following(family: Family, sums: Any, damped: bool) -> Family:
    """The family after one step. Damping stops parameters from swinging between two values."""
    if not family.learnt:
        return family
    new = family.updated(sums)
    if not damped:
        return new
    return new.with_values(**{n: (getattr(family, n) + getattr(new, n)) / 2 for n in new.learnt})


def change(old: Family, new: Family) -> float:
    return max((abs(getattr(new, n) / getattr(old, n) - 1) for n in old.learnt), default=0.0)


def suited(rows: Source, family: Family, coef: Array) -> Family:
    """The family with noise parameters that roughly suit the residuals of these coefficients."""
    if not family.noise:
        return family
    for _ in range(8 if family.is_smooth and family.learnt else 0):
        before, family = family, family.updated(statistics(rows, family, coef))
        if all(getattr(before, name) for name in before.noise) and change(before, family) < 0.05:
            break
    return family.finished(statistics(rows, family, coef))
