"""The effects of grouped terms in the file."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import sparse as sp

from statreg.design.layout import Design
from statreg.linalg.levels.absorbed_effects import AbsorbedEffects
from statreg.linalg.levels.dummies import Dummies, level_inverse
from statreg.linalg.levels.level_effects import LevelEffects
from statreg.linalg.levels.random_effects import RandomEffects
from statreg.linalg.levels.system import LevelInverse
from statreg.linalg.levels.tiers import largest_first
from statreg.storage import records
from statreg.storage.random_effects import read_random, write_random
from statreg.storage.schema import COUNT, FLAG, NOT_NEGATIVE, Record, array, row, sequence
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


def write_effects(effects: LevelEffects, writer: Writer) -> dict[str, Any]:
    stored = _EFFECTS.write(effects, writer)
    if isinstance(effects, RandomEffects):
        return stored | {"random": write_random(effects, writer)}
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
        return RandomEffects(**shared, **read_random(stored["random"], shapes, reader))
    if shared["df"] < 1:
        raise ValueError("the absorbed levels have no degrees of freedom")
    own = stored["absorbed"]
    dummies = _read_dummies(own, [levels for levels, _ in shapes], reader)
    return AbsorbedEffects(**shared, dummies=dummies, **_ABSORBED.read(own, reader))


def _write_absorbed(effects: AbsorbedEffects, writer: Writer) -> dict[str, Any]:
    stored = _ABSORBED.write(effects, writer) | _DUMMIES.write(effects.dummies, writer)
    if inverse := effects.dummies.inverse:
        diagonal, order = inverse.blocks[0].ravel(), largest_first(effects.dummies.sizes)
        parts = SimpleNamespace(order=order, diagonal=diagonal, root=inverse.core)
        slopes = records.CSR.write(sp.diags_array(diagonal) @ inverse.crosses[0], writer)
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
    totals = np.divide(1, diagonal, out=np.zeros(len(diagonal)), where=diagonal > 0)
    cross = sp.diags_array(totals) @ records.read_csr(stored["slopes"], shape, reader)
    return level_inverse(sizes, diagonal, cross, root)
