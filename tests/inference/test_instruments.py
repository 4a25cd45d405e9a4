"""Two-stage least squares, against the textbook's algebra and against ordinary fits."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, least_squares, may_warn
from scipy import optimize, stats

import statreg as sr

COVARIANCES = [None, "HC1", "HC3", sr.Cluster("g"), sr.Cluster("g", "h"), sr.HAC(2), sr.HAC()]


def simulated(n=240, strength=1.0, seed=0):
    """x and x2 share the noise u with y. The z's are valid instruments."""
    rng = np.random.default_rng(seed)
    d = pd.DataFrame(rng.normal(size=(n, 6)), columns=["z", "z2", "z3", "w", "u", "v"])
    d = d.assign(g=rng.integers(30, size=n), h=rng.integers(12, size=n), k=rng.integers(1, 4, n))
    d["x"] = strength * (d.z + d.z2 / 2) + d.w / 2 + 0.8 * d.u + 0.6 * d.v
    d["x2"] = d.z3 - d.z2 + d.u + rng.normal(size=n)
    return d.assign(y=1 + d.x / 5 - d.w + d.u, f=np.where(d.x2 > 0, "up", "down"))


@pytest.fixture
def d():
    return simulated()


@pytest.fixture
def weak():
    return simulated(strength=0.2, seed=1)


def loaded(fit, tmp_path):
    fit.save(tmp_path / "fit")
    return sr.load(tmp_path / "fit")


def test_the_textbook_estimate_and_its_rows(d):
    fit = sr.fit("y ~ [x ~ z + z2] + w + offset(v)", d)
    first = least_squares(d.x, d.w, d.z, d.z2)
    projected = first[0] + d[["w", "z", "z2"]] @ first[1:]
    coef = least_squares(d.y - d.v, projected, d.w)
    assert list(fit.params.index) == ["Intercept", "x", "w"]
    assert_close(fit.params, coef)
    fitted = coef[0] + d[["x", "w"]] @ coef[1:] + d.v
    assert_close(fit.resid, d.y - fitted)
    assert_close(fit.predict(d[["x", "w", "v"]]), fitted)
    assert_close(fit.design_matrix().x, d.x)
    assert_close(fit.first_stage().params[["Intercept", "w", "z", "z2"]], first)
    assert_close(fit.fvalue, fit.test("x = 0, w = 0").fvalue)
    assert_close(sr.effects(fit, variables=["x"]).se, fit.bse[["x"]], 1e-6)
    assert fit.orthogonality().gap.max() < 1e-12
    assert np.isnan([fit.llf, fit.aic, fit.bic]).all()
    assert "2SLS" in repr(fit)
    assert any("no likelihood" in note for note in fit.notes)


def test_large_offsets_cost_no_digits(d):
    near = sr.fit("y ~ w + [x ~ z + z2]", d)
    far = sr.fit("y ~ w + [x ~ z + z2]", d.assign(x=d.x + 1e7, z=d.z * 1e-6 + 1, y=d.y + 1e7))
    assert_close(far.tidy().iloc[1:, :2], near.tidy().iloc[1:, :2], 1e-6)
    assert_close(far.diagnostics().statistic, near.diagnostics().statistic, 1e-5)


@may_warn
@pytest.mark.parametrize("cov", COVARIANCES[:4], ids=repr)
def test_absorbed_factors_are_dummies(weak, cov):
    weak.loc[0, "g"] = 99  # a singleton
    options = {"cov": cov, "weights": "k"}
    absorbed = sr.fit("y ~ w + [x ~ z + z2] | g + h", weak, **options)
    dummies = sr.fit("y ~ w + [x ~ z + z2] + C(g) + C(h)", weak.iloc[1:], **options)
    assert_close(absorbed.params, dummies.params[["w", "x"]])
    assert_close(absorbed.predict(weak.iloc[1:]), dummies.fittedvalues, 1e-7)
    assert_close(absorbed.rsquared, dummies.rsquared)
    assert_close(absorbed.first_stage().params, dummies.first_stage().params[["z", "z2", "w"]])
    if not isinstance(cov, sr.Cluster):  # whose weights are worked differently for dummies
        assert_close(absorbed.tidy(), dummies.tidy().loc[["w", "x"]], 1e-6)
        assert_close(*([t.statistic for t in f.instrument_tests[:2]] for f in (absorbed, dummies)))


