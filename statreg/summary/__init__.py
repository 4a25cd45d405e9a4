"""What a fit's summary says. Each part supplies its own rows, and `report` lays them out."""

from __future__ import annotations

from statreg.fitted import FittedModel
from statreg.report import Report
from statreg.summary import coefficients, panels
from statreg.summary.remarks import notes

__all__ = ["notes", "summarise"]


def summarise(fit: FittedModel, alpha: float) -> Report:
    tables = [panels.model(fit), *coefficients.tables(fit, alpha), panels.residuals(fit)]
    title = f"Regression results ({'MAP' if fit.estimate.is_map else 'MLE'})"
    return Report(title, tables, notes(fit))
