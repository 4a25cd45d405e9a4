"""When instruments are too weak for a t test, so that Anderson and Rubin's takes its place."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from statreg.errors import listing
from statreg.inference.covariance import Covariance, Uncertainty
from statreg.inference.estimate import Estimate
from statreg.inference.instrumental.anderson_rubin import (
    AndersonRubin,
    EachColumn,
    Profiled,
    Quadratic,
)
from statreg.inference.instrumental.instruments import LEAST_F, Stages
from statreg.inference.wald import WaldTest
from statreg.linalg import Array

# The test takes a regression for each pair of instrumented columns, and is made for this many.
_MOST_COLUMNS = 20


def allowing_for_weakness(fitted: Estimate, cov: Covariance, found: Uncertainty) -> Uncertainty:
    """A fit's uncertainty, with Anderson and Rubin's test of each column that needs it."""
    stages = Stages(fitted, cov)
    if found.matrix is None or not len(stages.columns) or fitted.is_exact:
        return found
    names = np.array(fitted.rows.design.names)[stages.columns]
    strengths = np.array([test.fvalue for test in stages.conditional])
    if len(names) > _MOST_COLUMNS:
        doubtful = names[~(strengths >= LEAST_F)].tolist()
        warning = (
            f"The instruments are weak for {listing(doubtful)}, and too many columns are "
            "instrumented for a test that allows for that. Tests and intervals are too hopeful."
        )
        return _warned(found, warning) if doubtful else found
    quadratic = cache(partial(Quadratic.of, stages))
    variances = found.matrix.diagonal()[stages.columns]
    weak = [at for at in range(len(names)) if _is_weak(stages, at, quadratic)]
    if not weak:
        return found
    if np.isnan(strengths).any():
        return _warned(
            found,
            f"The instruments may be weak, and this covariance ({found.label}) has no joint test "
            "of them: they are too many, or one rests on a single cluster or row. Tests and "
            "intervals may be far too hopeful.",
        )
    if not (weak := [at for at in weak if variances[at] > 0]):
        return found
    tests = [_test_of(stages, at, variances[at] ** 0.5, quadratic()) for at in weak]
    kind = "conditional" if len(names) > 1 else "first-stage"
    whose = "its p-value and interval" if len(weak) == 1 else "their p-values and intervals"
    note = (
        f"The instruments are too weak for a t test of {' or '.join(names[weak])} ({kind} F = "
        f"{strengths[weak].min():.3g}), so {whose} are Anderson and Rubin's. An "
        "infinite interval means that the data cannot bound it, and an empty one that the "
        "instruments disagree. Standard errors and the other tests are Wald's, and may be too "
        "hopeful."
    )
    inversion = tests[0] if len(tests) == 1 else EachColumn(tests)
    return found._replace(inversion=inversion, notes=(*found.notes, note))


def _test_of(stages: Stages, at: int, se: float, quadratic: Quadratic) -> AndersonRubin:
    coef, column = stages.fitted.coef, stages.columns[at]
    test: Callable[..., WaldTest] = (
        quadratic if stages.cov.has_fixed_df else partial(_directly, stages)
    )
    if len(stages.columns) > 1:
        test = Profiled(quadratic, at, test)
    return AndersonRubin(np.arange(len(coef)) == column, float(coef[column]), float(se), test)


def _directly(stages: Stages, a: float, b: Array | float) -> WaldTest:
    return stages.on_instruments(a, np.atleast_1d(b)).test()


def _least_strong_f(instruments: int, endogeneity: float) -> float:
    """The first-stage F from which a t test at 5% keeps near its level.

    Its distortion grows with r²/F, for the correlation r of the two equations' noise, and with
    the number of instruments. For one and r = 1, this is near Lee et al.'s (2022) 104.7.
    """
    return LEAST_F + 20 * (instruments + 4) * endogeneity


def _is_weak(stages: Stages, at: int, quadratic: Callable[[], Quadratic]) -> bool:
    """Whether a t test of an instrumented column could miss its level."""
    stage, strength, count = stages.apart[at], stages.conditional[at].fvalue, stages.spare + 1
    if strength == np.inf:
        return False
    # A robust F can be large where two stages are weak, which Montiel Olea and Pflueger's (2013)
    # effective F is not. Like the conditional F, it is over the instruments that the column has.
    noise = stage.noise()
    if np.isnan(strength):  # The sandwich may see no noise, as of dummies nested in its clusters.
        noise = max(noise, len(stage.tested) * stage.estimate.dispersion)
    if (noise := noise * count / len(stage.tested)) > 0:
        strength = np.fmin(strength, stage.coef @ stage.gram @ stage.coef / noise)
    if strength >= _least_strong_f(count, 1.0):
        return False
    endogeneity = quadratic().endogeneity(stage.gram, stages.weights_apart[at])
    return not strength >= _least_strong_f(count, endogeneity)


def _warned(found: Uncertainty, warning: str) -> Uncertainty:
    return found._replace(warnings=(*found.warnings, warning))
