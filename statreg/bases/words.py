"""`words`: a sparse column for each word of a text."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import cache, cached_property, partial
from itertools import chain, count, repeat
from string import ascii_letters, digits
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse as sp

from statreg.bases import Basis
from statreg.bases.sample import Sample
from statreg.errors import InputError, check_choice, check_count
from statreg.linalg import Array
from statreg.linalg.blocks import spans

# Documents are read this many at a time, so that their words are never all in memory.
_AT_ONCE = 256
# ASCII is put in lower case, with spaces between its words, which is quicker than a pattern.
_IN_WORDS = frozenset(f"{ascii_letters}{digits}_'".encode())
_SPACED = bytes(byte if byte in _IN_WORDS else ord(" ") for byte in range(256)).lower()
_OUTER_APOSTROPHE = re.compile(r"'(?:(?!\w)|(?<!\w'))")


class Words(Basis):
    """`words(text, counts=False, ngrams=1, min_df=2, max_words=None)`.

    A column is 1 where the document holds the word, or with `counts` how often it does.
    `ngrams=2` adds pairs of neighbouring words. A word needs `min_df` documents, and only the
    `max_words` that are in most documents are kept.
    """

    penalised = reads_text = sparse = True

    def __init__(
        self,
        *,
        counts: bool = False,
        ngrams: int = 1,
        min_df: int = 2,
        max_words: int | None = None,
    ) -> None:
        check_choice("counts", counts, [False, True])
        self.counts, self.ngrams = counts, check_count("ngrams", ngrams, 1, 5)
        self.min_df = check_count("min_df", min_df)
        self.max_words = max_words if max_words is None else check_count("max_words", max_words)

    def learn(self, sample: Sample) -> None:
        if not sample.in_memory:
            self._choose(sample.map(lambda texts: _Corpus(self._terms, texts).frequency()))
            return
        corpus = _Corpus(self._terms, *sample.collect())
        self._choose([corpus.frequency()])
        chosen = corpus.counts[:, [corpus.places[word] for word in self.vocabulary]]
        sample.applied = corpus.texts, self._finished(chosen)

    def _choose(self, parts: list[dict[str, int]]) -> None:
        frequency: Counter[str] = Counter()
        for part in parts:
            frequency.update(part)
        common = sorted(word for word, count in frequency.items() if count >= self.min_df)
        if not common:
            raise InputError(f"no word is in {self.min_df} documents or more. Lower min_df.")
        common.sort(key=frequency.__getitem__, reverse=True)  # ties stay in alphabetical order
        self.vocabulary = sorted(common[: self.max_words])

    def _terms(self, text: str) -> list[str]:
        words = _words(text)
        if self.ngrams == 1:
            return words
        shifted = [words[start:] for start in range(self.ngrams)]
        runs = (zip(*shifted[:size], strict=False) for size in range(2, self.ngrams + 1))
        return [*words, *map(" ".join, chain.from_iterable(runs))]

    @cached_property
    def _places(self) -> dict[str, int]:
        return {word: place for place, word in enumerate(self.vocabulary)}

    def apply(self, texts: Array) -> Any:  # type: ignore[override]
        width = len(self.vocabulary)
        # Unknown words go to one more column, which is dropped.
        places = _places_in(texts, self._terms, lambda t: map(self._places.get, t, repeat(width)))
        return self._finished(_tallied(*places, width + 1)[:, :width])

    def _finished(self, counts: Any) -> Any:
        matrix = counts.tocsr().astype(float)
        if not self.counts:
            matrix.data[:] = 1.0
        return matrix

    def fields(self, inputs: int) -> list[str]:
        return self.vocabulary


class _Corpus:
    """The distinct `texts`, split once: `counts` has a row for each, and a column for each term."""

    def __init__(self, split: Callable[[str], list[str]], texts: Array) -> None:
        codes, distinct = pd.factorize(texts)
        self.texts, self._repeats = distinct.tolist(), np.bincount(codes)
        self.places: dict[str, int] = defaultdict(count().__next__)
        found = _places_in(distinct, split, partial(map, self.places.__getitem__))
        self.counts = _tallied(*found, len(self.places))

    def frequency(self) -> dict[str, int]:
        """How many documents hold each term."""
        documents = self._repeats @ self.counts.astype(bool)
        return dict(zip(self.places, documents.tolist(), strict=True))


def _places_in(
    texts: Array, split: Callable[[str], list[str]], look_up: Callable[[Any], Iterable[int]]
) -> tuple[Array, Array]:
    """The column of every term of the texts, in order, and where each text's terms start."""
    columns, lengths = [], [0]
    for rows in spans(len(texts), _AT_ONCE):
        documents = [*map(split, texts[rows])]
        columns.append(np.fromiter(look_up(chain.from_iterable(documents)), np.int32))
        lengths += map(len, documents)
    return np.concatenate(columns), np.cumsum(lengths)


def _tallied(columns: Array, starts: Array, width: int) -> Any:
    """How often each text holds each term, as CSC: turning CSR into that sorts in linear time."""
    starts = starts.astype(np.int32 if starts[-1] < 2**31 else np.int64)
    entries = np.ones(len(columns), np.int32), columns, starts
    counts = sp.csr_array(entries, (len(starts) - 1, width)).tocsc()
    counts.sum_duplicates()
    return counts


def _words(text: str) -> list[str]:
    """Runs of letters, digits and underscores, which may have apostrophes inside."""
    if text.isascii():
        spaced = text.encode().translate(_SPACED).decode()
        return (_OUTER_APOSTROPHE.sub(" ", spaced) if "'" in spaced else spaced).split()
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    return _unicode_word().findall(folded.replace("’", "'"))


@cache
def _unicode_word() -> re.Pattern[str]:
    # `\w` leaves out combining marks, and would cut Hindi or Thai words at every vowel sign.
    marks = "".join(c for c in map(chr, range(0xFE00)) if unicodedata.category(c)[0] == "M")
    return re.compile(rf"\w[\w{marks}]*(?:'\w[\w{marks}]*)*")
