"""Fits that statreg 0.1.0 saved, of formulas whose meaning has changed since.

Only that release can make them: run this script with it. They are never written again.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import statreg as sr

HERE = Path(__file__).resolve().parent
SHIFT, STEP = 0.5, 2.0
CASES = {
    "nesting": "y ~ z * x %in% g",
    "signs": "y ~ x + z + k + -z - -g",
    "power": "y ~ (x:z + k + g + x)^3",
    "removed": "y ~ . - many - gaps",
    "as_numeric": "y ~ as.numeric(o) + poly(as.numeric(x), 2) + I(z - as.numeric(z).mean())",
    "treatment": "y ~ C(k, contr.treatment(3))",
    "polynomial": "y ~ C(many, contr.poly)",
    "polynomial_called": "y ~ C(many, Poly())",
    "long_sum": f"y ~ I(SHIFT + STEP + {' + '.join(['x', 'z'] * 20)})",
    "inner_levels": "y ~ C(factor(g, levels=['b', 'a']), contr.sum)",
    "pandas_cut": "y ~ cut(x, [-2, 0, 2])",
    "one_knot_cycle": "y ~ cc(x, 1) + cc(z, 2)",
    "aliased_spline": "y ~ cr(k, 8)",
}


def data():
    row = np.arange(150)
    return pd.DataFrame(
        {
            "y": np.sin(row**2),
            "x": np.cos(row),
            "z": np.sin(3 * row),
            "k": row // 2 % 3 + 1,
            "g": np.where(row % 7 < 3, "a", "b"),
            "o": pd.Categorical.from_codes(row // 5 % 3, ["lo", "mid", "hi"], ordered=True),
            "many": row % 60,
            "gaps": np.where(row % 10, 1.0, np.nan),
        }
    )


def observed(fit):
    return {"names": list(fit.params.index), "predictions": fit.predict(data()[:12]).tolist()}


if __name__ == "__main__":
    assert sr.__version__ == "0.1.0"
    cut = pd.cut
    for case, formula in CASES.items():
        if not (path := HERE / f"{case}.statreg").exists():
            fit = sr.fit(formula, data())
            path.with_suffix(".json").write_text(json.dumps(observed(fit)) + "\n")
            fit.save(path)
