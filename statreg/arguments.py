"""Checks of the fit that a function was given."""

from statreg.data.partitions import refuse_dask
from statreg.design.rows import Rows
from statreg.errors import InputError
from statreg.result import Fit


def check_fit(fit: object, job: str = "this plot") -> None:
    if not isinstance(fit, Fit):
        raise InputError(f"{job} needs a result of sr.fit, not {type(fit).__name__}.")


def rows_in_memory(fit: Fit, job: str) -> Rows:
    """The fit's training rows, or an error that names the job."""
    check_fit(fit, job)
    return fit.estimate.rows if fit.estimate.rows.in_memory else refuse_dask(job)
