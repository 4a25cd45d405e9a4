"""statreg's own symbols: ASCII as text, which any console prints, and typeset everywhere else."""

from __future__ import annotations

from collections.abc import Iterable

# Replaced in this order, so that a symbol goes before its parts.
_SPELLINGS = {
    "σ̂²": "sigma2",
    "σ²": "sigma2",
    "σ̂": "sigma",
    "σ": "sigma",
    "R²": "R-squared",
    "χ²": "chi-squared",
    "λ": "lambda",
    "τ": "tau",
    "×": "x",
    "–": "-",
}


class Notation(str):
    """Text that also knows its typeset form. Only `+` and `joined` keep that form."""

    typeset: str

    def __add__(self, other: str) -> str:
        return joined("", [self, other])

    def __radd__(self, other: str) -> str:
        return joined("", [other, self])


def notation(symbols: str) -> str:
    """Spell statreg's own words in ASCII. A user's text must be added afterwards, with `+`.

    Examples
    --------
    >>> text = notation("λ on ") + "τ"
    >>> text, typeset(text)
    ('lambda on τ', 'λ on τ')
    """
    plain = symbols
    for symbol, spelling in _SPELLINGS.items():
        plain = plain.replace(symbol, spelling)
    return _in_both_forms(plain, symbols)


def joined(separator: str, parts: Iterable[str]) -> str:
    """`separator.join(parts)`, in both forms."""
    parts = list(parts)
    return _in_both_forms(separator.join(parts), typeset(separator).join(map(typeset, parts)))


def typeset(text: str) -> str:
    """The form for HTML, LaTeX, Markdown and plots."""
    return text.typeset if isinstance(text, Notation) else text


def _in_both_forms(plain: str, symbols: str) -> str:
    text = Notation(plain)
    text.typeset = symbols
    return text
