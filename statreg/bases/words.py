"""`words`: a sparse column for each word of a text."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from functools import cache
from itertools import chain, repeat
from typing import Any

import numpy as np
from scipy import sparse as sp

from statreg.bases import Basis
from statreg.bases.sample import Sample
from statreg.errors import InputError, check_choice, check_count
from statreg.linalg import Array
from statreg.linalg.blocks import spans

# Documents are read this many at a time, so that their words are never all in memory.
_AT_ONCE = 4096
_ASCII_WORD = re.compile(r"[a-z0-9_]+(?:'[a-z0-9_]+)*")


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
        frequency: Counter[str] = Counter()
        for part in sample.map(self._document_frequency):
            frequency.update(part)
        common = sorted((-count, word) for word, count in frequency.items() if count >= self.min_df)
        if not common:
            raise InputError(f"no word is in {self.min_df} documents or more. Lower min_df.")
        self.vocabulary = sorted(word for _, word in common[: self.max_words])

    def _document_frequency(self, texts: Array) -> Counter[str]:
        return Counter(chain.from_iterable(set(self._terms(text)) for text in texts))

    def _terms(self, text: str) -> list[str]:
        if text.isascii():
            words = _ASCII_WORD.findall(text.lower())
        else:
            folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
            words = _unicode_word().findall(folded.replace("’", "'"))
        if self.ngrams == 1:
            return words
        runs = (
            (at, size) for size in range(1, self.ngrams + 1) for at in range(len(words) - size + 1)
        )
        return [" ".join(words[at : at + size]) for at, size in runs]

    def apply(self, texts: Array) -> Any:  # type: ignore[override]
        if not hasattr(self, "_places"):
            self._places = {word: place for place, word in enumerate(self.vocabulary)}
        return sp.vstack([self._rows(texts[rows]) for rows in spans(len(texts), _AT_ONCE)], "csr")

    def _rows(self, texts: Array) -> Any:
        documents = [self._terms(text) for text in texts]
        terms = chain.from_iterable(documents)
        column = np.fromiter(map(self._places.get, terms, repeat(-1)), np.int32)
        row = np.repeat(np.arange(len(texts), dtype=np.int32), [len(d) for d in documents])
        known = column >= 0
        entries = (np.ones(known.sum()), (row[known], column[known]))
        matrix = sp.csr_array(entries, shape=(len(texts), len(self.vocabulary)))
        matrix.sum_duplicates()
        if not self.counts:
            matrix.data[:] = 1.0
        return matrix

    def fields(self, inputs: int) -> list[str]:
        return self.vocabulary


@cache
def _unicode_word() -> re.Pattern[str]:
    # `\w` leaves out combining marks, and would cut Hindi or Thai words at every vowel sign.
    marks = "".join(c for c in map(chr, range(0xFE00)) if unicodedata.category(c)[0] == "M")
    return re.compile(rf"\w[\w{marks}]*(?:'\w[\w{marks}]*)*")
