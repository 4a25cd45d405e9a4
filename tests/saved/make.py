"""Makes the saved fits in this folder, each with the numbers that it gave before it was saved.

Every later release must open these files, so they are never written again: running this script
adds only the cases that have no file yet.
"""

import json
import warnings
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd

import statreg as sr

HERE = Path(__file__).resolve().parent
SCALARS = (
    "nobs edf df_model df_resid ssr sigma2 scale llf aic bic log_posterior log_evidence deviance "
    "rsquared rsquared_adj fvalue f_pvalue"
)

# The caller's constants, which a file holds.
CUT, KNOTS, SIZES = 200, [40.0, 46.0], {"Adelie": 1.0, "Chinstrap": 2.0, "Gentoo": 4.0}


def tenth(x):
    return x / 10


class Hinge(sr.Basis):
    def learn(self, sample):
        self.knot = sample.quantiles(0.5)

    def apply(self, x):
        return np.column_stack([x, np.maximum(x - self.knot, 0)])


class Exponential(sr.Family):
    def mean(self, eta):
        return np.exp(eta)

    def log_density(self, y, eta, w):
        return -w * (eta + y * np.exp(-eta))

    def derivatives(self, y, eta, w):
        return w * (y * np.exp(-eta) - 1), w * y * np.exp(-eta)

    def quantile(self, share, eta, w):
        return -np.exp(eta) * np.log1p(-share)


OWN = [tenth, Hinge, Exponential]


def penguins():
    """The bundled penguins under short names, with columns of every type made from them."""
    names = ["species", "island", "bill", "depth", "flipper", "mass", "sex", "year"]
    data = sr.datasets.load("penguins").set_axis(names, axis=1)
    row = pd.Series(np.arange(len(data)))
    time = pd.to_datetime("2007-11-01") + pd.to_timedelta(row % 3 * 40, unit="D")
    return data.assign(
        w=1.0 + row % 3,
        nest=row % 110,
        text=data.species + " on " + data.island + " ring" + (row % 43).astype(str),
        time=time,
        zoned=(time + pd.to_timedelta(row % 2, unit="h")).dt.tz_localize("Pacific/Auckland"),
        day=time.dt.date,
        month=time.dt.to_period("M"),
        wait=pd.to_timedelta(row % 5, unit="h"),
        share=row % 7 / 4,
        price=(row % 11).map(lambda n: Decimal(int(n)) / 10),
        even=row % 4 < 2,
        band=pd.cut(data.bill, [30, 40, 50, 60]),
    )


# Each case's formula and settings, and its training rows if they are not all.
CASES = {
    "gaussian": ("mass ~ flipper * species + I(2 * flipper) + sex", {"weights": "w"}),
    "known_sigma": ("mass ~ 0 + species + bill", {"family": sr.Gaussian(300.0), "cov": "HC0"}),
    "laplace": ("mass ~ poly(flipper, 3) + center(bill)", {"family": "laplace"}),
    "quantile": ("mass ~ bs(bill, knots=KNOTS)", {"family": sr.Quantile(0.8)}),
    "huber": ("mass ~ ns(flipper, 3) + scale(bill)", {"family": "huber", "cov": "HC1"}),
    "t": ("mass ~ poly(depth, 2, raw=True)", {"family": "t", "cov": sr.HAC(3)}),
    "binomial": ("sex ~ mass + depth", {"family": "binomial", "cov": "HC2"}),
    "poisson": ("flipper ~ species + offset(log(bill))", {"family": "poisson", "cov": "HC3"}),
    "ridge": ("mass ~ cr(bill, df=3) + cc(depth, df=3)", {"prior": "ridge"}),
    "lasso": ("mass ~ flipper + bill + island", {"prior": sr.Lasso(by="1se")}),
    "elastic_net": ("sex ~ mass + depth", {"family": "binomial", "prior": sr.ElasticNet(2.0)}),
    "by_term": (
        "mass ~ flipper + bill + depth",
        {"prior": {"flipper": sr.Ridge(sd=9.0), "bill": sr.Lasso(scale=5.0), "depth": "flat"}},
    ),
    "rbf": ("mass ~ rbf(flipper)", {}),
    "rbf_long_tail": ("mass ~ rbf(exp(flipper / 5))", {}),
    "rbf_2d": ("mass ~ rbf(bill, depth, centers=6, bandwidth=5)", {"prior": sr.Ridge(0.5)}),
    "words": ("mass ~ words(text, counts=True)", {"prior": sr.Ridge(1.0)}),
    "ngrams": (
        "mass ~ words(text, ngrams=2, min_df=1)",
        {"prior": sr.Ridge(1.0)},
        range(0, 344, 25),
    ),
    "wide": (
        "mass ~ rbf(bill, centers=201, bandwidth=3)",
        {"prior": sr.Ridge(1.0)},
        range(0, 344, 49),
    ),
    "clusters": ("mass ~ flipper", {"cov": sr.Cluster("nest", "price")}),
    "large_factor": ("mass ~ flipper + C(nest)", {"cov": "HC1"}, [*range(344)] * 3),
    "number_levels": ("mass ~ C(year) + C(share) + C(price) + C(even) + band", {}),
    "time_levels": ("mass ~ C(time) + C(day) + C(month) + C(wait) + C(zoned)", {}),
    "contrasts": (
        "mass ~ C(species, Sum) + C(sex, ref='male') + C(year, contr.poly) + C(w, Helmert()) "
        "+ C(island, Treatment('Dream'), levels=['Torgersen', 'Dream', 'Biscoe'])",
        {},
    ),
    "expressions": (
        "log(mass) ~ I((bill - bill.mean())^2) + I(flipper > CUT) + species.map(SIZES) "
        "+ np.sqrt(depth) + island.str.startswith('D') + I(time.dt.month) "
        "+ pd.cut(w, [0, 1, 3])",
        {},
    ),
    "own": ("mass ~ tenth(flipper) + Hinge(bill)", {"family": Exponential()}),
}


