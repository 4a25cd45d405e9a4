"""Plots of fits, with matplotlib. Each returns its Axes or Figure, and none calls `show`."""

from statreg.plot.curves import fit
from statreg.plot.estimates import coefficients
from statreg.plot.levels import group_effects, means
from statreg.plot.partial_effects import partial
from statreg.plot.paths import path
from statreg.plot.profiles import event_study, quantiles
from statreg.plot.residual_plots import residuals
from statreg.plot.score_plots import learning_curve, selection
from statreg.plot.surfaces import contour

__all__ = [
    "fit", "partial", "contour", "residuals", "coefficients", "means", "group_effects",
    "event_study", "quantiles", "path", "selection", "learning_curve",
]  # fmt: skip
