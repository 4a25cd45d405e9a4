"""Designs in which the coefficient of `x` is truly zero, each with the call that tests it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import signal, special

import statreg as sr


@dataclass
class Design:
    title: str
    # From a random generator, a dict of columns.
    simulate: Callable
    options: dict = field(default_factory=dict)
    # The p-value from the frame `d` in R, with the helpers of calibration.R.
    r: str | None = None
    # A name in calibration.STATSMODELS, and its arguments.
    statsmodels: tuple | None = None
    formula: str = "y ~ x + z"
    # The least and greatest size allowed. Tests of discrete responses, or on
    # very few clusters or very weak instruments, may be conservative.
    bounds: tuple = (0.02, 0.08)
    # Slow fits, ours or the peers', take a share of the samples.
    share: float = 1.0
    peers_share: float = 0.3


DISCRETE, ANY = (0.0, 0.08), (0.0, 1.0)


def regression(n, draw):
    """`draw` gives the response from the generator and the linear predictor."""

    def simulate(rng):
        x, z = rng.normal(size=(2, n))
        return {"x": x, "z": z, "y": draw(rng, z / 2)}

    return simulate


def noisy(n, law, *shape):
    return regression(n, lambda rng, eta: eta + getattr(rng, law)(*shape, size=n))


def counts(n, size, slope=1.0):
    return regression(
        n,
        lambda rng, eta: rng.negative_binomial(
            size, special.expit(np.log(size) - 1.5 - slope * eta)
        ),
    )


def trials(size):
    def simulate(rng):
        x, z = rng.normal(size=(2, 100))
        chance = special.expit(z / 2)
        chance = chance if size is None else rng.beta(size * chance, size * (1 - chance))
        return {"x": x, "z": z, "y": rng.binomial(20, chance) / 20, "w": np.full(100, 20.0)}

    return simulate


def tweedie(rng, eta):
    return rng.gamma(rng.poisson(np.exp(eta / 2)), np.exp(eta / 2))


def clustered(sizes, treated, draw=lambda rng, eta: eta + rng.normal(size=len(eta))):
    """The first clusters are treated."""

    def simulate(rng):
        each = sizes(rng)
        g = np.repeat(np.arange(len(each)), each)
        z = rng.normal(size=len(g))
        y = draw(rng, z / 2 + rng.normal(size=len(each))[g] / 2)
        return {"x": (g < treated) * 1.0, "z": z, "g": g, "y": y}

    return simulate


def equal(count, size):
    return lambda _: np.full(count, size)


def lognormal(rng):
    return np.ceil(6 * rng.lognormal(size=50)).astype(int)


def poisson(rng, eta):
    return rng.poisson(np.exp(1 + eta))


def series(rng, shape, rho):
    """Autoregressions along the last axis, past their start."""
    noise = rng.normal(size=(*shape[:-1], shape[-1] + 50))
    return signal.lfilter([1], [1, -rho], noise)[..., 50:]


def serial(rho_x, rho):
    return lambda rng: {"x": series(rng, (100,), rho_x), "y": series(rng, (100,), rho)}


def panel(units, periods, treated):
    """Some units are treated from the middle period on, and each unit's noise persists."""

    def simulate(rng):
        g, t = np.divmod(np.arange(units * periods), periods)
        effects = rng.normal(size=units)[g] + rng.normal(size=periods)[t]
        y = effects + series(rng, (units, periods), 0.5).ravel()
        return {"x": ((g < treated) & (t >= periods / 2)) * 1.0, "g": g, "t": t, "y": y}

    return simulate


def crossed(rng):
    g, t = np.divmod(np.arange(900), 30)
    x, y = (rng.normal(size=30)[g] + rng.normal(size=30)[t] + rng.normal(size=900) for _ in "xy")
    return {"x": x, "y": y, "g": g, "t": t}


def crossed_at_random(count, n):
    """Each way's clusters have lognormal sizes."""

    def simulate(rng):
        sizes = rng.lognormal(size=(2, count))
        g, t = (rng.choice(count, n, p=each / each.sum()) for each in sizes)
        x, y = (
            rng.normal(size=count)[g] + rng.normal(size=count)[t] + rng.normal(size=n) for _ in "xy"
        )
        return {"x": x, "y": y, "g": g, "t": t}

    return simulate


def binary(n, link=special.expit):
    return regression(n, lambda rng, eta: (rng.random(n) < link(eta)) * 1.0)


def survey(rng):
    return binary(300)(rng) | {"w": 1000 * rng.lognormal(sigma=0.7, size=300)}


def frequency_table(rng):
    x, y = np.divmod(np.arange(10.0), 5)
    return {"x": x, "y": y, "w": rng.multinomial(400, np.full(10, 0.1))}


def ratings(rng):
    return {"x": np.arange(100) % 2 * 1.0, "y": rng.integers(1, 6, 100) * 1.0}


def rare_events(rng):
    return {"x": np.arange(40) % 2 * 1.0, "y": (rng.random(40) < 0.1) * 1.0}


