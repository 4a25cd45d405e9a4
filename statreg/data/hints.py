"""What text, as people really save it, may have been meant to be."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from functools import lru_cache
from itertools import pairwise
from typing import Any
from unicodedata import normalize

from statreg.errors import InputError, listing

_NUMBER = re.compile(
    r"""[\s('"<>≤≥~=]*[-+−–]?\s*[$€£¥₹]?\s*[-+−]?
    (?:[.,]?\d[\d.,'’_\s]*)(?:[eE][-+]?\d+)?
    \s*[%$€£¥₹*-]?[\s)'"]*""",
    re.VERBOSE,
)
_BOUND = re.compile(r"\s*[<>≤≥].*|.*\d\s*\+\s*")
_MEASURE = re.compile(r"\s*(?:[A-Z]{3}\s)?[-+−]?\d[\d.,]*\s*[^\W\d]{0,4}\s*")
_DATE = re.compile(r"\s*(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](?:\d\d?|\w{3})[-/. ]\d{2,4})\b.*")
_NO_VALUE = {"na", "n/a", "n.a.", "nan", "null", "none", "missing", "-", "--", "—", ".", "?"}
# Terminal colours, HTML, Markdown's emphasis, control characters and a closing full stop.
_DRESSING = re.compile(
    r"\x1b\[[\d;]*m|</?[a-z]+\s?/?>|&nbsp;|^\*\*|\*\*$|[\x00-\x08\x0e-\x1f]|(?<=\w)[.,;]\s*$"
)
_LEVELS_READ = 1_000
# With more distinct values than this, "12 kg" is a measurement rather than a dose group.
_FEW_LEVELS = 20


def check_text(name: str, levels: Sequence[Any], unused: Sequence[Any] = ()) -> None:
    """Refuse text that is mostly numbers or dates, which would become one dummy each.

    The value to blame may be among the `unused` levels, as in a row of units below the header.
    """
    problem = _misread_as_text(tuple(levels[:_LEVELS_READ]), tuple(unused))
    if problem:
        column = name if name.isidentifier() else f"`{name}`"
        raise InputError(f"column {name!r} {problem}, or write C({column}) for categories.")


@lru_cache(maxsize=64)
def _misread_as_text(levels: tuple[Any, ...], unused: tuple[Any, ...]) -> str | None:
    texts = [str(level) for level in levels]
    values = [text for text in texts if not _marks_no_value(text)]
    dates = [text for text in values if _DATE.fullmatch(text)]
    if 2 * len(dates) > len(values):
        return f"is text that looks like dates ({listing(dates, 2)}). Use pd.to_datetime on it"
    if len(values) <= _FEW_LEVELS and _are_bands(values):
        return None
    patterns = [_NUMBER, _MEASURE] if len(values) > _FEW_LEVELS else [_NUMBER]
    if 2 * sum(any(p.fullmatch(text) for p in patterns) for text in values) <= len(values):
        return None
    texts += map(str, unused)
    offending = [text for text in texts if not re.fullmatch(r"-?\d+(\.\d+)?", text)] or texts
    return (
        f"is text, but mostly numbers; it holds {listing(offending, 4)}. Convert it with "
        "pd.to_numeric, or read the file with decimal=, thousands= or na_values="
    )


def _are_bands(texts: list[str]) -> bool:
    """Whether open ends such as "<40" and "3+" close a scale, and are not limits of detection.

    Between them, a scale has ranges such as "1-2", or whole numbers with none left out.
    Or each band gives only its start, as in "35-" and "40-".
    """
    inner = [text for text in texts if not _BOUND.fullmatch(text)]
    if len(inner) > 1 and all(re.fullmatch(r"\d+-", text) for text in inner):
        return True
    numbers = [text.strip() for text in inner if _NUMBER.fullmatch(text)]
    if len(inner) == len(texts):
        return False
    if not all(text.isdecimal() for text in numbers):
        return False
    wholes = sorted(map(int, numbers))
    return all(later - earlier == 1 for earlier, later in pairwise(wholes))


def _marks_no_value(text: str) -> bool:
    return text.strip().casefold() in _NO_VALUE or text.startswith("#")


@lru_cache(maxsize=64)
def level_warning(name: str, levels: tuple[Any, ...]) -> str | None:
    """Say which levels are probably one level spelt in several ways, or no level at all."""
    texts = [level for level in levels if isinstance(level, str)]
    spellings = defaultdict(list)
    for text in texts:
        spellings[_plain(_DRESSING.sub("", text))].append(text)
    alike = [listing(group) for group in spellings.values() if len(group) > 1]
    if alike:
        return (
            f"{name!r} has levels that differ only in case, spaces or punctuation: "
            f"{'; '.join(alike[:3])}. "
            "They are fitted as separate levels; clean the column if they are one."
        )
    # "none" and "missing" are often real answers, so they pass.
    markers = [t for t in texts if _plain(t) in _NO_VALUE - {"none", "missing", "-", "--"}]
    if markers and len(texts) > 2:
        return (
            f"{name!r} has the level {listing(markers)}, which is fitted as a category. "
            "If it means a missing value, read the file with na_values=."
        )
    return None


def _plain(text: str) -> str:
    visible = re.sub(r"[\ufeff\u200b]|ï»¿", "", text)
    return " ".join(normalize("NFKC", visible).casefold().split())


def no_such_column(name: str, columns: Collection[str]) -> InputError:
    """The error for a name that is not a column, with its likeliest cause."""
    return InputError(f"the data has no column {name!r}. {_likely_cause(name, columns)}")


def _likely_cause(name: str, columns: Collection[str]) -> str:
    def key(text: str) -> str:
        return re.sub(r"[\s_.\-\"']+", "", _plain(text))

    wanted = key(name)
    for column in columns:
        if key(column) == wanted:
            marked = column.startswith(("\ufeff", "ï»¿"))
            cause = "a byte-order mark (BOM)" if marked else "case, spaces or punctuation"
            return f"It has {column!r}, which differs by {cause}: rename it, or write `{column}`."
    for column in columns:
        for separator in ";\t|, ":
            parts = column.split(separator)
            if wanted in map(key, parts) and (separator != " " or len(columns) == 1):
                return (
                    f"One column is named {column[:80]!r}: the file was probably read with the "
                    f"wrong separator. Read it with sep={separator!r}."
                )
    if re.search(r"[-+*/^(~]", name) and set(re.findall(r"[^\W\d][\w.]*", name)) & set(columns):
        return (
            "That is an expression, where a column's name is needed. Compute it first, and pass "
            "its values or make it a column."
        )
    close = get_close_matches(name, list(columns), 1)
    if close:
        return f"Did you mean {close[0]!r}?"
    cause = f"Its columns are {listing(columns, 8)}." if columns else "It has no columns."
    headless = sum(c.startswith("Unnamed: ") or bool(_NUMBER.fullmatch(c)) for c in columns)
    if columns and (len(columns) == 1 or 2 * headless >= len(columns)):
        cause += " If the header is not the file's first row, read it with skiprows= or names=."
    return cause
