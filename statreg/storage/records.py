"""The file's keys, each with its type and shape. Those of settings are in `settings`.

The keys are the format, and never change. If an attribute is renamed, its key stays and gains
`.held_in("new_name")`. In a shape, "p" is the number of the model's columns.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse as sp

from statreg.data.column_types import KINDS
from statreg.storage.schema import (
    ANYTHING,
    COUNT,
    FLAG,
    NOT_NEGATIVE,
    NUMBER,
    SHARE,
    TEXT,
    Record,
    array,
    by_name,
    either,
    instance,
    one_of,
    row,
    sequence,
)
from statreg.storage.values import Reader

_BY_COLUMN, _MASK = array("p"), array("p", of="booleans")
_TEXTS, _PLACES = sequence(TEXT), sequence(COUNT, tuple)
_LEVELS = instance("a list", list).where(
    "a list of distinct levels", lambda levels: 0 < len(levels) == len(set(levels))
)

FIT = Record(
    "fit",
    nobs=COUNT.where("a count from 1 up", bool),
    bse=_BY_COLUMN,
    likelihood_ratio=FLAG,
    ranges=by_name(row(NUMBER, NUMBER)),
    held_out_noise=array(None).where("an array of floats", len).or_null(),
    extents=array(None, 5).or_absent(),
    nested_levels=by_name(array("nested", of="integers")).or_absent(),
    smearing=row(NUMBER, NUMBER).or_absent(),
)
DESIGN = Record(
    "design",
    formula=TEXT,
    grammar=COUNT,
    columns=_TEXTS,
    whole_column=_TEXTS,
    penalised=sequence(COUNT),
    size=COUNT,
    names=_TEXTS,
    shift=_BY_COLUMN,
)
VARIABLE = Record("variable", levels=_LEVELS.or_null(), fields=_TEXTS.or_null())
COLUMN_TYPE = Record(
    "type",
    kind=one_of(*KINDS),
    categories=sequence(ANYTHING, tuple).or_absent(),
    ordered=FLAG.or_absent(),
    zone=ANYTHING.where("a time in a zone", lambda time: time.tz is not None).or_absent(),
    frequency=TEXT.or_absent(),
)
MIXING = Record("mixing", blocks=sequence(array(None, None)), fields=sequence(_TEXTS))
SPEC = Record(
    "recipe",
    weights=TEXT.or_null(),
    missing=one_of("drop", "raise"),
    frequency=TEXT.or_null().or_absent(),
    sampling=TEXT.or_null().or_absent(),
    search=TEXT.or_absent(),
    reml=FLAG.or_absent(),
)
ROW_COUNTS = Record(
    "census",
    given=COUNT,
    incomplete=COUNT,
    weightless=COUNT,
    missing=by_name(COUNT),
    warnings=_TEXTS,
    singletons=COUNT.or_absent(),
    separated=COUNT.or_absent(),
)
GROUP = Record(
    "group",
    name=TEXT,
    terms=_PLACES.where("a tuple of terms' places", len),
    scaled=_PLACES,
    scales=either(NUMBER, array(None)),
)
PATH = Record(
    "path",
    by=one_of("loo", "cv", "1se", "evidence"),
    lams=array("tried"),
    scores=array("tried"),
    errors=array("tried"),
    coefs=array("tried", "p"),
    chosen=COUNT,
    folds=TEXT.or_absent(),
)
SOLUTION = Record(
    "solution",
    coef=_BY_COLUMN,
    converged=FLAG,
    gap=NUMBER,
    drift=_BY_COLUMN.or_null().held_in("separation_direction"),
    rss=NUMBER.or_null(),
    log_jeffreys=NUMBER.or_absent(),
)
PENALTY = Record("penalty", l1=_BY_COLUMN, l2=_BY_COLUMN, jeffreys=FLAG.or_null().or_absent())
ALIASING = Record("span", aliased=_MASK, empty=_MASK, null=array("p", None), norms=_BY_COLUMN)
STATISTICS = Record(
    "statistics",
    params=_BY_COLUMN,
    column_edf=_BY_COLUMN,
    edf=NUMBER,
    dispersion=NOT_NEGATIVE,
    null_deviance=NUMBER,
    log_evidence=NUMBER,
    condition_number=NOT_NEGATIVE,
    high_leverage=_TEXTS,
)
WITHIN = Record("within", within_deviance=NUMBER, level_orthogonality=array(None, 3))
TOTALS = Record(
    "totals",
    weight=NOT_NEGATIVE.where("a positive number", bool),
    llf=NUMBER,
    deviance=NUMBER,
    residual=NUMBER,
    ssr=NOT_NEGATIVE,
    powers=array(4),
    jumps=NOT_NEGATIVE,
    inner=_BY_COLUMN,
    column_squares=_BY_COLUMN,
    score_squares=NOT_NEGATIVE,
    curvature=NUMBER,
    binary_rows=COUNT,
)
TWO_WAY_DF = Record(
    "two-way df", root=array("p", "k"), meat=array("k", "k"), meats=array(None, "k", "k")
)
UNCERTAINTY = Record(
    "uncertainty",
    df=NOT_NEGATIVE,
    label=TEXT,
    notes=sequence(TEXT, tuple),
    warnings=sequence(TEXT, tuple),
    dispersion=NOT_NEGATIVE.or_null().or_absent(),
)
INVERSION = Record(
    "inversion",
    label=TEXT,
    covers=_MASK,
    statistics=array("covered", 2),
    alphas=array("levels"),
    ends=array("levels", "covered", 2),
)
TEST = Record("test", fvalue=NUMBER, pvalue=SHARE, df_num=NOT_NEGATIVE, df_den=NOT_NEGATIVE)
INSTRUMENT_TEST = Record(
    "instrument_test",
    kind=one_of(
        "weak instruments", "jointly weak instruments", "endogeneity", "over-identification"
    ),
    column=TEXT,
    name=TEXT,
    statistic=NUMBER,
    df_num=COUNT,
    df_den=NOT_NEGATIVE,
    p=SHARE,
)
MATRIX = Record(
    "covariance",
    left=array("p", "rank"),
    right=array("p", "rank").or_null(),
    signs=array("rank").or_null(),
    scale=NUMBER,
)
CSR = Record(
    "base",
    data=array("entries"),
    indices=array("entries", of="integers"),
    indptr=array(None, of="integers"),
)


def read_csr(stored: dict[str, Any], shape: tuple[int, int], reader: Reader) -> Any:
    matrix = sp.csr_array(tuple(CSR.read(stored, reader).values()), shape=shape)
    # SciPy's compiled loops trust the indices, and its own check skips an empty matrix.
    matrix.check_format(full_check=True)
    if (np.diff(matrix.indptr) < 0).any():
        raise ValueError("a sparse matrix's rows overlap")
    return matrix