@may_warn
@pytest.mark.parametrize("cov", COVARIANCES, ids=repr)
def test_anderson_rubin_is_the_test_of_the_reduced_form(weak, cov, tmp_path):
    def reduced(value):
        fit = sr.fit("left ~ w + z + z2", weak.assign(left=weak.y - value * weak.x), cov=cov)
        found = fit.test("z = 0, z2 = 0")
        if cov not in ("HC1", "HC3"):
            return found.pvalue
        eta = 3 / 4 * found.df_den  # Hotelling's T², of two constraints
        return stats.f.sf(found.fvalue * (eta - 1) / eta, 2, eta - 1)

    fit = sr.fit("y ~ w + [x ~ z + z2]", weak, cov=cov)
    assert_close(fit.instrument_tests[0].p, fit.first_stage().test("z = 0, z2 = 0").pvalue)
    assert_close([fit.pvalues.x, sr.anova(fit).p.x], [reduced(0)] * 2)
    assert_close(fit.test("2 * x = 1").pvalue, reduced(0.5))
    ends = fit.conf_int(0.1).loc["x"]
    assert_close([*map(reduced, ends)], [0.1, 0.1], 1e-6)
    for again in (loaded(fit, tmp_path), pickle.loads(pickle.dumps(fit))):
        assert again.summary().as_text() == fit.summary().as_text()
        assert_close(again.conf_int(0.1), fit.conf_int(0.1))


def test_when_anderson_rubin_stands_in(d, weak):
    formula = "y ~ w + [x ~ z + z2]"
    for fit in (sr.fit(formula, d), sr.fit(formula, weak, cov="classical")):
        assert_close(fit.tvalues, fit.params / fit.bse)
    assert sr.fit("y ~ [x ~ z3]", d).conf_int().loc["x"].tolist() == [-np.inf, np.inf]
    invalid = sr.fit(formula, weak.assign(y=weak.y + 3 * weak.z2 - 2 * weak.z))
    assert invalid.conf_int().loc["x"].isna().all()
    assert any("give different estimates" in note for note in invalid.notes)


def test_instruments_that_outnumber_the_clusters(d, weak):
    formula, cov = "y ~ w + [x ~ z + z2 + z3]", sr.Cluster("k", kind="CR1")
    assert np.isnan(sr.fit(formula, d.assign(y=d.x + d.z3 * d.v), cov=cov).instrument_tests[0].p)
    with pytest.warns(sr.StatregWarning, match="may be weak"):
        sr.fit(formula, weak, cov=cov)


def test_size_with_weak_instruments():
    """The t test rejects a fifth of these true hypotheses."""
    samples = (simulated(60, 0.1, seed).eval("y = y - x / 5") for seed in range(100))
    p = [sr.fit("y ~ w + [x ~ z + z2 + z3]", sample).pvalues.x for sample in samples]
    assert np.mean(np.less(p, 0.05)) <= 0.08


def test_several_columns(d):
    fit = sr.fit("y ~ w + [x ~ z] + [x2 ~ z2 + z3]", d)
    stages = fit.first_stage()
    assert_close(stages["x2"].params, sr.fit("x2 ~ z + z2 + z3 + w", d).params)
    # Sanderson and Windmeijer: the instruments' F for the residuals of x on x2, by two stages.
    left = sr.fit("x ~ w + [x2 ~ z + z2 + z3]", d).resid
    plain = sr.fit("left ~ w + z + z2 + z3", d.assign(left=left)).test("z = 0, z2 = 0, z3 = 0")
    assert_close(
        fit.diagnostics().statistic["jointly weak instruments for x"], plain.fvalue * 3 / 2
    )
    # Each is well predicted, but by the same instrument.
    alike = sr.fit("y ~ [x + twin ~ z + z3]", d.assign(twin=d.z + d.v))
    assert any("too weak for a t test of x or twin" in note for note in alike.notes)
    assert np.isinf(alike.conf_int().loc[["x", "twin"]]).all(axis=None)


