"""The reference grid that effects and plots share."""

import numpy as np
from helpers import assert_close
from inference_cases import PANEL

import statreg as sr
from statreg.analysis.covariates import covariates_of, reference_values
from statreg.analysis.grid import PredictionGrid, crossed


def test_a_reference_grid_crosses_levels_and_holds_the_rest():
    fit = sr.fit("y ~ a * b + x + z", PANEL)
    a, b, *rest = covariates_of(fit, fit.estimate.rows).values()
    table = crossed({"a": a.levels, "b": b.levels}, reference_values(rest, {"z": 2.0}))
    assert len(table.drop_duplicates()) == len(table) == PANEL.a.nunique() * PANEL.b.nunique()
    assert set(table.z) == {2.0}
    assert set(table.x) == {np.quantile(PANEL.x, 0.5, method="lower")}
    X, _ = PredictionGrid.of(fit.design, table).block()
    assert_close(X.times(fit.estimate.coef), fit.predict(table))
