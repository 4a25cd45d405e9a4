"""Regression from an R-style formula: any noise model with any prior, exact and fast.

Examples
--------
>>> import statreg as sr
>>> fit = sr.fit("y ~ poly(x, 5) + rbf(x)", sr.datasets.load("sine"))
>>> print(fit.summary())  # doctest: +SKIP
"""

from statreg import datasets, plot
from statreg.analysis.anova import anova
from statreg.analysis.delta import estimate
from statreg.analysis.effects import effects
from statreg.analysis.means import contrasts, means
from statreg.analysis.means.inverse import invert
from statreg.bases import Basis
from statreg.design.weights import Frequency, Sampling
from statreg.errors import InputError, StatregError, StatregWarning
from statreg.families import (
    MM,
    Beta,
    Binomial,
    Family,
    Gamma,
    Gaussian,
    Huber,
    Laplace,
    NegativeBinomial,
    Poisson,
    Quantile,
    StudentT,
    Tweedie,
)
from statreg.inference.covariance.clusters import Cluster
from statreg.inference.covariance.hac import HAC
from statreg.model import fit
from statreg.priors import ElasticNet, Flat, Jeffreys, Lasso, Ridge
from statreg.result import Fit, load
from statreg.selection.bootstrap import bootstrap
from statreg.selection.compare import compare
from statreg.selection.cross_validation import cross_validate
from statreg.selection.learning import learning_curve
from statreg.selection.select import select
from statreg.summary.regression_table import table
from statreg.version import __version__ as __version__

__all__ = [
    "fit", "Fit", "load", "datasets",
    "Family", "Gaussian", "Laplace", "Quantile", "Huber", "StudentT", "Binomial", "Poisson",
    "NegativeBinomial", "Gamma", "Tweedie", "Beta", "MM",
    "Flat", "Jeffreys", "Ridge", "Lasso", "ElasticNet",
    "Basis", "Cluster", "HAC", "Frequency", "Sampling",
    "cross_validate", "select", "compare", "learning_curve", "anova", "effects", "table", "plot",
    "means", "contrasts", "estimate", "invert", "bootstrap",
    "StatregError", "InputError", "StatregWarning",
]  # fmt: skip
