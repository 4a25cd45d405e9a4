"""The jobs of the headline table. Each makes fresh data from the generator that it is given."""

import contextlib
import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from glum import GeneralizedLinearRegressor
from harness import Job, Peer, R
from memory import corpus
from scipy.special import expit
from sklearn import linear_model as sk
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import KFold
from statsmodels.miscmodels.tmodel import TLinearModel

import statreg as sr

TWEETS = Path(__file__).resolve().parents[3] / "shared" / "data" / "vader_tweets.csv"
FIXEST = "setFixest_nthreads(0); setFixest_notes(FALSE)"
GLMNET = 'X <- as.matrix(d[names(d) != "y"]); doParallel::registerDoParallel(cores = 2)'


def linear(rng, n, p, used=None, strength=1.0):
    """Mildly correlated columns x0, x1, ..., their array, a linear predictor, and the formula."""
    X = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
    coef = strength * rng.normal(size=p) * (np.arange(p) < (used or p))
    frame = pd.DataFrame(X).add_prefix("x").copy()
    return frame, X, X @ coef, "y ~ " + " + ".join(frame.columns)


def with_errors(fit):
    return np.concatenate([fit.params, fit.bse])


def small(rng):
    df, _, eta, _ = linear(rng, 200, 3)
    df["g"], df["y"] = rng.choice(list("abcd"), 200), eta + rng.normal(size=200)
    formula = "y ~ g + x0 + x1 + x2"
    lm = R("stats", f"coef(summary(lm({formula}, d)))[, 2]")
    peers = [Peer("statsmodels", lambda: smf.ols(formula, df).fit().bse, 10), Peer("R `lm`", lm, 2)]
    yield Job("200 rows, 3 columns and a factor", lambda: sr.fit(formula, df).bse, peers, df)

    # More names than any cache of parsed formulas holds.
    renamed = [
        (formula.replace("x", f"v{k}_"), df.rename(columns=lambda c, k=k: c.replace("x", f"v{k}_")))
        for k in range(2000)
    ]
    fresh = itertools.cycle(renamed)
    peer = Peer("statsmodels", lambda: smf.ols(*next(fresh)).fit().bse, 3)
    yield Job("the same, a formula not seen before", lambda: sr.fit(*next(fresh)).bse, [peer])


def tall(rng):
    df, X, eta, formula = linear(rng, 1_000_000, 20)
    df["y"] = y = eta + rng.normal(size=len(df))
    X = np.asfortranarray(X)
    ridge = sk.Ridge(alpha=0, solver="cholesky")
    peers = [
        Peer("statsmodels", lambda: with_errors(smf.ols(formula, df).fit()), 25),
        Peer("scikit-learn `Ridge`, no SEs", lambda: ridge.fit(X, y).coef_, 2, part=slice(1, 21)),
    ]
    yield Job("1M × 20", lambda: with_errors(sr.fit(formula, df)), peers)


def factors(rng):
    df, _, eta, formula = linear(rng, 500_000, 5)
    for name, levels in (("a", 200), ("b", 20)):
        codes = rng.integers(levels, size=len(df))
        df[name] = pd.Categorical.from_codes(codes, [f"{name}{k:03}" for k in range(levels)])
        eta += rng.normal(size=levels)[codes]
    df["y"] = eta + rng.normal(size=len(df))
    strings = df.astype({"a": "str", "b": "str"})
    as_factors = "; d$a <- factor(d$a); d$b <- factor(d$b)"
    for kind, data, setup in (("categories", df, as_factors), ("strings", strings, "")):
        fixest = R("fixest", f'se(feols({formula} | a + b, d, vcov = "iid"))', FIXEST + setup)
        yield Job(
            f"500k rows, factors of 200 and 20 levels, as {kind}",
            lambda data=data: sr.fit(formula + " + a + b", data).bse.iloc[1:6],
            [Peer("fixest", fixest, 2)],
            data,
        )


def clusters(rng):
    df, _, eta, formula = linear(rng, 500_000, 10)
    df["firm"] = rng.integers(5000, size=len(df))
    df["y"] = eta + rng.normal(size=5000)[df.firm] + rng.normal(size=len(df))
    fixest = R("fixest", f"se(feols({formula}, d, cluster = ~firm))", FIXEST)
    yield Job(
        "500k × 10, 5,000 clusters",
        lambda: sr.fit(formula, df, cov=sr.Cluster("firm")).bse,
        [Peer("fixest", fixest, 2)],
        df,
    )


