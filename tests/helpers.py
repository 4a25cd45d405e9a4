"""Reference data and small oracles that several test modules use."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

TESTS = Path(__file__).resolve().parent
SHARED = TESTS.parent.parent / "shared" / "data"

# For tests of a value, where a warning beside it would be neither required nor wrong.
may_warn = pytest.mark.filterwarnings("ignore::statreg.StatregWarning")


def shared_path(name):
    """A file of data that may not be redistributed. The test is skipped without it."""
    path = SHARED / name
    if not path.exists():
        pytest.skip(f"{name} is not available")
    return path


def shared_csv(name):
    return pd.read_csv(shared_path(f"{name}.csv"))


def reference(name):
    """Results stored by the R scripts in reference/."""
    return json.loads((TESTS / "reference" / f"{name}.json").read_text(encoding="utf-8"))


def least_squares(y, *columns, intercept=True):
    """NumPy's coefficients of y on the columns."""
    X = np.column_stack([np.ones(len(y))] * intercept + list(columns)).astype(float)
    norms = np.linalg.norm(X, axis=0)
    return np.linalg.lstsq(X / norms, np.asarray(y, float), rcond=None)[0] / norms


def assert_close(actual, expected, rtol=1e-8, atol=0.0):
    """Equal in shape and, by position, in value."""
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)