@pytest.mark.parametrize("cov", [None, sr.Cluster("g"), sr.HAC(2)], ids=repr)
def test_one_of_several_weak_columns_has_the_least_test_over_the_others(weak, cov, tmp_path):
    def least(value):
        def reduced(other):
            left = weak.y - value * weak.x - other * weak.x2
            fit = sr.fit("left ~ w + z + z2 + z3", weak.assign(left=left), cov=cov)
            return fit.test("z = z2 = z3 = 0")

        best = reduced(optimize.minimize_scalar(lambda b: reduced(b).fvalue, (0, 0.1), tol=1e-5).x)
        return stats.f.sf(best.fvalue * 3 / 2, 2, best.df_den)

    fit = sr.fit("y ~ w + [x + x2 ~ z + z2 + z3]", weak, cov=cov)
    assert_close(fit.pvalues.x, least(0), 1e-5)
    assert_close(fit.test(f"x = {fit.conf_int(0.2).loc['x', 1]}").pvalue, 0.2, 1e-6)
    fit.save(tmp_path / "fit")
    loaded = sr.load(tmp_path / "fit")
    assert_close(loaded.tidy(), fit.tidy())
    with pytest.warns(sr.StatregWarning, match="Wald's stand in"):
        loaded.test("x = 1")


def test_first_stages_keep_the_rows_and_name_each_column(d):
    d.loc[:9, "y"] = np.nan
    stages = sr.fit("y ~ w + [f + x + x:w ~ z + z2 + z3 + z:w]", d, weights="k").first_stage()
    for name, left in {"f[T.up]": "I(f == 'up')", "x": "x", "x:w": "I(x * w)"}.items():
        expected = sr.fit(f"{left} ~ z + z2 + z3 + w + z:w", d.dropna(), weights="k")
        assert_close(stages[name].tidy(), expected.tidy())


def test_collinear_first_stage_residuals(d):
    """As with schooling and experience, which add up to age."""
    fit = sr.fit("y ~ [x + rest ~ z + z3]", d.assign(rest=d.z3 - d.x))
    same = sr.fit("y ~ z3 + [x ~ z]", d)
    assert_close(*(f.diagnostics().loc["endogeneity", "statistic":"p"] for f in (fit, same)))


def test_frequencies_are_repeated_rows(weak):
    formula = "y ~ w + [x ~ z + z2]"
    tally = sr.fit(formula, weak, weights=sr.Frequency("k"))
    repeated = sr.fit(formula, weak.loc[weak.index.repeat(weak.k)])
    assert_close(tally.tidy(), repeated.tidy())
    assert_close(tally.diagnostics().statistic, repeated.diagnostics().statistic)
    assert_close(tally.first_stage().tidy(), repeated.first_stage().tidy())


@pytest.mark.parametrize("absorbed", ["", "| h + k"])
def test_leaving_one_out_refits_both_stages(d, absorbed):
    formula = f"y ~ w + [x + x2 ~ z + z2 + z3] {absorbed}"
    fit = sr.fit(formula, d, weights="k")
    held_out, influence = sr.cross_validate(fit, folds="loo").predictions, fit.influence()
    for row in (0, 7):
        other = sr.fit(formula, d.drop(row), weights="k")
        assert_close(held_out[row], other.predict(d.loc[[row]]).iloc[0])
        ratio = influence.standardized[row] / influence.studentized[row]
        assert_close(ratio**2, other.scale / fit.scale)


def test_multiples_of_a_weak_coefficient_get_its_test(weak):
    fit = sr.fit("y ~ w + [x ~ z + z2]", weak)
    expected = fit.tidy().loc["x", ["p", "lower", "upper"]]
    assert_close(sr.effects(fit).loc["x", ["p", "lower", "upper"]], expected, 1e-6)
    flipped = sr.estimate(fit, "-100 * x").iloc[0]
    assert_close(flipped[["p", "upper", "lower"]], expected * [1, -100, -100])
    with pytest.warns(sr.StatregWarning, match="by Anderson-Rubin, but"):
        sr.estimate(fit, "x * w")
    for call in (lambda: fit.conf_int(method="profile"), lambda: fit.orthogonality(against="v")):
        with pytest.raises(sr.InputError, match="two stages|instruments"):
            call()


def test_nested_fits(d):
    large = sr.fit("y ~ w + v + [x ~ z + z2]", d)
    table = sr.anova(sr.fit("y ~ [x ~ z + z2]", d), large)
    assert_close(table.F.iloc[1], large.test("w = 0, v = 0").fvalue)
    assert_close(sr.anova(large).F.iloc[:3], large.tvalues.iloc[1:] ** 2)
    assert sr.anova(large).sum_sq.iloc[:3].isna().all()