# What format 2 added. These cases' files are in a folder of their own.
FORMAT_2 = {
    "headline": ("mass ~ sex + poly(flipper, 3) + rbf(flipper)", {}, range(0, 344, 6)),
    "smooth_by": ("mass ~ sex + rbf(bill):sex", {"cov": sr.Cluster("nest")}, range(0, 344, 7)),
    "surface": ("mass ~ rbf(bill, depth, period=[None, 9])", {}, range(0, 344, 8)),
    "smooth_counts": ("mass ~ rbf(bill, period=30)", {"family": "poisson"}, range(0, 344, 6)),
    "penalised_factor": ("mass ~ species * flipper", {"prior": sr.Ridge(2.0)}),
    "likelihood_ratio": ("sex ~ mass + relevel(species, 'Gentoo')", {"family": "binomial"}),
    "nested_dummies": ("mass ~ flipper + island", {"cov": sr.Cluster("island")}),
    "column_types": ("mass ~ band.cat.codes + I(zoned.dt.hour) + standardize(bill)", {}),
}
MODELS = {
    "probit": ("cbind(w, year - 2006) ~ bill", {"family": "probit"}),
    "quasi": ("mass ~ bill", {"family": "poisson"}),
    "negbin": ("mass ~ bill", {"family": "negbin"}),
    "gamma": ("mass ~ bill", {"family": sr.Gamma("inverse"), "cov": sr.HAC()}),
    "tweedie": ("share ~ bill", {"family": sr.Tweedie(1.3), "weights": sr.Sampling("w")}),
    "beta": ("bill / 100 ~ depth", {"family": "beta"}),
    "log_link": ("mass ~ bill", {"family": sr.Gaussian(link="log"), "weights": sr.Frequency("w")}),
    "mm": ("mass ~ flipper", {"family": "mm"}, range(0, 344, 6)),
    "firth": ("I(mass > 5000) ~ species", {"family": "binomial"}),
    "rank": ("w ~ bill", {"family": "laplace"}, range(0, 344, 5)),
    "cr2": ("log(mass) ~ flipper + sex", {"cov": sr.Cluster("price")}),
    "mixed": ("mass ~ bill + (1 + bill | species) + (1 | year)", {}),
    "mixed_logit": ("sex ~ mass + (1 | island/species)", {"family": "binomial"}),
    "two_way": ("mass ~ flipper + sex", {"cov": sr.Cluster("nest", "price")}),
    "smooth_absorbed": ("mass ~ rbf(bill) | species + sex", {}),
    "absorbed": ("mass ~ i(year, bill, ref=2007) | species + island:sex", {}),
    "instruments": ("mass ~ sex + [flipper ~ bill + depth] | year", {}),
    "weak_instrument": ("mass ~ [flipper ~ share]", {}),
}
FORMAT_2 |= MODELS
FILES = {case: HERE / case for case in CASES} | {
    case: HERE / "format_2" / case for case in FORMAT_2
}


def fitted(name):
    """A case's fit, and the rows that it is asked to predict."""
    formula, settings, rows = (*(CASES | FORMAT_2)[name], slice(None))[:3]
    return sr.fit(formula, penguins().iloc[rows], **settings), new_rows()


def new_rows():
    return penguins().iloc[[0, 3, 50, 130, 170, 230, 300]]


def observed(fit, new):
    """All that a saved fit must go on giving: numbers, and names."""
    numbers = {name: getattr(fit, name) for name in SCALARS.split()}
    numbers |= {"tidy": fit.tidy(), "predict": fit.predict(new)}
    numbers |= {"intervals": fit.predict_interval(new, alpha=0.1)}
    numbers |= {"inner_products": fit.orthogonality().iloc[:, :2]}
    numbers |= {"lam": [group.prior.lam for group in fit.groups]}
    if fit.path is not None:
        numbers["path"] = fit.path.iloc[[0, -1], 1:]
    if fit.bse.notna().any():
        numbers["mean_intervals"] = fit.predict_interval(new, kind="mean")
        numbers["covariance"] = fit.cov_params().iloc[-1]
    if fit.smooths:
        numbers["anova"] = sr.anova(fit).filter(["df", "sum_sq", "F", "df_den", "p"])
    elif fit.pvalues.notna().any():
        first = np.flatnonzero(fit.params.notna())[1]
        numbers["test"] = fit.test(np.eye(1, len(fit.params), first)).pvalue
    numbers = {name: np.asarray(value, float).tolist() for name, value in numbers.items()}
    return {"names": list(fit.params.index), "numbers": numbers}


if __name__ == "__main__":
    warnings.simplefilter("ignore", sr.StatregWarning)
    for case, stem in FILES.items():
        if not (path := stem.with_suffix(".statreg")).exists():
            fit, new = fitted(case)
            path.with_suffix(".json").write_text(json.dumps(observed(fit, new)) + "\n")
            fit.save(path)
