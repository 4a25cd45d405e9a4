"""The bootstrap, means, contrasts and ANOVA, beside R and beside the fit that they start from."""

import os

import pandas as pd
from harness import Job, Peer, R

import statreg as sr

# Below 1, the jobs are cut down, to see that they run.
SIZE = float(os.environ.get("SIZE", 1))


def numbers(rng, n, p):
    return pd.DataFrame(rng.normal(size=(int(n * SIZE), p))).add_prefix("x")


def bootstrap(rng):
    data = numbers(rng, 10_000, 10)
    data["y"] = data.sum(axis=1) + rng.normal(size=len(data))
    code = "apply(boot(d, function(d, i) coef(lm(y ~ ., d[i, ])), 999)$t, 2, sd)"
    # The two draw different samples, so their errors agree only to about 3% each.
    yield Job(
        f"bootstrap, 999 draws of {len(data):,} × 10",
        lambda: sr.bootstrap(sr.fit("y ~ .", data)).tidy().se,
        [Peer("boot with lm", R("boot", code), 10, 0.15)],
        data,
    )


def means(rng):
    data = numbers(rng, 1_000_000, 5)
    for name, levels in (("a", 6), ("b", 4), ("c", 20)):
        data[name] = rng.choice([f"{name}{k:02}" for k in range(levels)], len(data))
    data["y"] = data.x0 + (data.a == "a01") + rng.normal(size=len(data))
    formula = "y ~ a * b + c + x0 + x1 + x2 + x3 + x4"
    fit = sr.fit(formula, data)

    def ours():
        fresh = fit.with_cov(None)  # which remembers no column's mean
        return [*sr.means(fresh, "a", "b").se, *sr.contrasts(fresh, "a", "b").se]

    def refitted():
        assert sr.fit(formula, data).bse.notna().all()
        return answer

    answer, setup = ours(), f"m <- lm({formula}, d)"
    code = 'e <- emmeans(m, "a", by = "b"); c(summary(e)$SE, summary(pairs(e), infer = TRUE)$SE)'
    peers = [Peer("its own fit", refitted, 1), Peer("emmeans", R("emmeans", code, setup), 2)]
    yield Job(f"means and contrasts, {len(data):,} rows", ours, peers, data)


def binomial_anova(rng):
    data = numbers(rng, 20_000, 100)
    data["y"] = 1 * (data.to_numpy() @ rng.normal(size=100) / 10 > rng.logistic(size=len(data)))
    fit = sr.fit("y ~ .", data, family="binomial")
    peer = R("car", "Anova(m)[[1]]", "m <- glm(y ~ ., binomial, d)")
    yield Job(
        f"binomial anova, {len(data):,} × 100",
        lambda: sr.anova(fit).lr_chi2[:-1],
        [Peer("car::Anova", peer, 2)],
        data,
    )


JOBS = [bootstrap, means, binomial_anova]