@pytest.mark.parametrize(("absorbed", "cov"), [("", sr.Cluster("g")), ("| h", "HC1")])
def test_dask(weak, absorbed, cov):
    dd = pytest.importorskip("dask.dataframe")
    weak.loc[:4, "z2"] = np.nan
    formula = f"y ~ w + [x ~ z + z2 + C(k)] {absorbed}"
    local, parted = (sr.fit(formula, t, cov=cov) for t in (weak, dd.from_pandas(weak, 2)))
    assert_close(parted.tidy(), local.tidy(), 1e-7)
    assert_close(parted.diagnostics().statistic, local.diagnostics().statistic[:4], 1e-7)
    assert_close(parted.resid.compute(), local.resid, 1e-7)
    assert_close(parted.first_stage().params, local.first_stage().params)


def test_spellings(d):
    expected = sr.fit("y ~ w + [x ~ z]", d).params
    for right in ("w + [x ~ z + w]", "w + x + [x~z]", ". + [x ~ z]", "w + [(x) ~ {z * 2}]"):
        found = sr.fit(f"y ~ {right}", d[["y", "w", "x", "z"]]).params
        assert_close(found[expected.index], expected)
    with pytest.warns(sr.StatregWarning, match="'x:w' is computed from an instrumented"):
        sr.fit("y ~ x:w + [x ~ z]", d)


@pytest.mark.parametrize(
    ("right", "options", "message"),
    [
        ("[x + x2 ~ z]", {}, "too few instruments: 'x' and 'x2' would need 2"),
        ("w + [x ~ w]", {}, "too few instruments"),
        ("w + [x ~ I(2 * w)]", {}, r"'I\(2 \* w\)' adds nothing"),
        ("[x ~ I(g % 2)] | g", {}, "adds nothing to the other terms or absorbed"),
        ("[x ~ x]", {}, "its own instrument"),
        ("w | x ~ z", {}, r"as in y ~ w \+ \[x ~ z\]\n"),
        ("w | g + h | x ~ z + z2", {}, r"as in y ~ w \+ \[x ~ z \+ z2\] \| g \+ h\n"),
        ("w + (x ~ z)", {}, "square brackets"),
        ("[x]", {}, "square brackets"),
        ("w:[x ~ z]", {}, "only be added"),
        ("[x ~ 1]", {}, "needs terms"),
        ("[x ~ zz]", {}, "zz"),
        ("[x ~ y]", {}, "response"),
        ("[x ~ z] + (1 | g)", {}, "random effects"),
        ("[x ~ rbf(z)]", {}, "needs a prior"),
        ("[x ~ z]", {"prior": "ridge"}, "no prior"),
        ("[x ~ z]", {"family": "huber"}, "need least squares"),
    ],
)
def test_refusals(d, right, options, message):
    with pytest.raises(sr.InputError, match=message):
        sr.fit(f"y ~ {right}", d, **options)


def judges(rng, cases):
    judge, noise = np.arange(40).repeat(cases), rng.normal(size=(2, 40 * cases))
    x = 0.4 * rng.normal(size=40)[judge] + 0.8 * noise[0] + 0.6 * noise[1]
    return pd.DataFrame({"judge": judge, "x": x, "y": noise[0]})


def test_a_robust_test_of_many_weak_instruments_keeps_near_its_level():
    """On the F law of a known covariance, it would reject 29% of these true nulls."""
    rng = np.random.default_rng(0)
    fits = (sr.fit("y ~ [x ~ C(judge)]", judges(rng, 10), cov="HC1") for _ in range(100))
    assert np.mean([fit.pvalues["x"] < 0.05 for fit in fits]) <= 0.12


def test_cr1_of_many_weak_instruments_has_hotellings_law():
    rng = np.random.default_rng(0)
    data, cov = judges(rng, 10).assign(day=np.arange(400) % 67), sr.Cluster("day", kind="CR1")
    wald = sr.fit("y ~ C(judge)", data, cov=cov).test(np.eye(40)[1:])
    expected = stats.f.sf(wald.fvalue * (66 - 38) / 66, 39, 66 - 38)
    assert_close(sr.fit("y ~ [x ~ C(judge)]", data, cov=cov).pvalues["x"], expected)


def test_instruments_nested_in_the_clusters_do_not_pass_for_strong():
    with pytest.warns(sr.StatregWarning, match="may be weak"):
        sr.fit("y ~ [x ~ C(judge)]", judges(np.random.default_rng(0), 50), cov=sr.Cluster("judge"))
