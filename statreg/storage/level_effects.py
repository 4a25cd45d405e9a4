"""The effects of grouped terms in the file, with what their errors are computed from."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np

from statreg.design.layout import Design
from statreg.linalg.levels.absorbed_effects import AbsorbedEffects
from statreg.linalg.levels.dummies import Dummies, level_inverse
from statreg.linalg.levels.level_effects import LevelEffects
from statreg.linalg.levels.random_effects import Eliminated, RandomEffects, RandomTerm
from statreg.linalg.levels.system import LevelInverse
from statreg.linalg.levels.tiers import largest_first
from statreg.solvers.marginal import Marginal
from statreg.storage import records
from statreg.storage.schema import COUNT, FLAG, NOT_NEGATIVE, NUMBER, Record, array, row, sequence
from statreg.storage.values import Reader, Writer

_EFFECTS = Record(
    "effects",
    values=sequence(array(None, None), tuple),
    slopes=sequence(array("p", None, None), tuple).or_null(),
    df=NOT_NEGATIVE,
)
_ABSORBED = Record("absorbed", floors=array("p"), converged=FLAG)
_LABELS = array(None, of="integers")
_DUMMIES = Record("dummies", pairs=sequence(row(_LABELS, _LABELS)), null=sequence(array(None)))
_INVERSE = Record("inverse", order=sequence(COUNT), diagonal=array(None), root=array(None, None))
_RANDOM = Record("random", regressions=array(None, "p"))
_TERM = Record(
    "term", change=array("k", "k"), root=array("k", None), places=array(None, "k", of="integers")
)
_ELIMINATED = Record(
    "inverse", blocks=sequence(array(None, None, None), tuple), core=array("m", "m")
)
MARGINAL = Record(
    "marginal", by_reml=FLAG, parameters=COUNT, llf=NUMBER, log_evidence=NUMBER, pull=array("p")
)


def write_effects(effects: LevelEffects, writer: Writer) -> dict[str, Any]:
    stored = _EFFECTS.write(effects, writer)
    if isinstance(effects, RandomEffects):
        return stored | {"random": _write_random(effects, writer)}
    assert isinstance(effects, AbsorbedEffects)
    return stored | {"absorbed": _write_absorbed(effects, writer)}


def read_effects(stored: dict[str, Any] | None, design: Design, reader: Reader) -> Any:
    if (stored is None) != (not design.grouped):
        raise ValueError("the effects are not those of the grouped terms")
    if stored is None:
        return None
    shared = _EFFECTS.read(stored, reader)
    shapes = [(len(term.levels), len(term.names)) for term in design.grouped]
    for part in (shared["values"], shared["slopes"]):
        if part is not None and [each.shape[-2:] for each in part] != shapes:
            raise ValueError("the effects do not have the shape of their terms")
    if design.random:
        return RandomEffects(**shared, **_read_random(stored["random"], shapes, reader))
    if shared["df"] < 1:
        raise ValueError("the absorbed levels have no degrees of freedom")
    own = stored["absorbed"]
    dummies = _read_dummies(own, [levels for levels, _ in shapes], reader)
    return AbsorbedEffects(**shared, dummies=dummies, **_ABSORBED.read(own, reader))


def read_marginal(stored: dict[str, Any], reader: Reader) -> Marginal:
    marginal = Marginal()
    vars(marginal).update(MARGINAL.read(stored, reader))
    return marginal


def _write_random(effects: RandomEffects, writer: Writer) -> dict[str, Any]:
    return _RANDOM.write(effects, writer) | {
        "terms": [_TERM.write(term, writer) for term in effects.terms],
        "inverse": _ELIMINATED.write(effects.eliminated, writer),
        "crosses": [records.CSR.write(cross, writer) for cross in effects.eliminated.crosses],
    }


def _read_random(
    stored: dict[str, Any], shapes: list[tuple[int, int]], reader: Reader
) -> dict[str, Any]:
    """The fields of `RandomEffects` that are its own. `shapes` has each term's levels and width."""
    own = _RANDOM.read(stored, reader)
    terms = tuple(RandomTerm(**_TERM.read(term, reader)) for term in stored["terms"])
    places, later = np.concatenate([term.places.ravel() for term in terms]), len(own["regressions"])
    if [t.places.shape for t in terms] != shapes or places.min() < 0 or places.max() >= later:
        raise ValueError("the random effects do not have the shape of their terms")
    blocks, core = _ELIMINATED.read(stored["inverse"], reader).values()
    crosses = []
    for each, cross in zip(blocks, stored["crosses"], strict=True):
        levels, width, depth = each.shape
        later -= levels * width
        if width != depth or later < 0:
            raise ValueError("the random effects' errors do not have the shape of their terms")
        crosses.append(records.read_csr(cross, (levels * width, later), reader))
    if later != len(core):
        raise ValueError("the random effects' errors do not cover their terms")
    return own | {"terms": terms, "eliminated": Eliminated(blocks, tuple(crosses), core)}


def _write_absorbed(effects: AbsorbedEffects, writer: Writer) -> dict[str, Any]:
    stored = _ABSORBED.write(effects, writer) | _DUMMIES.write(effects.dummies, writer)
    if inverse := effects.dummies.inverse:
        diagonal, order = inverse.blocks[0].diagonal(), largest_first(effects.dummies.sizes)
        parts = SimpleNamespace(order=order, diagonal=diagonal, root=inverse.core)
        slopes = records.CSR.write(inverse.slopes[0], writer)
        stored["inverse"] = _INVERSE.write(parts, writer) | {"slopes": slopes}
    return stored


def _read_dummies(stored: dict[str, Any], sizes: list[int], reader: Reader) -> Dummies:
    """Dummies with no rows, whose results come from the file."""
    known = _DUMMIES.read(stored, reader)
    pairs = [(len(first), len(other)) for first, other in known["pairs"]]
    if [*map(len, known["null"])] != sizes or pairs != [(sizes[0], size) for size in sizes[1:]]:
        raise ValueError("the connected sets are not those of the absorbed levels")
    if not all(np.isin(a, b).all() and b.max() + 1 == len(set(b)) for a, b in known["pairs"]):
        raise ValueError("the connected sets are not numbered in turn")
    inverse = _read_inverse(stored["inverse"], sizes, reader) if "inverse" in stored else None
    dummies = Dummies((), 1.0)
    vars(dummies).update(known, inverse=inverse, sizes=sizes)
    return dummies


def _read_inverse(stored: dict[str, Any], sizes: list[int], reader: Reader) -> LevelInverse:
    order, diagonal, root = _INVERSE.read(stored, reader).values()
    shape = len(diagonal), len(root)
    if order != largest_first(sizes) or shape != (max(sizes), sum(sizes) - max(sizes)):
        raise ValueError("the effects' errors are not those of the absorbed levels")
    return level_inverse(sizes, diagonal, records.read_csr(stored["slopes"], shape, reader), root)
