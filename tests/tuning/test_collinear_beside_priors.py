"""Nearly collinear columns with no prior are fitted alone first, in twice the precision."""

import numpy as np
import pandas as pd
import pytest

import statreg as sr


def test_a_mixed_model_is_that_of_the_same_span_in_plain_columns():
    rng = np.random.default_rng(0)
    d = pd.DataFrame(rng.normal(size=(300, 3)), columns=list("abc")).assign(u=np.arange(300) // 10)
    d["y"] = d.a + np.sin(2 * d.b) + rng.normal(size=300) + rng.normal(size=30)[d.u]
    d["near"] = d.a + 1e-5 * d.c
    prior = {"b": "ridge"}
    near, plain = (sr.fit(f"y ~ a + {x} + b + (1 | u)", d, prior=prior) for x in ("near", "c"))
    np.testing.assert_allclose(near.fittedvalues, plain.fittedvalues, atol=1e-4)
    assert 1e-5 * near.bse["near"] == pytest.approx(plain.bse["c"], rel=1e-4)
