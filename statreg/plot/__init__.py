"""Plots of fits, with matplotlib. Each returns its Axes or Figure, and none calls `show`."""

from statreg.plot.curves import fit, partial
from statreg.plot.estimates import coefficients, path
from statreg.plot.residual_plots import residuals
from statreg.plot.score_plots import learning_curve, selection

__all__ = ["fit", "partial", "residuals", "coefficients", "path", "selection", "learning_curve"]