def bad_leverage(rng):
    data = noisy(100, "normal")(rng)
    data["x"][:5] += 10
    data["y"][:5] += 10
    return data


def unequal(rng):
    x, z = rng.normal(size=(2, 100))
    return {"x": x, "z": z, "y": z / 2 + np.exp(x / 2) * rng.normal(size=100)}


def instrumented(strength):
    def simulate(rng):
        z, shared, u, v = rng.normal(size=(4, 200))
        return {"z": z, "x": strength * z + shared + u / 3, "y": shared + v / 3}

    return simulate


def two_instrumented(rng):
    """Each column has three weak instruments of its own."""
    *z, shared, u, v = rng.normal(size=(9, 200))
    x, w = sum(z[:3]) / 10 + shared + u / 2, sum(z[3:]) / 10 + shared / 2 + v
    return {f"z{at}": each for at, each in enumerate(z)} | {"x": x, "w": w, "y": w + shared}


def glm(title, simulate, family, r_family, peer, weighted=False, bounds=DISCRETE):
    options = {"family": family, "weights": "w" if weighted else None}
    r = f"p(glm(y ~ x + z, {r_family}, d{', w' * weighted}))"
    return Design(title, simulate, options, r, ("glm", peer), bounds=bounds)


def quantile(title, simulate, tau, formula="y ~ x", **settings):
    r, options = f"by_ranks(rq({formula}, {tau}, d))", {"family": sr.Quantile(tau)}
    return Design(title, simulate, options, r, ("quantile", tau), formula, **settings)


def by_cluster(title, simulate, formula="y ~ x + z"):
    r = f"p(lm({formula.replace('C(', 'factor(')}, d), vcovCL, cluster = d$g)"
    return Design(title, simulate, {"cov": sr.Cluster("g")}, r, ("cluster",), formula)


def absorbing(title, simulate):
    r, formula = "pvalue(feols(y ~ x | g + t, d, ~g))['x']", "y ~ x | g + t"
    return Design(title, simulate, {"cov": sr.Cluster("g")}, r, None, formula, peers_share=0.2)


def two_way(title, simulate, bounds=(0.02, 0.08)):
    r = "p(lm(y ~ x, d), vcovCL, cluster = d[c('g', 't')])"
    return Design(title, simulate, {"cov": sr.Cluster("g", "t")}, r, None, "y ~ x", bounds, 1, 0.2)


def hac(title, simulate):
    r = "p(lm(y ~ x, d), NeweyWest)"
    return Design(title, simulate, {"cov": sr.HAC()}, r, ("hac",), "y ~ x")


def two_stage(title, simulate):
    return Design(title, simulate, {}, "p(ivreg(y ~ x | z, data = d))", None, "y ~ [x ~ z]")


SIX = " + ".join(f"z{at}" for at in range(6))
LM = "p(lm(y ~ x + z, d))"
MM = "p(lmrob(y ~ x + z, d))"

HOLDING = [
    Design("least squares, 20 rows", noisy(20, "normal"), {}, LM, ("ols",)),
    glm("logistic, 100 rows", binary(100), "binomial", "binomial", "logit"),
    glm("probit, 100 rows", binary(100, special.ndtr), "probit", "binomial('probit')", "probit"),
    glm("binomial, 100 rows of 20 trials", trials(None), "binomial", "binomial", "logit", True),
    glm("Poisson, 100 rows", regression(100, poisson), "poisson", "poisson", "poisson"),
    Design(
        "negative binomial, 100 rows",
        counts(100, 2),
        {"family": "negbin"},
        "p(glm.nb(y ~ x + z, d))",
        ("negbin",),
        bounds=DISCRETE,
        share=0.5,
        peers_share=0.2,
    ),
    glm(
        "Gamma, 100 rows",
        regression(100, lambda rng, eta: rng.gamma(2, np.exp(eta))),
        "gamma",
        "Gamma('log')",
        "gamma",
        bounds=(0.02, 0.08),
    ),
    glm("Tweedie, 100 rows", regression(100, tweedie), sr.Tweedie(), "tweedie(1.5, 0)", "tweedie"),
    Design(
        "Beta, 100 rows",
        regression(100, lambda rng, eta: rng.beta(*8 * special.expit([eta, -eta]))),
        {"family": "beta"},
        "p(betareg(y ~ x + z, d))",
        share=0.5,
        peers_share=0.2,
    ),
    Design(
        "Huber, 100 rows of t₃ noise",
        noisy(100, "standard_t", 3),
        {"family": "huber"},
        "p(rlm(y ~ x + z, d))",
        ("huber",),
        peers_share=0.2,
    ),
    Design("MM, 100 rows", noisy(100, "normal"), {"family": "mm"}, MM, share=0.5, peers_share=0.2),
    quantile("median, 100 rows", noisy(100, "normal"), 0.5, share=0.5, peers_share=0.2),
    Design(
        "random intercepts, 8 groups of 6",
        clustered(equal(8, 6), 4),
        {},
        "by_summary(lmer(y ~ x + z + (1 | g), d))",
        None,
        "y ~ x + z + (1 | g)",
        share=0.5,
        peers_share=0.2,
    ),
    Design(
        "Poisson with random intercepts, 30 groups of 5",
        clustered(equal(30, 5), 15, poisson),
        {"family": "poisson"},
        "by_summary(glmer(y ~ x + z + (1 | g), d, poisson))",
        None,
        "y ~ x + z + (1 | g)",
        DISCRETE,
        0.5,
        0.1,
    ),
    two_stage("a strong instrument, 200 rows", instrumented(0.7)),
]

