"""Families, priors, covariances and bases: each as a kind and its state.

The tables are the format. If an attribute is renamed, its key stays and gains `.held_in`; and
one that is not listed stops `save`, so that nothing is lost in silence.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from statreg import families, limits, priors
from statreg.bases import Basis, curve, polynomial, radial, splines, surface, words
from statreg.errors import InputError, listing
from statreg.families.links import ChanceLink, Identity, Inverse, Log
from statreg.formula.functions import Standardize
from statreg.inference import mixed
from statreg.inference.covariance import Covariance, classical, clusters, hac, hc, quasi
from statreg.inference.covariance.clusters import df as cluster_df
from statreg.inference.default_covariance import Default
from statreg.inference.satterthwaite import Satterthwaite
from statreg.storage.schema import (
    COUNT,
    FINITE,
    FLAG,
    NOT_NEGATIVE,
    NUMBER,
    POSITIVE,
    SHARE,
    TEXT,
    Record,
    array,
    between,
    either,
    instance,
    one_of,
    row,
    sequence,
)
from statreg.storage.values import Reader, Unstorable, Writer


class Kinds(NamedTuple):
    """The classes under one base, each with its state's record, whose name is the kind's."""

    base: type
    table: dict[type, Record]

    def has(self, setting: Any) -> bool:
        """Whether it is statreg's own, and not the user's."""
        return type(setting) in self.table

    def write(self, setting: Any, writer: Writer) -> dict[str, Any]:
        kind = type(setting)
        # A basis's private attributes are caches, which may be as large as the data.
        state = {k: v for k, v in vars(setting).items() if k[0] != "_" or self.base is not Basis}
        if not self.has(setting):
            stored = {key: _own_attribute(kind, key, value, writer) for key, value in state.items()}
            return {"own": writer.own_name(kind, kind.__name__), "state": stored}
        record = self.table[kind]
        keys = {name: key for key, name in record.attributes.items()}
        if unknown := state.keys() - keys:
            raise InputError(f"the format has no place for {record.name}'s {listing(unknown)}.")
        stored = {keys[name]: writer.value(value) for name, value in state.items()}
        return {"kind": record.name, "state": stored}

    def read(self, stored: dict[str, Any], reader: Reader) -> Any:
        if "own" in stored:
            kind = reader.own(stored["own"])
            if not (isinstance(kind, type) and issubclass(kind, self.base)):
                raise InputError(
                    f"{stored['own']!r} must be a subclass of {self.base.__name__}, not {kind!r}."
                )
            state = {key: reader.value(value) for key, value in stored["state"].items()}
        else:
            kind = {record.name: known for known, record in self.table.items()}[stored["kind"]]
            state = self.table[kind].read_whole(stored["state"], reader)
        # Not by the constructor, which takes a user's settings and not what was learnt.
        setting: Any = object.__new__(kind)
        vars(setting).update(state)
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


# A family in the spec has not been fitted, so it lacks whatever is learnt.
_LEARNT = sequence(TEXT, tuple).or_absent()
_SCALE, _FOUND = NOT_NEGATIVE.or_null(), NOT_NEGATIVE.or_absent()
_TAU = POSITIVE.where("a number between 0 and 1", lambda tau: tau < 1)
_QUANTILE = {
    "learnt": _LEARNT,
    "scale": _SCALE.or_absent(),
    "density": _FOUND,
    "smoothing": _FOUND,
    "exact_rows": COUNT.or_absent(),
}
_COUNTS = {"learnt": _LEARNT, "overdispersion": POSITIVE.or_absent(), "event": POSITIVE.or_absent()}
_AMOUNTS = {"learnt": _LEARNT, "phi": _SCALE, "density_phi": _FOUND}
FAMILIES = Kinds(
    families.Family,
    {
        families.Gaussian: Record("gaussian", learnt=_LEARNT, sigma=_SCALE),
        families.Laplace: Record("laplace", tau=_TAU.or_absent(), **_QUANTILE),
        families.Quantile: Record("quantile", tau=_TAU, **_QUANTILE),
        families.Huber: Record(
            "huber",
            learnt=_LEARNT,
            k=POSITIVE,
            sigma=POSITIVE.or_null(),
            spread=NOT_NEGATIVE.where("a positive number", bool).or_absent(),
            inside=_FOUND,
            score_square=_FOUND,
        ),
        families.StudentT: Record(
            "t", learnt=_LEARNT, df=POSITIVE.or_null(), sigma=POSITIVE.or_null(), least_df=_FOUND
        ),
        families.MM: Record(
            "mm",
            learnt=_LEARNT,
            k=POSITIVE,
            seed=COUNT,
            sigma=POSITIVE.or_null().or_absent(),
            mean_bend=NUMBER.or_absent(),
            score_square=_FOUND,
            rejected=COUNT.or_absent(),
        ),
        families.Binomial: Record(
            "binomial", link=instance("a link for a chance", ChanceLink).or_absent(), **_COUNTS
        ),
        families.Poisson: Record("poisson", **_COUNTS),
        families.NegativeBinomial: Record(
            "negbin",
            theta=POSITIVE.or_null(),
            theta_se=_FOUND,
            integrated_df=NUMBER.or_absent(),
            **_COUNTS,
        ),
        families.Gamma: Record(
            "gamma", link=instance("a link for an amount", Log, Inverse, Identity), **_AMOUNTS
        ),
        families.Tweedie: Record(
            "tweedie", power=NUMBER.where("between 1 and 2", lambda p: 1 < p < 2), **_AMOUNTS
        ),
        families.Beta: Record(
            "beta",
            learnt=_LEARNT,
            precision=POSITIVE.or_null(),
            precision_se=_FOUND,
            integrated_df=NUMBER.or_absent(),
        ),
        families.LogLinkGaussian: Record("gaussian_log", learnt=_LEARNT, phi=_SCALE),
    },
)

_SWITCH = either(FLAG, SHARE)
_STRENGTH = {
    "lam": NOT_NEGATIVE.or_null(),
    "standardize": _SWITCH,
    "by": one_of("loo", "cv", "1se", "evidence").or_null(),
}
PRIORS = Kinds(
    priors.Prior,
    {
        priors.Flat: Record("flat", lam=_FOUND),
        priors.Jeffreys: Record("jeffreys", lam=_FOUND),
        priors.Ridge: Record("ridge", sd=POSITIVE.or_null(), **_STRENGTH),
        priors.Smoothing: Record("smooth", lam=_FOUND, by=_STRENGTH["by"].or_absent()),
        priors.Lasso: Record("lasso", scale=POSITIVE.or_null(), **_STRENGTH),
        priors.ElasticNet: Record("elasticnet", l1_ratio=SHARE, **_STRENGTH),
    },
)

COVARIANCES = Kinds(
    Covariance,
    {
        classical.Classical: Record("classical"),
        Default: Record("default"),
        hc.HC: Record("HC", variant=between(0, 3)),
        quasi.Quasi: Record("quasi"),
        clusters.Cluster: Record(
            "cluster",
            columns=either(row(TEXT), row(TEXT, TEXT)),
            kind=one_of("CR1", "CR2").or_null().or_absent(),
        ),
        hac.HAC: Record("HAC", lags=COUNT.or_null(), prewhiten=FLAG.or_null().or_absent()),
    },
)
_CR2 = {"basis": array("p", "k"), "prior": array("k", "k"), "most": POSITIVE}
SATTERTHWAITE = Kinds(
    Satterthwaite,
    {
        hac.Prewhitened: Record(
            "prewhitened",
            basis=array("p", "k"),
            long_run=array("k", "k"),
            short_run=array("k", "k"),
            lags=COUNT,
            df_resid=NOT_NEGATIVE,
        ),
        cluster_df.Moments: Record(
            "CR2", **_CR2, mean=array("k", "k"), fourth=array("k", "k", "k", "k")
        ),
        cluster_df.ByCluster: Record(
            "CR2 by cluster",
            **_CR2,
            rows=array("clusters", "depth", "width"),
            inflation=array("clusters", "depth"),
            middle=array("width", "width"),
        ),
        mixed.OfVariances: Record("variances", basis=array("p", "r"), slopes=array(None, "r", "r")),
    },
)

_RANGE = row(FINITE, FINITE).where("a range", lambda ends: ends[0] < ends[1])
_SCALING = {"center": FINITE, "scale": FINITE.where("a number other than 0", bool), "ddof": NUMBER}
_SPLINE = {"df": COUNT.or_null(), "knots": array(None), "bounds": _RANGE}
_CUBIC = {"centring": array(None, None), "by_b_splines": FLAG.or_absent(), **_SPLINE}
# The fields of an `Axis`.
_AXES = sequence(
    row(FINITE, FINITE, COUNT, FLAG, FINITE, NOT_NEGATIVE, NOT_NEGATIVE).where(
        "an axis", lambda axis: axis[0] < axis[1]
    )
)
BASES = Kinds(
    Basis,
    {
        polynomial.Polynomial: Record(
            "poly",
            degree=between(0, limits.POLY_DEGREE),
            raw=_SWITCH,
            centre=FINITE.or_absent(),
            half=POSITIVE.or_absent(),
            alpha=array(None).or_absent(),
            norms=array(None).or_absent(),
            bounds=_RANGE.or_absent(),
        ),
        polynomial.Scale: Record("scale", **_SCALING),
        polynomial.Center: Record("center", **_SCALING),
        Standardize: Record("standardize", **_SCALING),
        radial.Radial: Record(
            "rbf",
            centers=array(None, "inputs"),
            bandwidth=POSITIVE,
            widths=array("inputs"),
            stretch=row(FINITE, POSITIVE).or_absent(),
            period=sequence(POSITIVE.or_null()).or_absent(),
        ),
        curve.Curve: Record("curve", scales=_AXES, finest=COUNT, knots=array(None)),
        surface.Surface: Record("surface", scales=_AXES, orders=array(None, None, of="integers")),
        splines.BSpline: Record("bs", degree=between(0, 20), spans_intercept=FLAG, **_SPLINE),
        splines.NaturalSpline: Record(
            "ns", slopes=array(2, "splines"), unbent=array("splines", None), **_SPLINE
        ),
        splines.CubicSpline: Record("cr", **_CUBIC),
        splines.CyclicSpline: Record("cc", **_CUBIC),
        words.Words: Record(
            "words",
            counts=_SWITCH,
            ngrams=COUNT,
            min_df=NOT_NEGATIVE,
            max_words=COUNT.or_null(),
            vocabulary=sequence(TEXT),
        ),
    },
)
