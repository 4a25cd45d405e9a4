"""Absorbed factors give what their dummies give."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import statreg as sr

RESPONSES = {"gaussian": "y", "poisson": "count", "binomial": "hit", "negbin": "spread"}
SLOPES = ["x", "z"]


def panel(seed=0, units=40, periods=6, firms=8):
    random = np.random.default_rng(seed)
    unit, year = np.divmod(np.arange(units * periods), periods)
    n, firm = len(unit), random.integers(firms, size=len(unit))
    effect = (random.normal(size=units)[unit] + random.normal(size=firms)[firm] + year / 5) / 2
    x, z = random.normal(size=n) + effect, random.normal(size=n)
    eta = 0.4 * x - 0.3 * z + effect
    data = {"unit": unit, "year": year, "firm": firm, "x": x, "z": z}
    data |= {"y": eta + random.normal(size=n), "count": random.poisson(np.exp(eta))}
    data["hit"] = (random.logistic(size=n) < eta - 0.5) * 1
    data["spread"] = random.poisson(np.exp(eta + 1) * random.gamma(1.0, size=n))
    data["w"] = random.integers(1, 4, n) * 1.0
    return pd.DataFrame(data).sample(frac=0.85, random_state=seed)


def both(left, factors, data, **options):
    """The absorbed fit, and that of dummies to the rows that it kept."""
    absorbed = sr.fit(f"{left} | {' + '.join(factors)}", data, **options)
    dummies = " + ".join(f"C({factor})" for factor in factors)
    return absorbed, sr.fit(f"{left} + {dummies}", data.loc[absorbed.resid.index], **options)


@pytest.mark.parametrize("family", RESPONSES)
@pytest.mark.parametrize("factors", [["unit"], ["year", "unit"], ["unit", "firm", "year"]])
def test_everything_equals_that_of_dummies(family, factors):
    data, weights = panel(len(factors)), "w" if len(factors) == 2 else None
    left = f"{RESPONSES[family]} ~ x + z + offset(w / 9)"
    ours, theirs = both(left, factors, data, family=family, weights=weights, cov="classical")
    assert list(ours.params.index) == SLOPES
    assert_allclose(ours.tidy(), theirs.tidy().loc[SLOPES], rtol=1e-7)
    for name in ["df_resid", "df_model", "llf", "aic", "deviance", "rsquared", "rsquared_adj"]:
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-8, err_msg=name)
    new = data.loc[ours.resid.index].assign(x=0.5)
    assert_allclose(ours.resid, theirs.resid, atol=1e-7)
    assert_allclose(ours.influence(), theirs.influence(), atol=1e-6)
    intervals = (fit.predict_interval(new, kind="mean") for fit in (ours, theirs))
    assert_allclose(*intervals, rtol=1e-6, atol=1e-9)
    assert ours.orthogonality()["gap"].max() < 1e-9


def test_group_effects_are_the_dummies_coefficients():
    data = panel()
    effects = sr.fit("y ~ x | firm + unit + year", data).group_effects()
    dummies = sr.fit("y ~ 0 + C(firm) + C(unit) + C(year) + x", data).tidy().drop("x")
    is_reference = (effects["group"] != "firm") & (effects["level"] == 0)
    assert not effects.loc[is_reference, ["estimate", "se"]].to_numpy().any()
    columns = ["estimate", "se"]
    assert_allclose(effects.loc[~is_reference, columns], dummies[columns], rtol=1e-9)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_saved_fit_is_whole(family, tmp_path):
    data = panel().assign(born=lambda d: d["unit"] / 7)
    fit = sr.fit(f"{RESPONSES[family]} ~ x + born | unit + firm:year", data, family=family)
    fit.save(tmp_path / "fit")
    loaded, new = sr.load(tmp_path / "fit"), data.loc[fit.resid.index]
    assert str(loaded.summary()) == str(fit.summary())
    pd.testing.assert_frame_equal(loaded.group_effects(), fit.group_effects())
    pd.testing.assert_frame_equal(loaded.orthogonality(), fit.orthogonality())
    pd.testing.assert_frame_equal(loaded.predict_interval(new), fit.predict_interval(new))
