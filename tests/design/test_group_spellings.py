"""A group that is spelt in two ways is named, however the model uses it."""

import numpy as np
import pandas as pd
import pytest

import statreg as sr


@pytest.mark.parametrize("groups", [12, 1500])
@pytest.mark.parametrize(
    ("formula", "cov"),
    [
        ("y ~ x + (1 | firm)", None),
        ("y ~ x | firm", None),
        ("y ~ x | firm:half", None),
        ("y ~ x", sr.Cluster("firm")),
    ],
)
def test_two_spellings_of_a_group_are_named(formula, cov, groups):
    rng, row = np.random.default_rng(0), np.arange(4 * groups)
    data = pd.DataFrame({"firm": [f"firm {k}" for k in row // 4], "half": row % 2})
    data["x"], data["y"] = rng.normal(size=(2, len(row)))
    assert sr.fit(formula, data, cov=cov).warnings == ()
    data.loc[0, "firm"] = "Firm 0\N{NO-BREAK SPACE}"
    with pytest.warns(sr.StatregWarning, match="differ only in case, spaces.*'firm 0'"):
        sr.fit(formula, data, cov=cov)
