"""Numbers as strings, with significant digits that suit any scale."""

from numbers import Integral

# Below this, a number written in full is no longer than it is with an exponent.
LARGEST_IN_FULL = 1e9
SMALLEST_P = 1e-300


def format_number(value: float, digits: int = 5) -> str:
    """Write a number to a count of significant digits.

    Parameters
    ----------
    value : float
        Whole numbers get no decimals; very large and very small ones get an exponent.
    digits : int
        Significant digits. The whole part of a number below 1e9 is never rounded to fewer.

    Examples
    --------
    >>> [format_number(x) for x in (3.14159265, 0.5, 3e-5, 342, -1234567.8, float("nan"))]
    ['3.1416', '0.50000', '3.0000e-05', '342', '-1234568', 'nan']
    """
    if isinstance(value, Integral):
        return str(int(value))
    value = float(value)
    if abs(value) < LARGEST_IN_FULL and (value.is_integer() or round(abs(value)) >= 10**digits):
        return str(round(value))
    # "#" keeps trailing zeros, which are significant, but also a point with nothing after it.
    return f"{value:#.{digits}g}".replace(".e", "e").removesuffix(".")


def format_p(value: float) -> str:
    """Write a p-value: four decimals, or two significant digits below 0.001.

    Examples
    --------
    >>> [format_p(p) for p in (0.04321, 3.2e-12, 0.0)]
    ['0.0432', '3.2e-12', '<1e-300']
    """
    if value < SMALLEST_P:  # A zero is an underflow, not a certainty.
        return f"<{SMALLEST_P:g}"
    return f"{value:.1e}" if value < 0.001 else f"{value:.4f}"
