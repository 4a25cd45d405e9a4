"""Families, priors, covariances and bases: each as a kind and its state.

The tables are the format. If an attribute is renamed, its old name must still be read here; and
one that is not listed stops `save`, so that nothing is lost in silence.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from statreg import families, priors
from statreg.design.bases import Basis, curve, polynomial, radial, splines, surface, words
from statreg.design.functions import Standardize
from statreg.errors import InputError, listing
from statreg.inference import covariance
from statreg.storage.values import Reader, Unstorable, Writer


class Kinds(NamedTuple):
    """The classes under one base, by their names in the file, each with its state's keys."""

    base: type
    table: dict[str, tuple[type, str]]

    def write(self, setting: Any, writer: Writer) -> dict[str, Any]:
        kind = type(setting)
        # A basis's private attributes are caches, which may be as large as the data.
        state = {k: v for k, v in vars(setting).items() if k[0] != "_" or self.base is not Basis}
        for name, (known, keys) in self.table.items():
            if kind is known:
                if unknown := state.keys() - keys.split():
                    raise InputError(f"the format has no place for {name}'s {listing(unknown)}.")
                return {"kind": name, "state": writer.record(setting, " ".join(state))}
        stored = {key: _own_attribute(kind, key, value, writer) for key, value in state.items()}
        return {"own": writer.own_name(kind, kind.__name__), "state": stored}

    def read(self, stored: dict[str, Any], reader: Reader) -> Any:
        if "own" in stored:
            kind = reader.own(stored["own"])
            if not (isinstance(kind, type) and issubclass(kind, self.base)):
                raise InputError(
                    f"{stored['own']!r} must be a subclass of {self.base.__name__}, not {kind!r}."
                )
        else:
            kind, keys = self.table[stored["kind"]]
            if unknown := stored["state"].keys() - keys.split():
                raise ValueError(f"{stored['kind']} has no {listing(unknown)}")
        # Not by the constructor, which takes a user's settings and not what was learnt.
        setting: Any = object.__new__(kind)
        vars(setting).update({key: reader.value(value) for key, value in stored["state"].items()})
        return setting


def _own_attribute(kind: type, key: str, value: Any, writer: Writer) -> Any:
    if callable(value):
        name = getattr(value, "__name__", "")
        return writer.value_or_own(value, name if name.isidentifier() else f"{kind.__name__}.{key}")
    try:
        return writer.value(value)
    except Unstorable as error:
        raise InputError(
            f"in {kind.__name__}.{key}, {error} Keep the state as numbers, text, lists or arrays."
        ) from None


_QUANTILE = "learnt tau scale density smoothing exact_rows"
FAMILIES = Kinds(
    families.Family,
    {
        "gaussian": (families.Gaussian, "learnt sigma"),
        "laplace": (families.Laplace, _QUANTILE),
        "quantile": (families.Quantile, _QUANTILE),
        "huber": (families.Huber, "learnt k sigma spread inside score_square"),
        "t": (families.StudentT, "learnt df sigma least_df"),
        "binomial": (families.Binomial, "learnt overdispersion"),
        "poisson": (families.Poisson, "learnt overdispersion"),
    },
)
PRIORS = Kinds(
    priors.Prior,
    {
        "flat": (priors.Flat, "lam"),
        "ridge": (priors.Ridge, "lam sd standardize by"),
        "lasso": (priors.Lasso, "lam scale standardize by"),
        "elasticnet": (priors.ElasticNet, "lam l1_ratio standardize by"),
    },
)
COVARIANCES = Kinds(
    covariance.Covariance,
    {
        "classical": (covariance.Classical, ""),
        "HC": (covariance.HC, "variant"),
        "cluster": (covariance.Cluster, "columns"),
        "HAC": (covariance.HAC, "lags"),
    },
)
BASES = Kinds(
    Basis,
    {
        "poly": (polynomial.Polynomial, "degree raw centre half alpha norms bounds"),
        "scale": (polynomial.Scale, "center scale ddof"),
        "center": (polynomial.Center, "center scale ddof"),
        "standardize": (Standardize, "center scale ddof"),
        "rbf": (radial.Radial, "centers bandwidth widths stretch period"),
        "curve": (curve.Curve, "scales finest knots"),
        "surface": (surface.Surface, "scales orders"),
        "bs": (splines.BSpline, "df knots bounds degree spans_intercept"),
        "ns": (splines.NaturalSpline, "df knots bounds slopes unbent"),
        "cr": (splines.CubicSpline, "df knots bounds centring"),
        "cc": (splines.CyclicSpline, "df knots bounds centring"),
        "words": (words.Words, "counts ngrams min_df max_words vocabulary"),
    },
)
