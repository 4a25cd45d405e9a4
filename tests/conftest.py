import pandas as pd
import pytest


@pytest.fixture
def T():
    """Eight rows close to a line: y ~ x has the coefficients 0.1071428571 and 1.9761904762."""
    return pd.DataFrame(
        {
            "x": range(1, 9),
            "y": [2.1, 3.9, 6.2, 7.8, 10.3, 11.7, 14.4, 15.6],
            "g": list("abababab"),
            "w": [1, 2, 1, 0, 3, 1, 0, 2],
        }
    )
