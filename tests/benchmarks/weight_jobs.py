"""A frequency table, against peers that take counts as weights."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from harness import Job, Peer, R

import statreg as sr


def frequencies(rng):
    cells = pd.MultiIndex.from_product([range(100), range(20), [0, 1]], names=["age", "area", "y"])
    d = cells.to_frame(index=False)
    chance = 1 / (1 + np.exp(2 - d.age / 40))
    d["n"] = rng.poisson(150_000 * np.where(d.y, chance, 1 - chance))
    formula, binomial = "y ~ age + C(area)", sm.families.Binomial()

    def ours():
        return sr.fit(formula, d, family="binomial", weights=sr.Frequency("n")).bse["age"]

    def theirs():
        return smf.glm(formula, d, family=binomial, freq_weights=d.n).fit().bse["age"]

    in_r = R("stats", 'sqrt(vcov(glm(y ~ age + factor(area), binomial, d, n))["age", "age"])')
    peers = [Peer("statsmodels", theirs), Peer("R's glm", in_r, tolerance=1e-4)]
    yield Job("Logistic, 300M people in a table of 4,000 rows", ours, peers, d)
