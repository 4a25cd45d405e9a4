"""Checks of the fits that a function was given."""

import numpy as np

from statreg.data.partitions import refuse_dask
from statreg.design.repeated import RepeatedRows, check_repeats
from statreg.design.rows import Rows
from statreg.errors import InputError
from statreg.fitted import FittedModel


def check_fit(fit: object, job: str = "this plot") -> None:
    if not isinstance(fit, FittedModel):
        raise InputError(f"{job} needs a result of sr.fit, not {type(fit).__name__}.")


def rows_in_memory(fit: FittedModel, job: str) -> Rows:
    """The fit's training rows, or an error that names the job."""
    check_fit(fit, job)
    if not (rows := fit.estimate.rows).in_memory:
        refuse_dask(job)
    if isinstance(rows, RepeatedRows):
        check_repeats(rows.n, job)
    return fit.estimate.local_rows


def same_rows(first: Rows, second: Rows) -> bool:
    """Whether two fits use the same rows of the data, in the same order."""
    if not first.index.equals(second.index):
        return False
    # Repeated labels cannot tell rows apart, so in one frame the positions must agree as well.
    if first.index.is_unique or len(first.frame) != len(second.frame):
        return True
    every = np.arange(first.n)
    return np.array_equal(first.in_frame(every), second.in_frame(every))