FAILING = [
    # Quasi-likelihood takes the variance to be proportional to the mean, and here it grows faster.
    # Its size is about 8%, so it takes more samples.
    replace(
        glm("Poisson on negative binomial counts", counts(100, 1), "poisson", "poisson", "poisson"),
        share=4.0,
    ),
    Design(
        "the same, under HC3",
        counts(100, 1),
        {"family": "poisson", "cov": "HC3"},
        "p(glm(y ~ x + z, poisson, d), vcovHC)",
        bounds=DISCRETE,
    ),
    glm(
        "the same, with one mean for all rows", counts(100, 1, 0.0), "poisson", "poisson", "poisson"
    ),
    glm("the same, mildly overdispersed, 25 rows", counts(25, 7), "poisson", "poisson", "poisson"),
    glm("binomial on beta-binomial trials", trials(4), "binomial", "binomial", "logit", True),
    glm(
        "Poisson on amounts",
        regression(200, lambda rng, eta: rng.gamma(2, 50 * np.exp(eta))),
        "poisson",
        "poisson",
        "poisson",
        bounds=(0.02, 0.08),
    ),
    glm("0/1 rows with survey weights", survey, "binomial", "binomial", "logit", True),
    Design(
        "a table of frequencies",
        frequency_table,
        {"weights": sr.Frequency("w")},
        "p(lm(y ~ x, d, weights = w))",
        ("wls",),
        "y ~ x",
    ),
    Design(
        "rare events in two groups of 20",
        rare_events,
        {"family": "binomial"},
        "p(glm(y ~ x, binomial, d))",
        ("glm", "logit"),
        "y ~ x",
        DISCRETE,
        0.5,
        0.2,
    ),
    by_cluster("50 clusters, 3 treated", clustered(equal(50, 10), 3)),
    by_cluster("50 clusters of lognormal size", clustered(lognormal, 25)),
    by_cluster("6 clusters", clustered(equal(6, 20), 3)),
    Design(
        "Poisson, 20 clusters, 4 treated",
        clustered(equal(20, 10), 4, poisson),
        {"family": "poisson", "cov": sr.Cluster("g")},
        "p(glm(y ~ x + z, poisson, d), vcovCL, cluster = d$g)",
        bounds=DISCRETE,
    ),
    by_cluster("dummies nested in 30 clusters, two periods", panel(30, 2, 15), "y ~ x + t + C(g)"),
    absorbing("absorbed units and periods, 4 of 40 treated", panel(40, 6, 4)),
    two_way("30 × 30 two-way clusters", crossed),
    two_way("30 × 30 two-way clusters of lognormal size", crossed_at_random(30, 900)),
    two_way("10 × 10 two-way clusters of lognormal size", crossed_at_random(10, 100), DISCRETE),
    hac("100 rows with ρ = 0.7 in x and the noise", serial(0.7, 0.7)),
    hac("100 rows with ρ = 0.7 in the noise alone", serial(0.0, 0.7)),
    quantile(
        "the median of 1–5 ratings in two groups",
        ratings,
        0.5,
        bounds=DISCRETE,
        share=0.5,
        peers_share=0.2,
    ),
    quantile("τ = 0.9 on 50 rows", noisy(50, "normal"), 0.9, share=0.5, peers_share=0.2),
    quantile("τ = 0.99 on 200 rows", noisy(200, "normal"), 0.99, share=0.5, peers_share=0.2),
    Design(
        "MM, 5% of rows at bad leverage",
        bad_leverage,
        {"family": "mm"},
        MM,
        ("huber",),
        share=0.5,
        peers_share=0.2,
    ),
    two_stage("a weak instrument", instrumented(0.07)),
    Design(
        "weak instruments for two columns",
        two_instrumented,
        {},
        f"p(ivreg(y ~ x + w | {SIX}, data = d))",
        None,
        f"y ~ [x + w ~ {SIX}]",
        DISCRETE,
    ),
    Design("unequal variances, by default", unequal, {}, LM, ("ols",), bounds=ANY),
    Design(
        "unequal variances, under HC3",
        unequal,
        {"cov": "HC3"},
        "p(lm(y ~ x + z, d), vcovHC)",
        ("ols", "HC3"),
    ),
]

DESIGNS = HOLDING + FAILING