def robust(rng):
    df, X, eta, formula = linear(rng, 100_000, 10)
    df["y"] = eta + rng.standard_t(3, size=len(df))
    for title, tau in (("median", 0.5), ("0.9 quantile", 0.9)):
        rq = R("quantreg", f'coef(suppressWarnings(rq({formula}, {tau}, d, method = "pfn")))')
        yield Job(
            f"{title}, 100k × 10",
            lambda tau=tau: sr.fit(formula, df, family=sr.Quantile(tau)).params,
            [Peer("`rq`, pfn", rq, 2, 1e-5)],
            df,
        )
    rlm = Peer("`rlm`", R("MASS", f"coef(rlm({formula}, d))"), 2, 1e-4)
    yield Job("Huber, 100k × 10", lambda: sr.fit(formula, df, family="huber").params, [rlm], df)
    X1 = np.column_stack([np.ones(len(X)), X])

    def student():
        with contextlib.redirect_stdout(None):  # it prints as it starts
            return TLinearModel(df.y.to_numpy(), X1).fit(method="lbfgs", disp=0).params[:11]

    peer = Peer("statsmodels", student, 2, 1e-3)
    yield Job("Student t, 100k × 10", lambda: sr.fit(formula, df, family="t").params, [peer])


def counts(rng):
    df, X, eta, formula = linear(rng, 1_000_000, 20, strength=0.15)
    logistic = sk.LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-8)
    poisson = sk.PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-8)
    responses = rng.binomial(1, 1 / (1 + np.exp(-eta))), rng.poisson(np.exp(eta))
    for family, model, y in zip(
        ("binomial", "poisson"), (logistic, poisson), responses, strict=True
    ):
        data = df.assign(y=y)
        glum = GeneralizedLinearRegressor(family=family, alpha=0, gradient_tol=1e-6)
        peers = [
            Peer("glum", lambda glum=glum, y=y: glum.fit(X, y).coef_, 3, 1e-5),
            Peer("scikit-learn", lambda model=model, y=y: model.fit(X, y).coef_, 3, 1e-5),
        ]
        yield Job(
            f"{family}, 1M × 20",
            lambda data=data, family=family: sr.fit(formula, data, family=family).params.iloc[1:],
            peers,
        )


def ridge(rng):
    df, X, eta, formula = linear(rng, 20_000, 200, strength=0.05)
    df["y"] = y = eta + rng.normal(size=len(df))
    model = sk.RidgeCV(alphas=np.logspace(-2, 6, 100))
    yield Job(
        "ridge by leave-one-out, 20k × 200",
        lambda: sr.fit(formula, df, prior="ridge").params.iloc[1:],
        [Peer("`RidgeCV`, 100 strengths", lambda: model.fit(X, y).coef_, 10, 1e-2)],
    )


def sparse(rng):
    """Folds differ between packages, so their choices agree only roughly."""
    folds = KFold(10, shuffle=True, random_state=0)
    cases = [
        ("lasso", 1.0, 20_000, 200),
        ("lasso", 1.0, 500, 5_000),
        ("elasticnet", 0.5, 20_000, 200),
    ]
    for prior, share, n, p in cases:
        df, X, eta, _ = linear(rng, n, p, used=20)
        df["y"] = y = eta + 2 * rng.normal(size=n)
        model = sk.ElasticNetCV(l1_ratio=share, cv=folds, n_jobs=2)
        glmnet = f'coef(cv.glmnet(X, d$y, alpha = {share}, parallel = TRUE), s = "lambda.min")[-1]'
        peers = [
            Peer("scikit-learn", lambda model=model, X=X, y=y: model.fit(X, y).coef_, 2, 0.1),
            Peer("`cv.glmnet`", R("glmnet", glmnet, GLMNET), 2, 0.1),
        ]
        yield Job(
            f"{prior} by 10-fold CV, {n:,} × {p:,}",
            lambda df=df, prior=prior: sr.fit("y ~ .", df, prior=prior).params.iloc[1:],
            peers,
            df,
        )
    df, _, eta, _ = linear(rng, 20_000, 50, used=10, strength=0.3)
    df["y"] = rng.binomial(1, 1 / (1 + np.exp(-eta)))
    glmnet = 'coef(cv.glmnet(X, d$y, family = "binomial", parallel = TRUE), s = "lambda.min")[-1]'
    yield Job(
        "logistic lasso by 10-fold CV, 20k × 50",
        lambda: sr.fit("y ~ .", df, family="binomial", prior="lasso").params.iloc[1:],
        [Peer("`cv.glmnet`", R("glmnet", glmnet, GLMNET), 2, 0.1)],
        df,
    )


def curve(rng, n):
    x = rng.uniform(size=n)
    return pd.DataFrame({"x": x, "y": np.sin(12 * x) * np.exp(-x) + 0.3 * rng.normal(size=n)})


def degrees(rng):
    df = curve(rng, 100_000)

    def press():
        from statsmodels.api import OLS

        columns = np.polynomial.legendre.legvander(2 * df.x.to_numpy() - 1, 12)
        fits = (OLS(df.y.to_numpy(), columns[:, : m + 1]).fit() for m in range(1, 13))
        return [fit.get_influence().ess_press / len(df) for fit in fits]

    yield Job(
        "degrees 1–12 by leave-one-out, 100k rows",
        lambda: sr.select("y ~ poly(x, {m})", df, m=range(1, 13)).table.cv_error,
        [Peer("statsmodels' PRESS", press, 5)],
    )


