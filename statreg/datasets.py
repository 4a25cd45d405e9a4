"""Small data sets that ship with the package."""

from pathlib import Path

import pandas as pd

from statreg.errors import check_choice

_HERE = Path(__file__).parent
# A wheel holds the files inside the package; a checkout holds them beside it.
_FOLDER = _HERE / "_datasets" if (_HERE / "_datasets").is_dir() else _HERE.parent / "datasets"


def names() -> list[str]:
    """List the names that `load` accepts."""
    return sorted(path.stem for path in _FOLDER.glob("*.csv"))


def load(name: str) -> pd.DataFrame:
    """Read a bundled data set.

    Parameters
    ----------
    name
        `"castle"`, `"co2"`, `"engel"`, `"fries"`, `"grunfeld"`, `"indomethacin"`, `"longley"`,
        `"motorcycle"`, `"nitrofen"`, `"penguins"`, `"poisons"`, `"sine"` or `"stackloss"`.

    Examples
    --------
    >>> import statreg as sr
    >>> sr.datasets.load("stackloss").shape
    (21, 4)
    """
    check_choice("the data set", name, names())
    return pd.read_csv(_FOLDER / f"{name}.csv")
