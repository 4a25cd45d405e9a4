"""The former home of linalg/hessian.py, until its last callers have moved."""

from statreg.linalg import Array
from statreg.linalg.blocks import Source
from statreg.linalg.hessian import CrossProducts, ExplicitHessian, Hessian, ImplicitHessian

__all__ = ["CrossProducts", "ExplicitHessian", "Hessian", "ImplicitHessian"]


def origin(rows: Source) -> Array:
    return rows.origin


def cross_products(rows: Source) -> CrossProducts:
    return rows.cross_products