def smooth(rng):
    grid = np.linspace(0.01, 0.99, 50)
    code = 'predict(gam(y ~ s(x, k = 30), data = d, method = "REML"), data.frame(x = grid))'
    gam = R("mgcv", code, "grid <- seq(0.01, 0.99, length.out = 50)")
    for size, n, target, tolerance in (("20k", 20_000, 2, 0.05), ("200", 200, 1, 0.3)):
        df = curve(rng, n)
        yield Job(
            f"`poly(x, 5) + rbf(x)`, {size} rows",
            lambda df=df: sr.fit("y ~ poly(x, 5) + rbf(x)", df).predict({"x": grid}),
            [Peer("mgcv `gam`", gam, target, tolerance)],
            df,
        )
    yield additive(rng, 300_000, "gaussian")
    yield additive(rng, 50_000, "binomial")


def additive(rng, n, family):
    """Gu and Wahba's four curves, one of them flat, to the standard errors of 50 predictions."""
    df = pd.DataFrame(rng.uniform(size=(n, 4)), columns=list("abce"))
    eta = 2 * np.sin(np.pi * df.a) + np.exp(2 * df.b) - 7.5
    eta += 0.2 * df.c**11 * (10 * (1 - df.c)) ** 6 + 1e4 * df.c**3 * (1 - df.c) ** 10
    df["y"] = rng.normal(eta, 2) if family == "gaussian" else rng.binomial(1, expit(eta / 2))

    def ours():
        fit = sr.fit("y ~ rbf(a) + rbf(b) + rbf(c) + rbf(e)", df, family=family)
        return fit.predict_interval(df.head(50), kind="mean")["mean"]

    smooths = " + ".join(f"s({x}, k = 30)" for x in "abce")
    peers = []
    for threads in (1, 2):
        fit = f"bam(y ~ {smooths}, {family}, d, discrete = TRUE, nthreads = {threads})"
        code = f'predict({fit}, d[1:50, ], "response", se.fit = TRUE)$fit'
        peers.append(Peer(f"mgcv `bam`, discrete, nthreads {threads}", R("mgcv", code), 2, 0.1))
    return Job(f"four smooths, {n // 1000}k {family} rows", ours, peers, df)


def text(rng):
    if not TWEETS.exists():
        return
    tweets = pd.read_csv(TWEETS)
    train, test = tweets[tweets.id % 5 != 0], tweets[tweets.id % 5 == 0]

    def r_squared(predicted):
        return [1 - np.mean((test.rating - predicted) ** 2) / test.rating.var(ddof=0)]

    def theirs(model):
        words = CountVectorizer(binary=True, min_df=2, dtype=float)
        model.fit(words.fit_transform(train.text), train.rating)
        return r_squared(model.predict(words.transform(test.text)))

    models = {"ridge": sk.RidgeCV(np.logspace(-2, 3, 30)), "lasso": sk.LassoCV(cv=10, n_jobs=2)}
    for prior, model in models.items():
        yield Job(
            f"`words(text)` on 3,360 tweets, {prior}",
            lambda prior=prior: r_squared(
                sr.fit("rating ~ words(text)", train, prior=prior).predict(test)
            ),
            [Peer(f"`{type(model).__name__}`", lambda model=model: theirs(model), 5, 0.03)],
        )


def documents(rng):
    """Neither scales the columns. Our time includes finding the words, and glmnet's does not."""
    df = corpus(rng)
    setup = """words <- strsplit(d$text, " "); doParallel::registerDoParallel(cores = 2)
    X <- sparseMatrix(rep(seq_along(words), lengths(words)), as.integer(factor(unlist(words)))) * 1
    X <- X[, colSums(X) > 1]"""
    glmnet = R("glmnet", "min(cv.glmnet(X, d$y, standardize = FALSE, parallel = TRUE)$cvm)", setup)
    yield Job(
        "lasso by 10-fold CV, 100,000 documents",
        lambda: [sr.fit("y ~ words(text)", df, prior="lasso").path.score.min()],
        [Peer("sparse `cv.glmnet`", glmnet, 2, 0.01)],
        df,
    )


def script(rng):
    path = Path(__file__).resolve().parents[2] / "datasets" / "penguins.csv"
    arguments = f"'body_mass_g ~ flipper_length_mm + species', pd.read_csv({str(path)!r})"

    def run(imports, call):
        code = f"import pandas as pd, {imports}; f = {call}; print(f.summary()); print(f.llf)"
        printed = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
        return [float(printed.stdout.split()[-1])]

    peer = Peer(
        "statsmodels",
        lambda: run("statsmodels.formula.api as smf", f"smf.ols({arguments}).fit()"),
    )
    yield Job(
        "a script: import, fit, print", lambda: run("statreg as sr", f"sr.fit({arguments})"), [peer]
    )


JOBS = [
    small,
    tall,
    factors,
    clusters,
    robust,
    counts,
    ridge,
    sparse,
    degrees,
    smooth,
    text,
    documents,
    script,
]
