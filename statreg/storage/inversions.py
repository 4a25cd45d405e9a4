"""Tests that stand in for Wald's, in the file."""

from __future__ import annotations

from typing import Any

from statreg.inference.instrumental.anderson_rubin import AndersonRubin, Quadratic
from statreg.inference.inversion import Inversion, SavedInversion
from statreg.inference.wald import WaldTest
from statreg.storage import records
from statreg.storage.schema import FINITE, POSITIVE, Record, array
from statreg.storage.values import Reader, Writer

_ANDERSON_RUBIN = Record(
    "anderson_rubin",
    covers=array("p", of="booleans").where("a mask of one column", lambda mask: mask.sum() == 1),
    estimate=FINITE,
    se=POSITIVE,
)
_QUADRATIC = Record("quadratic", coefs=array(2, "k"), covariances=array(3, "k", "k"))


def write_inversion(inversion: Inversion, writer: Writer) -> dict[str, Any]:
    """Anderson and Rubin's is whole if it needs no rows. Of any other, the results are kept."""
    if not (isinstance(inversion, AndersonRubin) and isinstance(inversion.of_response, Quadratic)):
        return records.INVERSION.write(inversion.for_saving(), writer)
    return _ANDERSON_RUBIN.write(inversion, writer) | {
        "quadratic": _QUADRATIC.write(inversion.of_response, writer),
        "law": records.TEST.write(inversion.of_response.law, writer),
    }


def read_inversion(stored: dict[str, Any], reader: Reader) -> Inversion:
    if "quadratic" in stored:
        law = WaldTest(**records.TEST.read(stored["law"], reader))
        if law.fvalue < 0:
            raise ValueError("Anderson and Rubin's test has a negative statistic")
        quadratic = Quadratic(**_QUADRATIC.read(stored["quadratic"], reader), law=law)
        return AndersonRubin(**_ANDERSON_RUBIN.read(stored, reader), of_response=quadratic)
    inversion = SavedInversion(**records.INVERSION.read(stored, reader))
    if len(inversion.statistics) != inversion.covers.sum():
        raise ValueError("the inverted tests are not those of the coefficients covered")
    return inversion
