"""What the layers above ask of a fit whose random effects are integrated out."""

from __future__ import annotations

from typing import Any, NamedTuple

from statreg.errors import InputError
from statreg.linalg import Array
from statreg.linalg.factored import Factored
from statreg.linalg.hessian import Hessian


class Variation(NamedTuple):
    """How the coefficients' covariance V = SSᵀ varies with its own estimated parameters.

    For u = cᵀS, the variance of cᵀVc is Σₖ (u Mₖ uᵀ)², where `slopes` stacks the Mₖ.
    """

    root: Array
    slopes: Array


class Marginal:
    """V = W⁻¹ + ZΣZᵀ is the response's covariance over φ. A saved fit has the attributes alone."""

    by_reml: bool
    # The number of variances and covariances.
    parameters: int
    # The log marginal likelihood at its maximum; and REML's, or NaN.
    llf: float
    log_evidence: float
    # What Laplace's determinant adds to the optimum's Xᵀψ.
    pull: Array

    def hessian(self) -> Hessian:
        """XᵀV⁻¹X."""
        raise _no_rows()

    def covariance(self) -> Factored:
        """Of the coefficients."""
        raise _no_rows()

    def variation(self) -> Variation | None:
        """None if the tests are by the normal law."""
        raise _no_rows()

    def explained(self, columns: Array) -> Array:
        """ZH⁻¹ZᵀW times n × k columns: the part of them that the random effects would take."""
        raise _no_rows()

    def recoded(self, rows: Any) -> tuple[Any, Any]:
        """The rows with their effects, and the `Solution`, in other columns of the same span."""
        raise _no_rows()


def _no_rows() -> InputError:
    return InputError(
        "this needs the training rows, which a saved fit does not hold. Fit it again."
    )
