"""Old home."""

from statreg.formula.factor_expr import Chain

__all__ = ["Chain"]
