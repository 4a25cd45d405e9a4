"""Random effects in the file: their covariances, and what their errors are computed from."""

from __future__ import annotations

from typing import Any

import numpy as np

from statreg.linalg.levels.random_effects import RandomEffects, RandomTerm
from statreg.solvers.marginal import Marginal
from statreg.storage import records
from statreg.storage.schema import COUNT, FLAG, NUMBER, Record, array, sequence
from statreg.storage.values import Reader, Writer

MARGINAL = Record(
    "marginal", by_reml=FLAG, parameters=COUNT, llf=NUMBER, log_evidence=NUMBER, pull=array("p")
)
_RANDOM = Record("random", regressions=array(None, "p"))
_TERM = Record(
    "term", change=array("k", "k"), root=array("k", None), places=array(None, "k", of="integers")
)
_INVERSE = Record("inverse", blocks=sequence(array(None, None, None), tuple), core=array("m", "m"))


def read_marginal(stored: dict[str, Any], reader: Reader) -> Marginal:
    marginal = Marginal()
    vars(marginal).update(MARGINAL.read(stored, reader))
    return marginal


def write_random(effects: RandomEffects, writer: Writer) -> dict[str, Any]:
    return _RANDOM.write(effects, writer) | {
        "terms": [_TERM.write(term, writer) for term in effects.terms],
        "inverse": _INVERSE.write(effects.inverse, writer),
        "crosses": [records.CSR.write(cross, writer) for cross in effects.inverse.crosses],
    }


def read_random(
    stored: dict[str, Any], shapes: list[tuple[int, int]], reader: Reader
) -> dict[str, Any]:
    """The fields of `RandomEffects` that are its own. `shapes` has each term's levels and width."""
    own = _RANDOM.read(stored, reader)
    terms = tuple(RandomTerm(**_TERM.read(term, reader)) for term in stored["terms"])
    places, later = np.concatenate([term.places.ravel() for term in terms]), len(own["regressions"])
    if [t.places.shape for t in terms] != shapes or places.min() < 0 or places.max() >= later:
        raise ValueError("the random effects do not have the shape of their terms")
    blocks, core = _INVERSE.read(stored["inverse"], reader).values()
    crosses = []
    for each, cross in zip(blocks, stored["crosses"], strict=True):
        levels, width, depth = each.shape
        later -= levels * width
        if width != depth or later < 0:
            raise ValueError("the random effects' errors do not have the shape of their terms")
        crosses.append(records.read_csr(cross, (levels * width, later), reader))
    if later != len(core):
        raise ValueError("the random effects' errors do not cover their terms")
    return own | {"terms": terms, "eliminated": (blocks, tuple(crosses), core)}
